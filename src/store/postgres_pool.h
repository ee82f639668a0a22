/* A bounded set of connections to PostgreSQL, which are opened as they are needed. Any thread may call these. */
#pragma once

#include <libpq-fe.h>

#include "base/wait.h"

DEFINE_AUTO(PGresult, PQclear)

typedef struct ConnectionPool ConnectionPool;

/* Only the thread that has taken it uses it. */
typedef struct {
    PGconn *handle;
    Strings prepared; /* the statement named N is number N of these */
    bool is_broken;   /* it is closed when it is given back */
    char transaction_id[24];
} PooledConnection;

/* `setup` is run on each new connection. */
ConnectionPool *connection_pool_open(const char *url, const char *setup);
void connection_pool_close(ConnectionPool *pool);

PooledConnection *connection_take(ConnectionPool *pool, bool is_for_transaction, Wait wait, Error *err);
void connection_give_back(ConnectionPool *pool, PooledConnection *connection);
/* The one that this thread has taken for a transaction, or null. */
PooledConnection *connection_of_thread(ConnectionPool *pool);

/* After a PQsend function, which gave `was_sent`: waits for all results, and gives the last unless one is a failure. */
PGresult *connection_result(PooledConnection *connection, int was_sent, Wait wait, Error *err);
