#include "gateway/side.h"

#include <openssl/err.h>

#include "base/socket.h"

enum {
    WOULD_BLOCK = -2,
};

/* As a system call would give it. */
static ssize_t result_of_tls(const Side *side, int result, short *needs)
{
    int reason = SSL_get_error(side->tls, result);

    ERR_clear_error();
    if (reason != SSL_ERROR_WANT_READ && reason != SSL_ERROR_WANT_WRITE)
        return reason == SSL_ERROR_NONE ? result : reason == SSL_ERROR_ZERO_RETURN ? 0 : -1;
    *needs = reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
    return WOULD_BLOCK;
}

static ssize_t result_of_socket(ssize_t result, short event, short *needs)
{
    *needs = event;
    return result < 0 && errno == EAGAIN ? WOULD_BLOCK : result;
}

static bool wants_to_read(const Side *side)
{
    return side->fd >= 0 && !side->has_ended && side->in.size < SIDE_BUFFER_SIZE;
}

static bool wants_to_write(const Side *side)
{
    return side->fd >= 0 && !side->is_shut && (side->out.size > 0 || side->is_ending);
}

bool side_fill(Side *side)
{
    bool has_changed = false;

    while (wants_to_read(side)) {
        size_t room = SIDE_BUFFER_SIZE - side->in.size;
        void *end = buffer_reserve(&side->in, room);
        ssize_t size = side->tls ? result_of_tls(side, SSL_read(side->tls, end, (int)room), &side->read_needs)
                                 : result_of_socket(recv(side->fd, end, room, 0), POLLIN, &side->read_needs);

        if (size == WOULD_BLOCK)
            break;
        has_changed = true;
        side->has_ended = size <= 0;
        side->omitted_notice = size == 0 && side->tls && BIO_eof(SSL_get_rbio(side->tls));
        side->is_broken |= size < 0;
        side->in.size += (size_t)MAX(size, 0);
        side->bytes_read += (size_t)MAX(size, 0);
        /* Unlike TLS, a socket gives all that it has. Asking again would only cost a system call. */
        if (!side->tls)
            break;
    }
    return has_changed;
}

bool side_drain(Side *side)
{
    bool has_changed = side_fill(side);

    side->is_dry = wants_to_read(side);
    return has_changed;
}

static bool shut(Side *side)
{
    int result = side->tls && !side->omits_notice ? SSL_shutdown(side->tls) : 0;

    if (result < 0 && result_of_tls(side, result, &side->write_needs) == WOULD_BLOCK)
        return false;
    shutdown(side->fd, SHUT_WR);
    return side->is_shut = true;
}

/* A peer that takes no more may still have answered, so reading goes on. */
bool side_flush(Side *side)
{
    Buffer *out = &side->out;
    size_t done = 0;

    if (wants_to_write(side) && out->size == 0)
        return shut(side);
    while (wants_to_write(side) && done < out->size) {
        size_t left = out->size - done;
        ssize_t size =
            side->tls
                ? result_of_tls(side, SSL_write(side->tls, out->data + done, (int)left), &side->write_needs)
                : result_of_socket(send(side->fd, out->data + done, left, MSG_NOSIGNAL), POLLOUT, &side->write_needs);

        if (size == WOULD_BLOCK)
            break;
        side->is_shut = size <= 0;
        side->is_broken |= size <= 0;
        done += (size_t)MAX(size, 0);
    }
    side->bytes_written += done;
    done = side->is_shut ? out->size : done;
    buffer_drop(out, done);
    return done > 0;
}

struct pollfd side_poll(const Side *side)
{
    int events = (wants_to_read(side) ? side->read_needs : 0) | (wants_to_write(side) ? side->write_needs : 0);

    return (struct pollfd){events ? side->fd : -1, (short)events, 0};
}

void side_reset(const Side *side)
{
    if (side->fd >= 0)
        socket_reset(side->fd);
}

void side_close(Side *side)
{
    SSL_free(side->tls);
    fd_close(&side->fd);
    buffer_free(&side->in);
    buffer_free(&side->out);
    *side = SIDE_NONE;
}
