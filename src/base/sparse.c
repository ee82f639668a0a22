#include "base/sparse.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

int sparse_next(int fd, uint64_t size, Extent *extent, Error *err)
{
    off_t start = lseek(fd, (off_t)extent->end, SEEK_DATA);

    if (start < 0)
        return errno == ENXIO ? 0 : error_system(err, "find data");
    if ((uint64_t)start >= size)
        return 0;

    off_t end = lseek(fd, start, SEEK_HOLE);

    if (end < 0)
        return error_system(err, "find a hole");
    /* Even if someone changes the file between the two calls, the walk moves forward. */
    *extent = (Extent){(uint64_t)start, MIN((uint64_t)MAX(end, start + 1), size)};
    return 1;
}

static int copy_extent(int from, int to, Extent extent, Error *err)
{
    off_t source = (off_t)extent.start, target = source;

    while ((uint64_t)source < extent.end) {
        ssize_t length = copy_file_range(from, &source, to, &target, extent.end - (uint64_t)source, 0);

        if (length <= 0)
            return error_errnum(err, length < 0 ? errno : ENODATA, "copy");
    }
    return 0;
}

int sparse_copy(int from, int to, Extent part, Error *err)
{
    Extent extent = {.end = part.start};
    int found = 0;

    while (extent.end < part.end && (found = sparse_next(from, part.end, &extent, err)) > 0) {
        if (copy_extent(from, to, extent, err) < 0)
            return -1;
    }
    return MIN(found, 0);
}

bool sparse_share(int from, int to)
{
    return ioctl(to, FICLONE, from) == 0;
}

int sparse_clone(int from, int to, Error *err)
{
    struct stat status;

    if (sparse_share(from, to))
        return 0;
    if (fstat(from, &status) < 0 || ftruncate(to, status.st_size) < 0)
        return error_system(err, "copy");
    return sparse_copy(from, to, (Extent){0, (uint64_t)status.st_size}, err);
}

bool bytes_are_zero(const void *data, size_t size)
{
    const uint8_t *bytes = data;

    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}
