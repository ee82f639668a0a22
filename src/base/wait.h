/*
 * The one way to block. Descriptors are non-blocking, and every read, write and sleep waits here, bounded by a deadline
 * and by a descriptor that cancels the wait when it becomes readable.
 */
#pragma once

#include <poll.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"

#define NO_DEADLINE INT64_MAX

enum {
    WAIT_FDS_MAX = 8,
};

typedef struct {
    int64_t deadline; /* on clock_monotonic */
    int cancel_fd;    /* or -1 */
} Wait;

#define WAIT_FOREVER ((Wait){NO_DEADLINE, -1})

static inline Wait wait_for(int64_t duration)
{
    return (Wait){clock_monotonic() + duration, -1};
}

static inline Wait wait_or_cancel(Wait wait, int cancel_fd)
{
    return (Wait){wait.deadline, cancel_fd};
}

/* The same wait, ending no later than `duration` from now. */
static inline Wait wait_at_most(Wait wait, int64_t duration)
{
    int64_t deadline = clock_monotonic() + duration;

    return (Wait){MIN(wait.deadline, deadline), wait.cancel_fd};
}

static inline bool wait_is_over(Wait wait)
{
    return clock_monotonic() >= wait.deadline;
}

/*
 * Until one of the descriptors is ready; negative ones are skipped. Fails with ERROR_TIMEOUT, or with ERROR_CLOSED when
 * cancelled. A ready descriptor wins over both, so what a peer sent before it died is still read.
 */
int wait_any(struct pollfd *fds, size_t count, Wait wait, Error *err);
int wait_fd(int fd, short events, Wait wait, Error *err);

/* Sleeps between two tries of something that has no event. Fails if the wait ends first. */
int wait_pause(int64_t duration, Wait wait, Error *err);

/* Gives 0 at the end of the input. A reset connection is ERROR_CLOSED. */
ssize_t io_read(int fd, void *data, size_t size, Wait wait, Error *err);
/* The input's ending early is ERROR_CLOSED. */
int io_read_exactly(int fd, void *data, size_t size, Wait wait, Error *err);
int io_write(int fd, Bytes bytes, Wait wait, Error *err);
