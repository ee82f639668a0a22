/*
 * An HTTP server with a thread per connection, and over TLS also per HTTP/2 stream, which counts as a connection. When
 * it is full, a new connection takes the place of the one that has gone longest without a request that its handler
 * trusts, so clients with no key cannot keep others out. Nor can one party of those that have one: alone it keeps eight
 * places in nine, and each further party as much of what is left.
 */
#pragma once

#include "http/exchange.h"
#include "http/url.h"

typedef struct HttpServer HttpServer;

typedef struct {
    int listener; /* not owned */
    SSL_CTX *tls; /* not owned; may be null */
    size_t connections_max;

    /* Both run on the connection's thread, and must respond. */
    void (*handle)(void *context, HttpExchange *exchange);
    void (*refuse)(void *context, HttpExchange *exchange, int status, const Error *why);
    void *context;
} HttpServerConfig;

/* Gives the socket. If the port was 0, `endpoint` gets the one that was chosen. */
int http_listen(Endpoint *endpoint, Error *err);

HttpServer *http_server_start(const HttpServerConfig *config, Error *err);
/* Cuts every connection, waits for the handlers and frees the server. Fails, freeing nothing, if some stay busy. */
int http_server_stop(HttpServer *server, Wait wait, Error *err);
