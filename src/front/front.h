/*
 * An API pod: it holds nothing, and passes each request to the worker that the records name. The worker decides who may
 * do what; a key is looked at here only to choose a worker.
 *
 *   route.c    what a request is about        locate.c   which workers that leads to
 *   links.c    connections and leases         passage.c  one try at one worker
 *   front.c    when to try again, and where   conversation.c  a WebSocket that outlasts its worker
 *
 * http/forward.h has what an API pod and a worker tell each other.
 */
#pragma once

#include "base/id.h"
#include "http/exchange.h"
#include "store/sql.h"

typedef struct Front Front;

/* It borrows all of this. */
typedef struct {
    Database *store;
    SSL_CTX *tls;       /* towards workers */
    const char *domain; /* under which ports have names, as it stands in a URL */
    Id operator_key;    /* the digest of a key of the default tenant that is not in the records */
    /* Responds with the error, in the shape of the API that was asked. */
    void (*fail)(HttpExchange *exchange, const char *domain, const Error *why);
} FrontConfig;

Front *front_open(const FrontConfig *config, Error *err);
/* Fits an HttpServerConfig, whose context is the Front. */
void front_handle(void *context, HttpExchange *exchange);
/*
 * Reports that it is not ready, and serves on until requests have ended and stopped coming, or the wait is over. Those
 * that are then left wait for no further worker.
 */
void front_drain(Front *front, Wait wait);
/* When no request is under way. */
void front_close(Front *front);
