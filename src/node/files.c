#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/sparse.h"
#include "node/internal.h"

int files_create(const char *path, mode_t mode, uint64_t size, Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, path, O_RDWR | O_CREAT | O_EXCL, 0600, err);

    if (fd < 0)
        return -1;
    if (fchmod(fd, mode) < 0 || ftruncate(fd, (off_t)size) < 0)
        return error_system(err, "create %s", path);
    return fd_take(&fd);
}

int files_clone(const char *from, const char *to, mode_t mode, Error *err)
{
    AUTO_FD int source = file_open(AT_FDCWD, from, O_RDONLY, 0, err);
    AUTO_FD int copy = source < 0 ? -1 : files_create(to, mode, 0, err);

    if (copy < 0)
        return -1;
    return sparse_clone(source, copy, err) < 0 ? error_wrap(err, "%s", to) : fd_take(&copy);
}

int files_seal(Bytes contents, Error *err)
{
    AUTO_FD int fd = memfd_create("berth", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd >= 0 && file_write_at(fd, contents, 0, err) < 0)
        return -1;
    if (fd < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return error_system(err, "make a sealed file");
    return fd_take(&fd);
}

int files_link(const char *from, const char *to, Error *err)
{
    return link(from, to) < 0 ? error_system(err, "link %s", from) : 0;
}

/* A capture says which pages changed by which are holes. Where holes are coarser than a page, it would corrupt guests.
 */
int files_check_holes(Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, DIR_MACHINES, O_TMPFILE | O_RDWR, 0600, err);
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), size = 8 * MIB;
    Extent extent = {0};

    if (fd < 0)
        return -1;
    if (ftruncate(fd, (off_t)size) < 0)
        return error_system(err, "write to " DIR_MACHINES);
    /* A full disk says nothing about holes, and must not keep the server from starting. */
    if (file_write_at(fd, bytes_of_text("x"), 3 * page, err) < 0)
        return 0;
    if (sparse_next(fd, size, &extent, err) <= 0 || extent.start != 3 * page || extent.end != 4 * page)
        return error_set(err, ERROR_PRECONDITION,
                         "the data directory's file system does not keep holes of one page: use ext4, XFS or btrfs");
    return 0;
}
