/*
 * An API pod's connections to workers, which it keeps for the next request, and its watch on their leases. A worker
 * that is cut off closes nothing, so it is the end of its lease that ends every wait on it. Any thread may call these.
 */
#pragma once

#include "base/id.h"
#include "http/client.h"
#include "store/sql.h"

typedef struct Links Links;
typedef struct Remote Remote;

/* One connection, while one request has it. Starts zeroed. */
typedef struct {
    Remote *remote;
    HttpClient *client;
    int lifeline;     /* readable once the worker's lease is over */
    bool is_reusable; /* its holder sets this when both messages have ended */
} Link;

#define AUTO_LINK __attribute__((cleanup(link_close)))

/* Neither the store nor the context becomes theirs. */
Links *links_start(Database *store, SSL_CTX *tls, Error *err);
/* When no link is open. */
void links_stop(Links *links);

/* Fails unless the records could be read a moment ago, and had a live worker. */
int links_check_ready(Links *links, Error *err);

/*
 * With `must_answer`, a connection that was kept first shows that the worker is still at its other end, as a new one
 * does by its handshake. That is for a request that cannot be sent twice.
 */
int link_open(Link *link, Links *links, const Id *worker, const char *address, bool must_answer, Error *err);
void link_close(Link *link);
