/*
 * The records of a cluster. The store counts on transactions that do not overlap, as SQLite's do not. Here advisory
 * locks see to that: a tenant's transaction shares the lock of the whole and has its tenant's alone, and any other has
 * the whole alone. Each statement then sees all that was committed before it.
 *
 * The server's timeouts are what keeps a client that is cut off from holding those locks. They are shorter than ours,
 * so that a server which is only busy says so itself, and the connection lives on.
 */
#include <inttypes.h>

#include "base/digest.h"
#include "base/text.h"
#include "store/driver.h"
#include "store/postgres_pool.h"

#define LOCK_OF_ALL "1650815604, 0" /* "bert" */
#define LOCK_OF_TENANT "1650815605, %" PRId32

enum {
    CALL_TIMEOUT = 4000,
    INQUIRY_TIMEOUT = 800,
    INQUIRY_PAUSE = 50,
    SCRIPT_TIMEOUT = 10 * 60 * 1000, /* a migration may rewrite a table */
};

/* From pg_type. */
enum {
    TYPE_BOOLEAN = 16,
    TYPE_BIGINT = 20,
    TYPE_SMALLINT = 21,
    TYPE_INTEGER = 23,
    TYPE_TEXT = 25,
    TYPE_NUMERIC = 1700,
};

static const char SETUP[] =
    "SET statement_timeout = 3500; SET idle_in_transaction_session_timeout = 5000; SET tcp_user_timeout = 10000;"
    "SET tcp_keepalives_idle = 30; SET default_transaction_isolation = 'read committed';"
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

typedef struct {
    Database base;
    ConnectionPool *pool;
} Postgres;

typedef struct {
    int count;
    Oid types[SQL_VALUES_MAX];
    const char *texts[SQL_VALUES_MAX];
    Strings owned;
} Parameters;

static ConnectionPool *pool_of(Database *database)
{
    return ((Postgres *)database)->pool;
}

static void parameters_free(Parameters *parameters)
{
    strings_free(&parameters->owned);
}

/* PostgreSQL refuses what is not UTF-8, such as a message that was cut short or a guest's output. */
static void add_well_formed(Strings *texts, const char *text)
{
    AUTO_BUFFER Buffer repaired = {0};

    for (size_t left = strlen(text), size; left > 0; text += MAX(size, 1), left -= MAX(size, 1)) {
        if ((size = text_utf8_character(text, left)) > 0)
            buffer_append(&repaired, text, size);
        else
            buffer_append_text(&repaired, "\ufffd");
    }
    strings_add(texts, buffer_text(&repaired));
}

/* Types are always stated, since the server cannot infer that of "$1 IS NULL", or of a value that is not used. */
static void bind_values(Parameters *parameters, const SqlValue *values)
{
    for (; values && values->type != SQL_END && parameters->count < SQL_VALUES_MAX; values++, parameters->count++) {
        parameters->types[parameters->count] = values->type == SQL_NUMBER ? TYPE_BIGINT : TYPE_TEXT;
        if (values->type == SQL_NUMBER)
            strings_printf(&parameters->owned, "%" PRId64, values->number);
        else if (values->text)
            add_well_formed(&parameters->owned, values->text);
        else
            continue;
        parameters->texts[parameters->count] = parameters->owned.items[parameters->owned.count - 1];
    }
}

/* Gives the statement's number. */
static int prepare(PooledConnection *connection, const char *query, const Parameters *parameters, Wait wait, Error *err)
{
    AUTO_BUFFER Buffer key = {0};
    char name[16];

    for (int i = 0; i < parameters->count; i++)
        buffer_append_text(&key, parameters->types[i] == TYPE_TEXT ? "t" : "n");
    buffer_printf(&key, " %s", query);
    for (size_t i = 0; i < connection->prepared.count; i++) {
        if (text_equal(connection->prepared.items[i], buffer_text(&key)))
            return (int)i;
    }
    if (connection->prepared.count == STATEMENTS_MAX)
        return error_set(err, ERROR_INTERNAL, "there are more than %d queries", STATEMENTS_MAX);
    TEXT_FORMAT(name, "%zu", connection->prepared.count);

    int was_sent = PQsendPrepare(connection->handle, name, query, parameters->count, parameters->types);
    AUTO(PQclear) PGresult *result = connection_result(connection, was_sent, wait, err);

    if (!result)
        return -1;
    strings_add(&connection->prepared, buffer_text(&key));
    return (int)connection->prepared.count - 1;
}

static int was_cut_off(Error *err)
{
    return error_set(err, ERROR_UNAVAILABLE, "the records cannot be reached: the transaction was cut off");
}

static void add_doubt(Error *err)
{
    error_add_detail(err, SQL_DOUBT, "unknown");
}

static PGresult *execute(PooledConnection *connection, const char *query, const SqlValue *values, Wait wait, Error *err)
{
    __attribute__((cleanup(parameters_free))) Parameters parameters = {0};
    bool commits = PQtransactionStatus(connection->handle) == PQTRANS_IDLE && !text_after(query, "SELECT");
    char name[16];

    bind_values(&parameters, values);

    int number = connection->is_broken ? was_cut_off(err) : prepare(connection, query, &parameters, wait, err);

    if (number < 0)
        return NULL;
    TEXT_FORMAT(name, "%d", number);

    int was_sent = PQsendQueryPrepared(connection->handle, name, parameters.count, parameters.texts, NULL, NULL, 0);
    PGresult *result = connection_result(connection, was_sent, wait, err);

    if (!result && commits && connection->is_broken)
        add_doubt(err);
    return result;
}

static PGresult *execute_text(PooledConnection *connection, const char *statements, Wait wait, Error *err)
{
    if (!connection->is_broken)
        return connection_result(connection, PQsendQuery(connection->handle, statements), wait, err);
    was_cut_off(err);
    return NULL;
}

static SqlValue value_at(const PGresult *result, int row, int column)
{
    const char *text = PQgetvalue(result, row, column);

    if (PQgetisnull(result, row, column))
        return TEXT(NULL);
    switch (PQftype(result, column)) {
    case TYPE_BOOLEAN:
        return NUMBER(*text == 't');
    case TYPE_SMALLINT:
    case TYPE_INTEGER:
    case TYPE_BIGINT:
    case TYPE_NUMERIC: /* what SUM gives */
        return NUMBER(strtoll(text, NULL, 10));
    default:
        return TEXT(text);
    }
}

static int deliver_rows(PGresult *result, SqlRow *row, void *context)
{
    if (PQresultStatus(result) != PGRES_TUPLES_OK)
        return (int)strtol(PQcmdTuples(result), NULL, 10);
    for (int i = 0; row && i < PQntuples(result); i++) {
        SqlValue values[SQL_VALUES_MAX + 1] = {0};

        for (int column = 0; column < MIN(PQnfields(result), SQL_VALUES_MAX); column++)
            values[column] = value_at(result, i, column);
        if (!row(context, values))
            return i + 1;
    }
    return PQntuples(result);
}

static PGresult *query_within(ConnectionPool *pool, const char *query, const SqlValue *values, Wait wait, Error *err)
{
    PooledConnection *own = connection_of_thread(pool);
    PooledConnection *connection = own ? own : connection_take(pool, false, wait, err);
    PGresult *result = connection ? execute(connection, query, values, wait, err) : NULL;

    if (connection && !own)
        connection_give_back(pool, connection);
    return result;
}

static int run(Database *database, const char *query, const SqlValue *values, SqlRow *row, void *context, Error *err)
{
    AUTO(PQclear) PGresult *result = query_within(pool_of(database), query, values, wait_for(CALL_TIMEOUT), err);

    return result ? deliver_rows(result, row, context) : -1;
}

/* Scripts make the tables. Their texts must sort by bytes, as pages and SQLite do, whatever the database's locale. */
static void append_with_collation(Buffer *script, const char *statements)
{
    static const char type[] = " TEXT";

    for (const char *found; (found = strstr(statements, type));) {
        const char *end = found + strlen(type);

        buffer_append(script, statements, (size_t)(end - statements));
        if (strchr(" ,;)", *end))
            buffer_append_text(script, " COLLATE \"C\"");
        statements = end;
    }
    buffer_append_text(script, statements);
}

static int run_script(Database *database, const char *statements, Error *err)
{
    ConnectionPool *pool = pool_of(database);
    PooledConnection *own = connection_of_thread(pool);
    PooledConnection *connection = own ? own : connection_take(pool, false, wait_for(CALL_TIMEOUT), err);
    AUTO_BUFFER Buffer script = {0};

    if (!connection)
        return -1;
    buffer_printf(&script, "SET LOCAL statement_timeout = %d;", SCRIPT_TIMEOUT);
    append_with_collation(&script, statements);

    AUTO(PQclear) PGresult *result = execute_text(connection, buffer_text(&script), wait_for(SCRIPT_TIMEOUT), err);

    if (!own)
        connection_give_back(pool, connection);
    return result ? 0 : -1;
}

static void rollback(Database *database)
{
    PooledConnection *connection = connection_of_thread(pool_of(database));
    Error ends_with_the_connection;

    PQclear(execute_text(connection, "ROLLBACK", wait_for(INQUIRY_TIMEOUT), &ends_with_the_connection));
    connection_give_back(pool_of(database), connection);
}

/* Two tenants whose numbers are the same only wait for each other. */
static int32_t lock_number(const char *tenant)
{
    Digest digest = digest_of(bytes_of_text(tenant));

    return digest.bytes[0] << 22 | digest.bytes[1] << 14 | digest.bytes[2] << 6 | digest.bytes[3] >> 2;
}

static int begin(Database *database, const char *tenant, Error *err)
{
    AUTO(free)
    char *statements =
        tenant ? text_printf("BEGIN; SELECT pg_advisory_xact_lock_shared(" LOCK_OF_ALL ");"
                             "SELECT pg_current_xact_id(), pg_advisory_xact_lock(" LOCK_OF_TENANT ")",
                             lock_number(tenant))
               : text_duplicate("BEGIN; SELECT pg_current_xact_id(), pg_advisory_xact_lock(" LOCK_OF_ALL ")");
    Wait wait = wait_for(CALL_TIMEOUT);

    if (connection_of_thread(pool_of(database)))
        return error_set(err, ERROR_INTERNAL, "the records: a transaction was begun within another");

    PooledConnection *connection = connection_take(pool_of(database), true, wait, err);
    AUTO(PQclear) PGresult *result = connection ? execute_text(connection, statements, wait, err) : NULL;

    if (result)
        TEXT_COPY(connection->transaction_id, PQgetvalue(result, 0, 0));
    else if (connection)
        rollback(database);
    return result ? 0 : -1;
}

/* The answer to a COMMIT was lost, but the server knows what became of it. */
static int inquire(ConnectionPool *pool, const char *transaction_id, Error *err)
{
    Wait wait = wait_for(INQUIRY_TIMEOUT);
    Error ignored;

    do {
        AUTO(PQclear)
        PGresult *result =
            query_within(pool, "SELECT pg_xact_status($1::xid8)", VALUES(TEXT(transaction_id)), wait, &ignored);
        const char *status = result ? PQgetvalue(result, 0, 0) : NULL;

        if (text_equal(status, "committed"))
            return 0;
        if (text_equal(status, "aborted"))
            return -1;
    } while (wait_pause(INQUIRY_PAUSE, wait, &ignored) == 0);
    add_doubt(err);
    return -1;
}

static int commit(Database *database, Error *err)
{
    PooledConnection *connection = connection_of_thread(pool_of(database));
    char transaction_id[sizeof connection->transaction_id];

    /* The server would answer with a rollback, and call that a success. */
    if (connection->is_broken || PQtransactionStatus(connection->handle) != PQTRANS_INTRANS) {
        rollback(database);
        return error_set(err, ERROR_UNAVAILABLE, "the records: the transaction has failed, and was undone");
    }
    TEXT_COPY(transaction_id, connection->transaction_id);

    AUTO(PQclear) PGresult *result = execute_text(connection, "COMMIT", wait_for(CALL_TIMEOUT), err);
    bool is_unanswered = connection->is_broken;

    connection_give_back(pool_of(database), connection);
    return result ? 0 : is_unanswered ? inquire(pool_of(database), transaction_id, err) : -1;
}

static void close_pool(Database *database)
{
    connection_pool_close(pool_of(database));
    free(database);
}

static int check_server(Database *database, Error *err)
{
    int is_fit = run(database,
                     "SELECT 1 WHERE current_setting('server_version_num')::integer >= 130000"
                     " AND current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')",
                     NULL, NULL, NULL, err);

    return is_fit == 0 ? error_set(err, ERROR_PRECONDITION, "the records need PostgreSQL 13 or later, in UTF8")
                       : is_fit;
}

static int define_clock(Database *database, Error *err)
{
    int is_missing = run(database, "SELECT 1 WHERE to_regprocedure('now_ms()') IS NULL", NULL, NULL, NULL, err);

    if (is_missing <= 0)
        return is_missing;
    return run_script(database,
                      "SELECT pg_advisory_xact_lock(" LOCK_OF_ALL ");"
                      "CREATE OR REPLACE FUNCTION now_ms() RETURNS BIGINT LANGUAGE SQL"
                      " AS 'SELECT (EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT'",
                      err);
}

Database *postgres_open(const char *url, Error *err)
{
    static const SqlDriver driver = {close_pool, run, run_script, begin, commit, rollback, NULL, NULL};

    if (postgres_check_url(url, err) < 0)
        return NULL;

    Postgres *postgres = allocate(sizeof *postgres);
    AUTO(database_close) Database *database = &postgres->base;

    *postgres = (Postgres){{&driver}, connection_pool_open(url, SETUP)};
    return check_server(database, err) < 0 || define_clock(database, err) < 0 ? NULL : TAKE(database);
}
