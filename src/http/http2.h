/* The server's side of an HTTP/2 connection, through nghttp2. Each stream goes to a handler by a bridge (bridge.h). */
#pragma once

#include "http/stream.h"

typedef struct {
    /* Gives a socket that leads to a new handler, and a handle; or -1 if there is no room for one. */
    int (*open)(void *context, void **handle);
    /* The stream is over. */
    void (*close)(void *handle);
    void *context;
    int64_t head_timeout, idle_timeout;
} Http2Handlers;

/* Has a server prefer it, by ALPN. */
void http2_offer(SSL_CTX *context);
bool http2_was_chosen(const Stream *stream);

/* Until the connection ends, by when every handle has been closed. */
void http2_serve(Stream *stream, const Http2Handlers *handlers);
