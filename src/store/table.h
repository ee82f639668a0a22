/* Moves records between structs and rows, by a table of their columns. */
#pragma once

#include "store/sql.h"

typedef struct {
    const char *name;
    size_t offset;
    enum {
        COLUMN_NUMBER, /* int64_t */
        COLUMN_ID,     /* Id */
        COLUMN_TEXT,   /* char *, owned, may be null */
        COLUMN_JSON,   /* json_t *, owned, may be null */
        COLUMN_ENUM,   /* stored by its name */
    } type;
    const char *const *names; /* null ends them */
} Column;

typedef struct {
    const char *name;
    size_t record_size;
    const Column *columns;
    size_t column_count;
    size_t key_count; /* the first columns are the primary key */
} Table;

/* Records of one table, in one array. Starts zeroed. */
typedef struct {
    const Table *table;
    void *items;
    size_t count;
} Records;

#define AUTO_RECORDS __attribute__((cleanup(records_free)))

void records_free(Records *records);
/* Moves the record in, and leaves it zeroed. */
void records_add(Records *records, const Table *table, void *record);
void record_free(const Table *table, void *record);
void record_copy(const Table *table, const void *from, void *to);

/* Inserts the record, or replaces the one with its key. */
int table_put(Database *database, const Table *table, const void *record, Error *err);

/* `condition` is what follows the table's name in the query. Gives 1, or 0 if no row matches. */
int table_find(Database *database, const Table *table, const char *condition, const SqlValue *values, void *record,
               Error *err);
int table_list(Database *database, const Table *table, const char *condition, const SqlValue *values, Records *records,
               Error *err);
