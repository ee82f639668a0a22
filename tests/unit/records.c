#include "records.h"

#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"
#include "store/fleet.h"

static const char *postgres_url(void)
{
    return getenv("TEST_DATABASE");
}

bool is_postgres(void)
{
    return postgres_url() != NULL;
}

static Database *opened(Database *database, const Error *err)
{
    if (!database)
        fail_msg("%s", err->message);
    return database;
}

Database *open_database(void)
{
    Error err;

    return opened(is_postgres() ? postgres_open(postgres_url(), &err) : sqlite_open(FILE_RECORDS, &err), &err);
}

Database *open_store(void)
{
    Error err;

    return opened(is_postgres() ? store_connect(postgres_url(), &err) : store_open(&err), &err);
}

int records_enter(void **state)
{
    Error err;

    if (scratch_enter(state) < 0 || directory_make_parents(AT_FDCWD, FILE_RECORDS, 0700, &err) < 0)
        return -1;
    if (!is_postgres())
        return 0;

    AUTO(database_close) Database *database = open_database();

    return sql_run_script(database, "DROP SCHEMA public CASCADE; CREATE SCHEMA public", &err);
}

int count_rows(Database *store, const char *query)
{
    Error err;
    int count = sql_run(store, query, NULL, NULL, NULL, &err);

    assert_succeeds(count);
    return count;
}

int put_sandbox_as(Database *store, SandboxRecord record, Error *err)
{
    AUTO(json_decref) json_t *empty = json_object();

    record.tenant = id_is_set(&record.tenant) ? record.tenant : id_of(DEFAULT_TENANT);
    record.template = (char *)"base";
    record.config = record.lifecycle = empty;
    record.metadata = record.metadata ? record.metadata : empty;
    return table_put(store, &SANDBOXES, &record, err);
}

int put_snapshot_as(Database *store, SnapshotRecord record, Error *err)
{
    AUTO(json_decref) json_t *empty = json_object();

    record.tenant = id_is_set(&record.tenant) ? record.tenant : id_of(DEFAULT_TENANT);
    record.template = record.processor = (char *)"any";
    record.config = empty;
    return table_put(store, &SNAPSHOTS, &record, err);
}

void put_worker(Database *store, const char *id, const char *team, int64_t room, int64_t lease)
{
    AUTO(free) char *runtimes = text_printf(" runtime-%s ", id);
    WorkerRecord worker = {.id = id_of(id),
                           .name = (char *)id,
                           .address = (char *)id,
                           .team = (char *)team,
                           .runtimes = runtimes,
                           .processor = (char *)"any",
                           .room = room};
    Error err;

    assert_succeeds(store_renew_worker(store, &worker, lease, &err));
}

void assert_texts(Strings *texts, const char *expected)
{
    AUTO_BUFFER Buffer joined = {0};

    for (size_t i = 0; i < texts->count; i++)
        buffer_printf(&joined, "%s%s", i ? " " : "", texts->items[i]);
    strings_free(texts);
    assert_string_equal(buffer_text(&joined), expected);
}

void assert_ids(Records *records, const char *expected)
{
    Strings ids = {0};

    for (size_t i = 0; i < records->count; i++)
        strings_add(&ids, ((Id *)((char *)records->items + i * records->table->record_size))->text);
    records_free(records);
    assert_texts(&ids, expected);
}
