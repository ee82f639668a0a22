#include "base/wait.h"

#include <assert.h>
#include <limits.h>
#include <unistd.h>

static int poll_timeout(int64_t deadline)
{
    if (deadline == NO_DEADLINE)
        return -1;

    int64_t left = deadline - clock_monotonic();

    return (int)MIN(MAX(left, 0), INT_MAX);
}

int wait_any(struct pollfd *fds, size_t count, Wait wait, Error *err)
{
    struct pollfd all[WAIT_FDS_MAX + 1] = {{.fd = wait.cancel_fd, .events = POLLIN}};

    assert(count <= WAIT_FDS_MAX);
    for (size_t i = 0; i < count; i++)
        all[i + 1] = (struct pollfd){.fd = fds[i].fd, .events = fds[i].events};

    for (;;) {
        int ready = poll(all, count + 1, poll_timeout(wait.deadline));

        if (ready < 0 && errno != EINTR)
            return error_system(err, "poll");
        for (size_t i = 0; i < count; i++)
            fds[i].revents = all[i + 1].revents;
        if (ready > (all[0].revents != 0))
            return 0;
        if (ready > 0)
            return error_set(err, ERROR_CLOSED, "the other end has gone");
        if (wait_is_over(wait))
            return error_set(err, ERROR_TIMEOUT, "timed out");
    }
}

int wait_fd(int fd, short events, Wait wait, Error *err)
{
    return wait_any(&(struct pollfd){.fd = fd, .events = events}, 1, wait, err);
}

int wait_pause(int64_t duration, Wait wait, Error *err)
{
    wait_any(NULL, 0, wait_at_most(wait, duration), err);
    return err->kind == ERROR_TIMEOUT && !wait_is_over(wait) ? 0 : -1;
}

/* After a failed read or write: waits if that is all it takes. */
static int wait_to_retry(int fd, short events, Wait wait, Error *err)
{
    if (errno == EAGAIN || errno == EINTR)
        return wait_fd(fd, events, wait, err);
    error_system(err, events == POLLIN ? "read" : "write");
    if (err->errnum == ECONNRESET || err->errnum == EPIPE || err->errnum == ETIMEDOUT)
        return error_as(err, ERROR_CLOSED);
    return -1;
}

ssize_t io_read(int fd, void *data, size_t size, Wait wait, Error *err)
{
    for (;;) {
        ssize_t length = read(fd, data, size);

        if (length >= 0)
            return length;
        if (wait_to_retry(fd, POLLIN, wait, err) < 0)
            return -1;
    }
}

int io_read_exactly(int fd, void *data, size_t size, Wait wait, Error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t length = io_read(fd, (char *)data + done, size - done, wait, err);

        if (length < 0)
            return -1;
        if (length == 0)
            return error_set(err, ERROR_CLOSED, "the other end closed the connection");
        done += (size_t)length;
    }
    return 0;
}

int io_write(int fd, Bytes bytes, Wait wait, Error *err)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t length = write(fd, (const char *)bytes.data + done, bytes.size - done);

        if (length >= 0)
            done += (size_t)length;
        else if (wait_to_retry(fd, POLLOUT, wait, err) < 0)
            return -1;
    }
    return 0;
}
