#include "base/file.h"
#include "base/text.h"
#include "control/internal.h"
#include "records.h"
#include "store/schema.h"

enum {
    RACERS = 6,
    QUOTA = 4,
    TRIES = 5,
};

static int put_sandbox(Database *store, const char *tenant, const char *id, int64_t created_at, Error *err)
{
    AUTO(json_decref) json_t *metadata = json_pack("{ss}", "note", "'); DROP TABLE sandboxes; -- \u00e9");

    return put_sandbox_as(
        store,
        (SandboxRecord){.id = id_of(id), .tenant = id_of(tenant), .metadata = metadata, .created_at = created_at}, err);
}

/* Also moves the page on. */
static void assert_next_page(Database *store, Page *page, const char *ids)
{
    AUTO_RECORDS Records records = {0};
    AUTO_BUFFER Buffer found = {0};
    Error err;

    assert_succeeds(store_list_sandboxes(store, DEFAULT_TENANT, page, &records, &err));
    for (size_t i = 0; i < records.count; i++) {
        const SandboxRecord *record = (const SandboxRecord *)records.items + i;

        buffer_append_text(&found, record->id.text);
        page->id = record->id;
        page->created_at = record->created_at;
    }
    assert_string_equal(buffer_text(&found), ids);
}

TEST(records_are_there_after_opening_again)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    Database *first = open_store();
    Error err;

    assert_succeeds(put_sandbox(first, DEFAULT_TENANT, "a", INT64_MAX, &err));
    database_close(first);

    AUTO(database_close) Database *store = open_store();

    assert_int_equal(store_find_sandbox(store, DEFAULT_TENANT, "a", &record, &err), 1);
    assert_int_equal(record.created_at, INT64_MAX);
    assert_null(record.name);
    assert_string_equal(json_get_text(record.metadata, "note"), "'); DROP TABLE sandboxes; -- \u00e9");
}

TEST(records_of_the_first_version_are_kept_and_get_no_limits_or_timers)
{
    static const char first_version[] =
        "CREATE TABLE migrations AS SELECT 1 AS number;"
        "CREATE TABLE tenants (id TEXT PRIMARY KEY, created_at BIGINT);"
        "INSERT INTO tenants VALUES ('default', 1);"
        "CREATE TABLE operations (id TEXT, tenant TEXT, sandbox TEXT, position BIGINT, completed_at BIGINT);"
        "CREATE TABLE templates AS SELECT '' AS tenant, 'base' AS name, 'latest' AS tag, NULL AS description,"
        "  'i' AS image, 1 AS image_size, '{}' AS config, 1 AS created_at, 1 AS updated_at;"
        "CREATE TABLE sandboxes AS SELECT 'a' AS id, 'default' AS tenant, 'old' AS name, 'running' AS state,"
        "  'running' AS settled, 'base' AS template, 'i' AS image, 'r' AS runtime, 1 AS vcpus, 256 AS memory_mib,"
        "  64 AS disk_mib, '{}' AS config, '{}' AS metadata, 'm' AS machine, NULL AS failure, 0 AS workload_failed,"
        "  1 AS created_at, 1 AS updated_at";
    AUTO_RECORD(sandbox_record) SandboxRecord sandbox = {0};
    TenantRecord tenant = {0};
    Error err;
    AUTO(database_close) Database *database = open_database();

    assert_succeeds(sql_run_script(database, first_version, &err));
    assert_succeeds(schema_migrate(database, &err));
    assert_int_equal(store_find_sandbox(database, DEFAULT_TENANT, "a", &sandbox, &err), 1);
    assert_string_equal(sandbox.name, "old");
    assert_int_equal(sandbox.state, SANDBOX_RUNNING);
    assert_true(json_is_object(sandbox.lifecycle) && json_object_size(sandbox.lifecycle) == 0);
    assert_int_equal(sandbox.deletes_at, 0);
    assert_int_equal(store_find_tenant(database, DEFAULT_TENANT, &tenant, &err), 1);
    assert_int_equal(tenant.max_sandboxes, NO_LIMIT);
}

TEST(records_of_a_newer_release_are_refused)
{
    AUTO(database_close) Database *store = open_store();
    Error err;

    assert_succeeds(sql_run_script(store, "INSERT INTO migrations SELECT MAX(number) + 1 FROM migrations", &err));
    assert_fails(schema_migrate(store, &err), ERROR_PRECONDITION);
    assert_contains(err.message, "upgrade");
}

TEST(a_migration_that_fails_halfway_leaves_nothing)
{
    Error err;
    AUTO(database_close) Database *database = open_database();

    assert_succeeds(sql_run_script(database, "CREATE TABLE sessions (in_the_way TEXT)", &err));
    assert_fails(schema_migrate(database, &err), ERROR_INTERNAL);
    assert_contains(err.message, "migration 1");
    assert_int_equal(count_rows(database, is_postgres() ? "SELECT 1 FROM pg_tables WHERE schemaname = 'public'"
                                                        : "SELECT 1 FROM sqlite_master"),
                     1);

    assert_succeeds(sql_run_script(database, "DROP TABLE sessions", &err));
    assert_succeeds(schema_migrate(database, &err));
}

TEST(a_file_that_is_no_database_is_reported_and_kept)
{
    static const char text[] = "not a database, but long enough to be looked at as one";
    char kept[sizeof text];
    Error err;

    assert_succeeds(file_create(AT_FDCWD, "records", LITERAL(text), 0600, &err));
    assert_null(sqlite_open("records", &err));
    assert_contains(err.message, "not a database");
    assert_succeeds(file_read_text(AT_FDCWD, "records", kept, sizeof kept, &err));
    assert_string_equal(kept, text);
}

TEST(paging_skips_and_repeats_nothing_while_the_list_changes)
{
    AUTO(database_close) Database *store = open_store();
    Page page = {.limit = 2};
    Error err;

    assert_succeeds(put_sandbox(store, DEFAULT_TENANT, "z", 1, &err));
    for (char id[] = "a"; *id <= 'd'; ++*id)
        assert_succeeds(put_sandbox(store, DEFAULT_TENANT, id, 2, &err));

    assert_next_page(store, &page, "dc");
    assert_succeeds(store_delete_sandbox(store, "c", &err));
    assert_succeeds(put_sandbox(store, DEFAULT_TENANT, "e", 3, &err));
    assert_next_page(store, &page, "ba");
    assert_next_page(store, &page, "z");
    assert_next_page(store, &page, "");
}

TEST(a_sandbox_belongs_to_one_tenant_that_exists)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    Error err;

    assert_fails(put_sandbox(store, "other", "a", 1, &err), ERROR_INTERNAL);
    assert_succeeds(table_put(store, &TENANTS, &(TenantRecord){.id = id_of("other")}, &err));
    assert_succeeds(put_sandbox(store, "other", "a", 1, &err));
    assert_int_equal(store_find_sandbox(store, DEFAULT_TENANT, "a", &record, &err), 0);
    assert_next_page(store, &(Page){.limit = 10}, "");
}

TEST(a_transaction_that_is_not_committed_is_undone)
{
    AUTO(database_close) Database *store = open_store();
    Error err;

    {
        AUTO(sql_rollback) Database *transaction = sql_begin(store, &err);

        assert_succeeds(put_sandbox(transaction, DEFAULT_TENANT, "a", 1, &err));
    }
    assert_int_equal(count_rows(store, "SELECT id FROM sandboxes"), 0);
}

TEST(a_damaged_column_is_named)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    Error err;

    assert_succeeds(put_sandbox(store, DEFAULT_TENANT, "a", 1, &err));
    assert_succeeds(sql_run_script(store, "UPDATE sandboxes SET state = 'levitating'", &err));
    assert_fails(store_find_sandbox(store, DEFAULT_TENANT, "a", &record, &err), ERROR_INTERNAL);
    assert_contains(err.message, "sandboxes.state");
}

TEST(a_setting_keeps_its_first_value)
{
    AUTO(database_close) Database *store = open_store();
    Id value;
    Error err;

    assert_succeeds(store_setting(store, "secret", "first", &value, &err));
    assert_succeeds(store_setting(store, "secret", "second", &value, &err));
    assert_string_equal(value.text, "first");
}

TEST(pruning_spares_operations_that_are_recent_or_unfinished)
{
    AUTO(database_close) Database *store = open_store();
    Error err;

    assert_succeeds(table_put(store, &OPERATIONS, &(OperationRecord){.id = id_of("old"), .completed_at = 10}, &err));
    assert_succeeds(table_put(store, &OPERATIONS, &(OperationRecord){.id = id_of("new"), .completed_at = 30}, &err));
    assert_succeeds(table_put(store, &OPERATIONS, &(OperationRecord){.id = id_of("unfinished")}, &err));
    assert_succeeds(store_prune(store, 20, &err));
    assert_int_equal(count_rows(store, "SELECT id FROM operations"), 2);
    assert_int_equal(count_rows(store, "SELECT id FROM operations WHERE id = 'old'"), 0);
}

typedef struct {
    pthread_t thread;
    bool shares_keys; /* with the other racers */
    int created;
    Error err;
} Racer;

/* As a create does. Gives 1 if it made a sandbox. */
static int create_once(Database *store, const Id *key, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, DEFAULT_TENANT, err);
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    int seen = transaction ? store_find_operation_by_key(store, key->text, &operation, err) : -1;

    if (seen != 0)
        return MIN(seen, 0);
    operation = (OperationRecord){.id = id_generate(""), .request.key = *key};
    if (put_sandbox(store, DEFAULT_TENANT, operation.id.text, 1, err) < 0 ||
        quota_check(store, DEFAULT_TENANT, true, err) < 0 || table_put(store, &OPERATIONS, &operation, err) < 0)
        return err->kind == ERROR_QUOTA ? 0 : -1;
    return sql_commit(TAKE(transaction), err) < 0 ? -1 : 1;
}

static void *create_some(void *argument)
{
    Racer *racer = argument;
    AUTO(database_close) Database *store = open_store();

    for (int i = 0; i < TRIES && racer->created >= 0; i++) {
        Id key = racer->shares_keys ? id_of((char[]){(char)('a' + i), '\0'}) : id_generate("");
        int result = create_once(store, &key, &racer->err);

        racer->created = result < 0 ? -1 : racer->created + result;
    }
    return NULL;
}

/* Each racer has its own handle, as each worker has. Gives the number of sandboxes that they made. */
static int race(bool shares_keys)
{
    Racer racers[RACERS] = {0};
    int created = 0;
    Error err;

    FOR_EACH (racer, racers) {
        racer->shares_keys = shares_keys;
        assert_succeeds(thread_start(&racer->thread, create_some, racer, &err));
    }
    FOR_EACH (racer, racers)
        pthread_join(racer->thread, NULL);
    FOR_EACH (racer, racers) {
        if (racer->created < 0)
            fail_msg("%s", racer->err.message);
        created += racer->created;
    }
    return created;
}

TEST(a_quota_holds_against_several_writers)
{
    AUTO(database_close) Database *store = open_store();
    Error err;

    assert_succeeds(sql_run(store, "UPDATE tenants SET max_sandboxes = $1", VALUES(NUMBER(QUOTA)), NULL, NULL, &err));
    assert_int_equal(race(false), QUOTA);
    assert_int_equal(count_rows(store, "SELECT id FROM sandboxes"), QUOTA);
}

/* In PostgreSQL they also migrate at once, as the pods of a new cluster do. */
TEST(a_request_that_reaches_several_writers_is_done_once)
{
    if (!is_postgres())
        database_close(open_store());
    assert_int_equal(race(true), TRIES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_records(records_are_there_after_opening_again),
        with_records(records_of_the_first_version_are_kept_and_get_no_limits_or_timers),
        with_records(records_of_a_newer_release_are_refused),
        with_records(a_migration_that_fails_halfway_leaves_nothing),
        with_records(a_file_that_is_no_database_is_reported_and_kept),
        with_records(paging_skips_and_repeats_nothing_while_the_list_changes),
        with_records(a_sandbox_belongs_to_one_tenant_that_exists),
        with_records(a_transaction_that_is_not_committed_is_undone),
        with_records(a_damaged_column_is_named),
        with_records(a_setting_keeps_its_first_value),
        with_records(pruning_spares_operations_that_are_recent_or_unfinished),
        with_records(a_quota_holds_against_several_writers),
        with_records(a_request_that_reaches_several_writers_is_done_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
