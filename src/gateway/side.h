/* One of the two sockets of a connection, plain or under TLS, with what waits on it. Nothing here blocks. */
#pragma once

#include <openssl/ssl.h>

#include "base/wait.h"

enum {
    SIDE_BUFFER_SIZE = 64 * 1024, /* reading stops with this much unused, and so should whoever fills `out` */
};

typedef struct {
    int fd; /* -1 until it is dialled */
    SSL *tls;
    Buffer in, out;
    uint64_t bytes_read, bytes_written;

    bool has_ended; /* nothing will be added to `in` */
    bool is_broken; /* it did not end in order */
    bool is_ending; /* set this when nothing more will be added to `out` */
    bool is_shut;   /* nothing more will be written */
    /* Of TLS's notice that the end is no truncation: the peer sent none, and we are to send none. */
    bool omitted_notice, omits_notice;
    bool is_dry; /* the pump has read all that there was, and no wait has said otherwise since */
    short read_needs, write_needs;
} Side;

#define SIDE_NONE ((Side){.fd = -1})

/* Both give true if anything changed. */
bool side_fill(Side *side);
bool side_flush(Side *side);
/* Fills it, and notes whether it is dry. */
bool side_drain(Side *side);
/* What to wait for before the two are worth calling again. */
struct pollfd side_poll(const Side *side);

static inline bool side_is_exhausted(const Side *side)
{
    return side->has_ended && side->in.size == 0;
}

static inline bool side_has_room(const Side *side)
{
    return side->out.size < SIDE_BUFFER_SIZE;
}

/* Resets the connection and wakes whoever waits on it, but leaves the descriptor open. Any thread may call it. */
void side_reset(const Side *side);
void side_close(Side *side);
