/*
 * What every file needs: scoped ownership, allocation and a few macros.
 *
 * A variable declared with AUTO(f) is passed to f when it leaves scope, unless it is null. TAKE moves the value out,
 * so that the caller owns it instead.
 *
 * Allocation does not fail: every size that comes from outside is bounded before it gets here, so running out of
 * address space is a bug, and it aborts. Sandboxes outlive the server, which the monitor then starts again.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/types.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))
#define FOR_EACH(item, array) for (__typeof__(&(array)[0]) item = (array); item < (array) + ARRAY_LEN(array); item++)
#define PRINTF(format_index) __attribute__((format(printf, format_index, format_index + 1)))

#define AUTO(release) __attribute__((cleanup(release##_at_exit)))
#define DEFINE_AUTO(Type, release)                       \
    static inline void release##_at_exit(Type **pointer) \
    {                                                    \
        if (*pointer)                                    \
            release(*pointer);                           \
    }

#define AUTO_FD __attribute__((cleanup(fd_close)))

#define TAKE(variable)                           \
    ({                                           \
        __typeof__(variable) taken = (variable); \
        (variable) = NULL;                       \
        taken;                                   \
    })

static inline void free_at_exit(void *pointer)
{
    free(*(void **)pointer);
}

static inline int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

/* Closes *fd if it is open, sets it to -1, and leaves errno alone. */
void fd_close(int *fd);

/* Zeroed memory. */
__attribute__((returns_nonnull)) void *allocate(size_t size);
__attribute__((returns_nonnull)) void *reallocate(void *memory, size_t count, size_t size);
