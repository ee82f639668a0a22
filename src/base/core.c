#include "base/core.h"

#include <errno.h>
#include <unistd.h>

void fd_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

void *allocate(size_t size)
{
    void *memory = calloc(1, MAX(size, 1));

    if (!memory)
        abort();
    return memory;
}

void *reallocate(void *memory, size_t count, size_t size)
{
    size_t total;

    if (__builtin_mul_overflow(count, size, &total))
        abort();
    memory = realloc(memory, MAX(total, 1));
    if (!memory)
        abort();
    return memory;
}
