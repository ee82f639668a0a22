#include "unit.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

static char scratch[PATH_MAX];
static int previous = -1;

int scratch_enter(void **state __attribute__((unused)))
{
    Error err;

    TEXT_FORMAT(scratch, "%s/berth-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    previous = directory_open(AT_FDCWD, ".", &err);
    return previous >= 0 && mkdtemp(scratch) ? chdir(scratch) : -1;
}

int scratch_leave(void **state __attribute__((unused)))
{
    AUTO_FD int directory = fd_take(&previous);
    Error err;

    return fchdir(directory) < 0 ? -1 : tree_remove(AT_FDCWD, scratch, &err);
}

int input_of(Bytes bytes)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    Error err;

    assert_succeeds(file_write_at(fd, bytes, 0, &err));
    return fd;
}
