#include "http/tunnel.h"

#include "http/duplex.h"

typedef struct {
    Duplex *duplex;
    TunnelEnd from, to;
    atomic_int *open_directions;
    int result;
    Error err;
} Direction;

/* Gives 1 and a piece, or 0 at the end of the input. */
static int receive(TunnelEnd end, Bytes *piece, Wait wait, Error *err)
{
    int kind = 0;

    if (!end.socket)
        return http_read_some(end.reader, piece, wait, err);
    while (kind == 0)
        kind = websocket_receive(end.socket, wait, err);
    if (kind < 0)
        return end.socket->got_close ? 0 : -1;
    if (kind != WEBSOCKET_BINARY)
        return error_set(err, ERROR_PROTOCOL, "a tunnel takes binary messages only");
    *piece = buffer_bytes(&end.socket->message);
    return piece->size > 0;
}

/* An empty piece ends the direction. */
static int deliver(TunnelEnd end, Bytes piece, Wait wait, Error *err)
{
    wait = wait_at_most(wait, HTTP_WRITE_TIMEOUT);
    if (end.socket)
        return websocket_send(end.socket, WEBSOCKET_BINARY, piece, wait, err);
    if (piece.size == 0)
        stream_end_output(end.reader->stream);
    return stream_write(end.reader->stream, piece, wait, err);
}

/* An end that has said all it had to say can still ping, or leave. */
static void wait_until_gone(TunnelEnd end, Wait wait)
{
    Error gone;

    if (!end.socket)
        wait_fd(end.reader->stream->fd, 0, wait, &gone);
    while (end.socket && !end.socket->got_close && websocket_receive(end.socket, wait, &gone) == 0)
        continue;
}

static void *carry(void *argument)
{
    Direction *direction = argument;
    Wait wait = direction->duplex->wait;
    int more, delivered = 0;

    do {
        Bytes piece = {0};

        more = receive(direction->from, &piece, wait, &direction->err);
        if (more >= 0)
            delivered = deliver(direction->to, piece, wait, &direction->err);
    } while (more > 0 && delivered == 0);
    direction->result = MIN(more, delivered);

    bool is_last = --*direction->open_directions == 0;

    /* An end that takes no more may have sent something first, which the other direction is still to read. */
    if (delivered < 0 && direction->err.kind != ERROR_TIMEOUT && !is_last)
        wait_fd(-1, 0, wait, &(Error){0});
    else if (direction->result == 0 && !is_last)
        wait_until_gone(direction->from, wait);
    duplex_abort(direction->duplex);
    return NULL;
}

int tunnel_run(TunnelEnd near, TunnelEnd far, int lifeline, Error *err)
{
    AUTO_DUPLEX Duplex duplex = DUPLEX_NONE;
    atomic_int open_directions = 2;
    Direction out = {&duplex, near, far, &open_directions, 0, {0}},
              back = {&duplex, far, near, &open_directions, 0, {0}};

    if (duplex_open(&duplex, err) < 0 ||
        duplex_watch(&duplex, (struct pollfd){.fd = lifeline, .events = POLLIN}, err) < 0 ||
        duplex_start(&duplex, carry, &out, err) < 0)
        return -1;
    carry(&back);
    duplex_close(&duplex);
    if (out.result < 0 || back.result < 0) {
        *err = back.result < 0 ? back.err : out.err;
        return -1;
    }
    if (near.socket)
        websocket_close(near.socket);
    if (far.socket)
        websocket_close(far.socket);
    return 0;
}
