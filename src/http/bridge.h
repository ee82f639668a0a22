/*
 * One HTTP/2 request, spoken as HTTP/1.1 over a socket to a handler's thread. So handlers know one protocol, every
 * request meets the same parser and limits, and a socket's buffer is the backpressure. Nothing here waits for a
 * handler.
 */
#pragma once

#include "http/message.h"

typedef struct {
    char *method, *target, *authority;
    Buffer headers, cookies;
    bool has_length, is_chunked;

    Buffer arrived;  /* of the body, and not framed yet */
    Buffer outgoing; /* of which `written` bytes have gone, and which holds `carried` bytes of the body */
    size_t written, carried;
    bool owes_last_chunk;

    Stream stream;
    HttpReader reader;
    Bytes piece; /* of the response's body */
} Bridge;

#define BRIDGE_NONE ((Bridge){.stream = {.fd = -1}})

/* Closes the socket, which tells a handler that its client has gone. */
void bridge_free(Bridge *bridge);

/* Takes fields and pseudo-headers that nghttp2 has checked. */
void bridge_add_header(Bridge *bridge, const char *name, const char *value);
/* After the last header. Takes the socket. */
void bridge_start(Bridge *bridge, int fd, bool has_body);
void bridge_add_body(Bridge *bridge, Bytes piece);
void bridge_end_body(Bridge *bridge);
/* Writes what the handler will take now. Gives how many more bytes of the body are out of our hands. */
size_t bridge_flush(Bridge *bridge);

/* Gives 1 and the next head in bridge->reader, or 0 if there is none yet. */
int bridge_read_head(Bridge *bridge, Error *err);
/* Gives 0 if there is nothing yet, or nothing more. */
ssize_t bridge_read_body(Bridge *bridge, void *data, size_t size, Error *err);
bool bridge_response_has_ended(const Bridge *bridge);
