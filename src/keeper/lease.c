#include "keeper/lease.h"

#include <sys/mman.h>

#include "base/file.h"
#include "base/layout.h"

static Lease *map(int fd, int protection, Error *err)
{
    void *page = mmap(NULL, sizeof(Lease), protection, MAP_SHARED, fd, 0);

    if (page != MAP_FAILED)
        return page;
    error_system(err, "map " FILE_LEASE);
    return NULL;
}

Lease *lease_open_for_writing(Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, FILE_LEASE, O_RDWR | O_CREAT, 0600, err);

    if (fd < 0)
        return NULL;
    if ((errno = posix_fallocate(fd, 0, sizeof(Lease))) == 0)
        return map(fd, PROT_READ | PROT_WRITE, err);
    error_system(err, "size " FILE_LEASE);
    return NULL;
}

int lease_open_for_reading(const Lease **lease, Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, FILE_LEASE, O_RDONLY, 0, err);

    if (fd < 0)
        return err->errnum == ENOENT ? 0 : -1;
    return (*lease = map(fd, PROT_READ, err)) ? 0 : -1;
}
