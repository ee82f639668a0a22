/*
 * What a database must do for the store. Queries are written once, in the SQL that SQLite and PostgreSQL share, with
 * parameters $1, $2 and so on. Values never become part of a query's text.
 *
 * Any thread may call these. A transaction belongs to the thread that began it, and keeps the others waiting.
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
void database_close(Database *database);
DEFINE_AUTO(Database, database_close)

/* Gives the number of rows that were read or changed. `values` and `row` may be null. */
int sql_run(Database *database, const char *query, const SqlValue *values, SqlRow *row, void *context, Error *err);
int sql_run_script(Database *database, const char *statements, Error *err);

/* Gives the database, for AUTO(sql_rollback); commit with sql_commit(TAKE(transaction)). */
Database *sql_begin(Database *database, Error *err);
int sql_commit(Database *database, Error *err);
void sql_rollback(Database *database);
DEFINE_AUTO(Database, sql_rollback)

/* Every commit outlasts the process. After this, they outlast a loss of power too. */
int sql_make_durable(Database *database, Error *err);

/* Sets some disk aside, if there is some. The first write that finds the disk full fails, and frees it for the next. */
void sql_reserve_room(Database *database);
