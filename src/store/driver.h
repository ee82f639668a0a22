/* What sqlite.c and postgres.c provide for sql.c. Each one's own struct starts with a Database. */
#pragma once

#include "store/sql.h"

typedef struct {
    void (*close)(Database *database);
    int (*run)(Database *database, const char *query, const SqlValue *values, SqlRow *row, void *context, Error *err);
    int (*run_script)(Database *database, const char *statements, Error *err);
    int (*begin)(Database *database, const char *tenant, Error *err); /* a null tenant is all */
    int (*commit)(Database *database, Error *err);
    void (*rollback)(Database *database);
    /* These two may be null. */
    int (*make_durable)(Database *database, Error *err);
    void (*reserve_room)(Database *database);
} SqlDriver;

struct Database {
    const SqlDriver *driver;
};

enum {
    STATEMENTS_MAX = 256, /* there is a fixed number of queries, so all of them stay prepared */
};
