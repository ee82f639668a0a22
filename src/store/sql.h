/*
 * What a database must do for the store. Queries are written once, in the SQL that SQLite and PostgreSQL share, with
 * parameters $1, $2 and so on. Values never become part of a query's text.
 *
 * Both have now_ms(): milliseconds since the epoch, by the database's clock. Texts sort by their bytes.
 *
 * Any thread may call these. A transaction belongs to the thread that began it, and keeps other transactions waiting.
 * In PostgreSQL it does not keep single statements waiting, any failure in it leaves it good only for rolling back, and
 * it is ended if it stands idle for some seconds. An outage is ERROR_UNAVAILABLE within five seconds. A write that
 * fails so may have been made all the same, and then sql_is_in_doubt says so.
 */
#pragma once

#include "base/error.h"

typedef struct Database Database;

typedef struct {
    enum {
        SQL_END,
        SQL_NUMBER,
        SQL_TEXT,
    } type;
    int64_t number;
    const char *text; /* may be null */
} SqlValue;

#define NUMBER(value) ((SqlValue){SQL_NUMBER, (int64_t)(value), NULL})
#define TEXT(value) ((SqlValue){SQL_TEXT, 0, value})
#define VALUES(...) ((const SqlValue[]){__VA_ARGS__, {SQL_END, 0, NULL}})

enum {
    SQL_VALUES_MAX = 32,
};

/* Gets one row, and must not use the database. Returning false ends the query. */
typedef bool SqlRow(void *context, const SqlValue *row);

Database *sqlite_open(const char *path, Error *err);
/* By a URL or a connection string of libpq's. No error quotes it, since it may hold a password. */
Database *postgres_open(const char *url, Error *err);
int postgres_check_url(const char *url, Error *err);
void database_close(Database *database);
DEFINE_AUTO(Database, database_close)

/* Gives the number of rows that were read or changed. `values` and `row` may be null. */
int sql_run(Database *database, const char *query, const SqlValue *values, SqlRow *row, void *context, Error *err);
int sql_run_script(Database *database, const char *statements, Error *err);

/* Gives the database, for AUTO(sql_rollback); commit with sql_commit(TAKE(transaction)). */
Database *sql_begin(Database *database, Error *err);
/* Need wait only for that tenant's transactions, and for those of sql_begin. */
Database *sql_begin_for(Database *database, const char *tenant, Error *err);
int sql_commit(Database *database, Error *err);
void sql_rollback(Database *database);
DEFINE_AUTO(Database, sql_rollback)

#define SQL_DOUBT "outcome"

static inline bool sql_is_in_doubt(const Error *err)
{
    return error_detail(err, SQL_DOUBT) != NULL;
}

/* Every commit outlasts the process. After this, they outlast a loss of power too. */
int sql_make_durable(Database *database, Error *err);

/* Sets some disk aside, if there is some. The first write that finds the disk full fails, and frees it for the next. */
void sql_reserve_room(Database *database);
