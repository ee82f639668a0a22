#include "store/table.h"

#include "base/id.h"
#include "base/json.h"
#include "base/text.h"

#define FIELD(Type, record, column) (*(Type *)((char *)(record) + (column)->offset))
#define FOR_EACH_COLUMN(column, table) \
    for (const Column *column = (table)->columns; column < (table)->columns + (table)->column_count; column++)

typedef struct {
    Records *records;
    const char *damaged; /* a column that could not be read */
} Reading;

void record_free(const Table *table, void *record)
{
    FOR_EACH_COLUMN (column, table) {
        if (column->type == COLUMN_TEXT)
            free(FIELD(char *, record, column));
        if (column->type == COLUMN_JSON)
            json_decref(FIELD(json_t *, record, column));
    }
    memset(record, 0, table->record_size);
}

void record_copy(const Table *table, const void *from, void *to)
{
    memcpy(to, from, table->record_size);
    FOR_EACH_COLUMN (column, table) {
        if (column->type == COLUMN_TEXT)
            FIELD(char *, to, column) = text_duplicate(FIELD(char *, to, column));
        if (column->type == COLUMN_JSON)
            FIELD(json_t *, to, column) = json_deep_copy(FIELD(json_t *, to, column));
    }
}

void records_free(Records *records)
{
    for (size_t i = 0; i < records->count; i++)
        record_free(records->table, (char *)records->items + i * records->table->record_size);
    free(records->items);
    *records = (Records){0};
}

static void *records_grow(Records *records)
{
    size_t size = records->table->record_size;

    /* The array doubles whenever the count is a power of two. */
    if ((records->count & (records->count - 1)) == 0)
        records->items = reallocate(records->items, 2 * records->count + 1, size);
    return memset((char *)records->items + records->count++ * size, 0, size);
}

void records_add(Records *records, const Table *table, void *record)
{
    records->table = table;
    memcpy(records_grow(records), record, table->record_size);
    memset(record, 0, table->record_size);
}

static void append_names(Buffer *query, const Table *table, size_t count)
{
    for (size_t i = 0; i < count; i++)
        buffer_printf(query, "%s%s", i ? ", " : "", table->columns[i].name);
}

static SqlValue value_of(const Column *column, const void *record, Strings *texts)
{
    switch (column->type) {
    case COLUMN_NUMBER:
        return NUMBER(FIELD(const int64_t, record, column));
    case COLUMN_ID:
        return TEXT(FIELD(const Id, record, column).text);
    case COLUMN_TEXT:
        return TEXT(FIELD(char *const, record, column));
    case COLUMN_ENUM:
        return TEXT(column->names[FIELD(const int, record, column)]);
    case COLUMN_JSON:
        break;
    }

    const json_t *json = FIELD(json_t *const, record, column);
    AUTO_BUFFER Buffer text = {0};

    if (!json)
        return TEXT(NULL);
    json_append(&text, json);
    strings_add(texts, buffer_text(&text));
    return TEXT(texts->items[texts->count - 1]);
}

int table_put(Database *database, const Table *table, const void *record, Error *err)
{
    SqlValue values[SQL_VALUES_MAX + 1] = {0};
    AUTO_STRINGS Strings texts = {0};
    AUTO_BUFFER Buffer query = {0};

    buffer_printf(&query, "INSERT INTO %s (", table->name);
    append_names(&query, table, table->column_count);
    for (size_t i = 0; i < table->column_count; i++) {
        buffer_printf(&query, "%s$%zu", i ? ", " : ") VALUES (", i + 1);
        values[i] = value_of(&table->columns[i], record, &texts);
    }
    buffer_append_text(&query, ") ON CONFLICT (");
    append_names(&query, table, table->key_count);
    for (size_t i = table->key_count; i < table->column_count; i++)
        buffer_printf(&query, "%s%s = $%zu", i > table->key_count ? ", " : ") DO UPDATE SET ", table->columns[i].name,
                      i + 1);
    return sql_run(database, buffer_text(&query), values, NULL, NULL, err) < 0 ? -1 : 0;
}

static bool read_column(const Column *column, SqlValue value, void *record)
{
    Error malformed;

    switch (column->type) {
    case COLUMN_NUMBER:
        FIELD(int64_t, record, column) = value.number;
        return true;
    case COLUMN_ID:
        FIELD(Id, record, column) = id_of(value.text ? value.text : "");
        return true;
    case COLUMN_TEXT:
        FIELD(char *, record, column) = text_duplicate(value.text);
        return true;
    case COLUMN_JSON:
        return !value.text || (FIELD(json_t *, record, column) = json_parse(bytes_of_text(value.text), &malformed));
    case COLUMN_ENUM:
        break;
    }
    return (FIELD(int, record, column) = text_index(column->names, value.text)) >= 0;
}

static bool read_row(void *context, const SqlValue *row)
{
    Reading *reading = context;
    void *record = records_grow(reading->records);

    FOR_EACH_COLUMN (column, reading->records->table) {
        if (!read_column(column, *row++, record))
            reading->damaged = column->name;
    }
    return !reading->damaged;
}

int table_list(Database *database, const Table *table, const char *condition, const SqlValue *values, Records *records,
               Error *err)
{
    Reading reading = {records, NULL};
    AUTO_BUFFER Buffer query = {0};

    records->table = table;
    buffer_append_text(&query, "SELECT ");
    append_names(&query, table, table->column_count);
    buffer_printf(&query, " FROM %s %s", table->name, condition);
    if (sql_run(database, buffer_text(&query), values, read_row, &reading, err) < 0)
        return -1;
    return reading.damaged
               ? error_set(err, ERROR_INTERNAL, "a record has a damaged %s.%s", table->name, reading.damaged)
               : 0;
}

int table_find(Database *database, const Table *table, const char *condition, const SqlValue *values, void *record,
               Error *err)
{
    AUTO_RECORDS Records found = {0};

    if (table_list(database, table, condition, values, &found, err) < 0)
        return -1;
    if (found.count == 0)
        return 0;
    record_free(table, record);
    memcpy(record, found.items, table->record_size);
    memset(found.items, 0, table->record_size);
    return 1;
}
