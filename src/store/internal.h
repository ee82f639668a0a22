/* What the files that describe and query records share. */
#pragma once

#include "store/records.h"

#define COLUMN(Type, field, kind)                          \
    {                                                      \
#field, offsetof(Type, field), COLUMN_##kind, NULL \
    }
#define ENUM_COLUMN(Type, field, names)                   \
    {                                                     \
#field, offsetof(Type, field), COLUMN_ENUM, names \
    }
#define REQUEST_COLUMNS(Type)                                         \
    {"request_key", offsetof(Type, request.key), COLUMN_ID, NULL},    \
    {                                                                 \
        "request_hash", offsetof(Type, request.hash), COLUMN_ID, NULL \
    }
#define TABLE(name, Type, columns, key_count)                      \
    {                                                              \
        name, sizeof(Type), columns, ARRAY_LEN(columns), key_count \
    }

/* Takes $2 to $4. */
#define AFTER_PAGE_START " AND (created_at, id) < ($2, $3) ORDER BY created_at DESC, id DESC LIMIT $4"
#define PAGE_VALUES(page) \
    NUMBER(id_is_set(&(page)->id) ? (page)->created_at : INT64_MAX), TEXT((page)->id.text), NUMBER((page)->limit)

static inline int change(Database *store, const char *query, const SqlValue *values, Error *err)
{
    return sql_run(store, query, values, NULL, NULL, err);
}

static inline bool read_number(void *number, const SqlValue *row)
{
    *(int64_t *)number = row[0].number;
    return false;
}

static inline bool read_two_numbers(void *numbers, const SqlValue *row)
{
    ((int64_t *)numbers)[0] = row[0].number;
    ((int64_t *)numbers)[1] = row[1].number;
    return false;
}

static inline bool collect_text(void *texts, const SqlValue *row)
{
    strings_add(texts, row[0].text ? row[0].text : "");
    return true;
}
