/*
 * libpq looks names up without a deadline, even when it is asked not to block. So a connection is opened by a thread of
 * its own, and whoever needs one waits for the first that comes free.
 */
#include "store/postgres_pool.h"

#include <unistd.h>

#include "base/text.h"
#include "base/thread.h"
#include "store/sql.h"

enum {
    CONNECTIONS_MAX = 10,
    TRANSACTIONS_MAX = 7, /* these may wait for locks, and must not keep a lease from being renewed */
    IDLE_TIME_MAX = 30 * 1000,
    SETUP_TIMEOUT = 3000,
};

typedef struct {
    PooledConnection connection;
    ConnectionPool *pool;
    enum {
        SLOT_EMPTY,
        SLOT_OPENING,
        SLOT_IDLE,
        SLOT_TAKEN,
        SLOT_IN_TRANSACTION,
    } state;
    pthread_t thread; /* that has taken it */
    int64_t idle_since;
} Slot;

struct ConnectionPool {
    char *url;
    const char *setup;
    pthread_mutex_t lock;
    pthread_cond_t changed; /* anything below */
    Slot slots[CONNECTIONS_MAX];
    size_t waiting;
    uint64_t refusals;
    Error refusal; /* why the last could not be opened */
};

/* With a password that is not escaped, a part of it is taken for something that errors quote. */
static bool is_misread(const PQconninfoOption *option)
{
    if (!option->val || !*option->val)
        return false;
    if (text_equal(option->keyword, "port"))
        return !text_consists_of(option->val, TEXT_DIGITS ",");
    return (text_equal(option->keyword, "host") || text_equal(option->keyword, "dbname")) && strchr(option->val, '@');
}

int postgres_check_url(const char *url, Error *err)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool is_valid = options != NULL;

    for (const PQconninfoOption *option = options; is_valid && option->keyword; option++)
        is_valid = !is_misread(option);
    PQconninfoFree(options);
    return is_valid ? 0
                    : error_set(err, ERROR_INVALID,
                                "a database is named as postgresql://USER:PASSWORD@HOST:PORT/NAME, with any of "
                                "@ / : %% in the password percent-encoded");
}

static int unreachable(const char *why, Error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "the records cannot be reached: %.*s", (int)strcspn(why, "\n"), why);
}

static int await_result(PGconn *handle, Wait wait, Error *err)
{
    for (int unsent; (unsent = PQflush(handle)) != 0 || PQisBusy(handle);) {
        if (unsent >= 0 && wait_fd(PQsocket(handle), unsent ? POLLIN | POLLOUT : POLLIN, wait, err) < 0)
            return unreachable("PostgreSQL does not answer", err);
        if (unsent < 0 || !PQconsumeInput(handle))
            return unreachable(PQerrorMessage(handle), err);
    }
    return 0;
}

/* Only the first line is quoted: the details have the values of rows. */
static int refused(PooledConnection *connection, const PGresult *result, Error *err)
{
    /* Connections, conflicts, resources, locks and timeouts, the system, and a primary that has become a standby. */
    static const char *const passing[] = {"08", "40", "53", "55P03", "57", "58", "25P03", "25006"};
    const char *code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    ErrorKind kind = ERROR_INTERNAL;

    if (!code || PQstatus(connection->handle) != CONNECTION_OK) {
        connection->is_broken = true;
        return unreachable(PQresultErrorMessage(result), err);
    }
    FOR_EACH (prefix, passing)
        kind = text_after(code, *prefix) ? ERROR_UNAVAILABLE : kind;
    connection->is_broken = text_equal(code, "25006");
    return error_set(err, kind, "the records: %s", PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
}

PGresult *connection_result(PooledConnection *connection, int was_sent, Wait wait, Error *err)
{
    AUTO(PQclear) PGresult *last = NULL;

    if (!was_sent)
        unreachable(PQerrorMessage(connection->handle), err);
    while (was_sent && await_result(connection->handle, wait, err) == 0) {
        PGresult *next = PQgetResult(connection->handle);

        if (!next && last && PQresultStatus(last) == PGRES_FATAL_ERROR) {
            refused(connection, last, err);
            return NULL;
        }
        if (!next)
            return TAKE(last);
        PQclear(last);
        last = next;
    }
    connection->is_broken = true;
    return NULL;
}

static void ignore_notice(void *context, const char *message)
{
    (void)context;
    (void)message;
}

/* libpq gives up on TLS if it may not look for a certificate in $HOME, and the server's is still root's. */
static const char *client_certificate(void)
{
    const char *home = getenv("HOME");

    return !getenv("PGSSLCERT") && home && access(home, X_OK) < 0 ? "/nonexistent" : NULL;
}

/* The URL overrides what comes before it. */
static int dial(const ConnectionPool *pool, PooledConnection *connection, Error *err)
{
    const char *const parameters[][2] = {
        {"fallback_application_name", "berth"}, {"connect_timeout", "3"},      {"keepalives_idle", "10"},
        {"keepalives_interval", "2"},           {"tcp_user_timeout", "10000"}, {"target_session_attrs", "read-write"},
        {"sslcert", client_certificate()},      {"dbname", pool->url},         {"client_encoding", "UTF8"},
    };
    const char *names[ARRAY_LEN(parameters) + 1] = {0}, *values[ARRAY_LEN(parameters) + 1] = {0};

    for (size_t i = 0; i < ARRAY_LEN(parameters); i++) {
        names[i] = parameters[i][0];
        values[i] = parameters[i][1];
    }

    PGconn *handle = connection->handle = PQconnectdbParams(names, values, true);

    if (PQstatus(handle) != CONNECTION_OK || PQsetnonblocking(handle, true) < 0)
        return unreachable(PQerrorMessage(handle), err);
    PQsetNoticeProcessor(handle, ignore_notice, NULL);

    AUTO(PQclear)
    PGresult *result = connection_result(connection, PQsendQuery(handle, pool->setup), wait_for(SETUP_TIMEOUT), err);

    return result ? 0 : -1;
}

static void empty_locked(Slot *slot)
{
    PQfinish(slot->connection.handle);
    strings_free(&slot->connection.prepared);
    *slot = (Slot){.pool = slot->pool};
}

static void *fill(void *argument)
{
    Slot *slot = argument;
    ConnectionPool *pool = slot->pool;
    Error err;
    int result = dial(pool, &slot->connection, &err);

    LOCK(&pool->lock);

    slot->state = SLOT_IDLE;
    slot->idle_since = clock_monotonic();
    if (result < 0) {
        empty_locked(slot);
        pool->refusal = err;
        pool->refusals++;
    }
    pthread_cond_broadcast(&pool->changed);
    return NULL;
}

static size_t count_locked(const ConnectionPool *pool, unsigned state)
{
    size_t count = 0;

    FOR_EACH (slot, pool->slots)
        count += slot->state == state;
    return count;
}

/* The first is always preferred, so that the others grow old. An idle one has input only if the server has ended it. */
static Slot *find_idle_locked(ConnectionPool *pool)
{
    Slot *found = NULL;

    FOR_EACH (slot, pool->slots) {
        if (slot->state != SLOT_IDLE)
            continue;
        if (found ? clock_monotonic() - slot->idle_since > IDLE_TIME_MAX
                  : poll(&(struct pollfd){.fd = PQsocket(slot->connection.handle), .events = POLLIN}, 1, 0) != 0)
            empty_locked(slot);
        else if (!found)
            found = slot;
    }
    return found;
}

static int open_another_locked(ConnectionPool *pool, Error *err)
{
    FOR_EACH (slot, pool->slots) {
        if (slot->state != SLOT_EMPTY || count_locked(pool, SLOT_OPENING) >= pool->waiting)
            continue;
        if (thread_start(NULL, fill, slot, err) < 0)
            return -1;
        slot->state = SLOT_OPENING;
        break;
    }
    return 0;
}

/* After a refusal it is still worth waiting for a connection that another thread has. */
static Slot *await_idle_locked(ConnectionPool *pool, bool is_for_transaction, Wait wait, Error *err)
{
    struct timespec deadline = {wait.deadline / 1000, wait.deadline % 1000 * 1000000};
    uint64_t refusals = pool->refusals;

    do {
        if (is_for_transaction && count_locked(pool, SLOT_IN_TRANSACTION) >= TRANSACTIONS_MAX)
            continue;

        Slot *slot = find_idle_locked(pool);

        if (slot)
            return slot;
        if (pool->refusals == refusals && open_another_locked(pool, err) < 0)
            return NULL;
        if (pool->refusals != refusals && count_locked(pool, SLOT_TAKEN) + count_locked(pool, SLOT_IN_TRANSACTION) == 0)
            break;
    } while (pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &deadline) == 0);
    if (pool->refusals != refusals)
        *err = pool->refusal;
    else
        unreachable("no connection to PostgreSQL came free in time", err);
    return NULL;
}

PooledConnection *connection_take(ConnectionPool *pool, bool is_for_transaction, Wait wait, Error *err)
{
    LOCK(&pool->lock);

    pool->waiting++;

    Slot *slot = await_idle_locked(pool, is_for_transaction, wait, err);

    pool->waiting--;
    if (!slot)
        return NULL;
    slot->state = is_for_transaction ? SLOT_IN_TRANSACTION : SLOT_TAKEN;
    slot->thread = pthread_self();
    return &slot->connection;
}

/* What broke one has likely broken the idle ones, and each would cost a caller its whole wait to find that out. */
void connection_give_back(ConnectionPool *pool, PooledConnection *connection)
{
    LOCK(&pool->lock);
    bool is_broken = connection->is_broken || PQtransactionStatus(connection->handle) != PQTRANS_IDLE;

    ((Slot *)connection)->state = SLOT_IDLE;
    ((Slot *)connection)->idle_since = clock_monotonic();
    FOR_EACH (slot, pool->slots) {
        if (is_broken && slot->state == SLOT_IDLE)
            empty_locked(slot);
    }
    pthread_cond_broadcast(&pool->changed);
}

PooledConnection *connection_of_thread(ConnectionPool *pool)
{
    LOCK(&pool->lock);

    FOR_EACH (slot, pool->slots) {
        if (slot->state == SLOT_IN_TRANSACTION && pthread_equal(slot->thread, pthread_self()))
            return &slot->connection;
    }
    return NULL;
}

ConnectionPool *connection_pool_open(const char *url, const char *setup)
{
    ConnectionPool *pool = allocate(sizeof *pool);

    pool->url = text_duplicate(url);
    pool->setup = setup;
    FOR_EACH (slot, pool->slots)
        slot->pool = pool;
    return pool;
}

void connection_pool_close(ConnectionPool *pool)
{
    pthread_mutex_lock(&pool->lock);
    while (count_locked(pool, SLOT_OPENING) > 0)
        pthread_cond_wait(&pool->changed, &pool->lock);
    FOR_EACH (slot, pool->slots)
        empty_locked(slot);
    pthread_mutex_unlock(&pool->lock);
    free(pool->url);
    free(pool);
}
