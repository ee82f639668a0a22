#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"
#include "store/records.h"
#include "store/schema.h"
#include "unit.h"

static Database *open_store(void)
{
    Error err;

    assert_succeeds(directory_make_parents(AT_FDCWD, FILE_RECORDS, 0700, &err));

    Database *store = store_open(&err);

    if (!store)
        fail_msg("%s", err.message);
    return store;
}

static int count_rows(Database *store, const char *query)
{
    Error err;
    int count = sql_run(store, query, NULL, NULL, NULL, &err);

    assert_succeeds(count);
    return count;
}

static int put_sandbox(Database *store, const char *tenant, const char *id, int64_t created_at, Error *err)
{
    AUTO_RECORD(sandbox_record)
    SandboxRecord record = {
        .id = id_of(id),
        .tenant = id_of(tenant),
        .template = text_duplicate("base"),
        .config = json_object(),
        .lifecycle = json_object(),
        .metadata = json_pack("{ss}", "note", "'); DROP TABLE sandboxes; -- \u00e9"),
        .created_at = created_at,
    };

    return table_put(store, &SANDBOXES, &record, err);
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
        "CREATE TABLE operations (id, tenant, sandbox, position, completed_at);"
        "CREATE TABLE templates AS SELECT '' AS tenant, 'base' AS name, 'latest' AS tag, NULL AS description,"
        "  'i' AS image, 1 AS image_size, '{}' AS config, 1 AS created_at, 1 AS updated_at;"
        "CREATE TABLE sandboxes AS SELECT 'a' AS id, 'default' AS tenant, 'old' AS name, 'running' AS state,"
        "  'running' AS settled, 'base' AS template, 'i' AS image, 'r' AS runtime, 1 AS vcpus, 256 AS memory_mib,"
        "  64 AS disk_mib, '{}' AS config, '{}' AS metadata, 'm' AS machine, NULL AS failure, 0 AS workload_failed,"
        "  1 AS created_at, 1 AS updated_at";
    AUTO_RECORD(sandbox_record) SandboxRecord sandbox = {0};
    TenantRecord tenant = {0};
    Error err;
    AUTO(database_close) Database *database = sqlite_open("records", &err);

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
    assert_null(store_open(&err));
    assert_int_equal(err.kind, ERROR_PRECONDITION);
    assert_contains(err.message, "upgrade");
}

TEST(a_migration_that_fails_halfway_leaves_nothing)
{
    Error err;
    AUTO(database_close) Database *database = sqlite_open("records", &err);

    assert_succeeds(sql_run_script(database, "CREATE TABLE sessions (in_the_way TEXT)", &err));
    assert_fails(schema_migrate(database, &err), ERROR_INTERNAL);
    assert_contains(err.message, "migration 1");
    assert_int_equal(count_rows(database, "SELECT name FROM sqlite_master"), 1);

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_scratch_directory(records_are_there_after_opening_again),
        in_scratch_directory(records_of_the_first_version_are_kept_and_get_no_limits_or_timers),
        in_scratch_directory(records_of_a_newer_release_are_refused),
        in_scratch_directory(a_migration_that_fails_halfway_leaves_nothing),
        in_scratch_directory(a_file_that_is_no_database_is_reported_and_kept),
        in_scratch_directory(paging_skips_and_repeats_nothing_while_the_list_changes),
        in_scratch_directory(a_sandbox_belongs_to_one_tenant_that_exists),
        in_scratch_directory(a_transaction_that_is_not_committed_is_undone),
        in_scratch_directory(a_damaged_column_is_named),
        in_scratch_directory(a_setting_keeps_its_first_value),
        in_scratch_directory(pruning_spares_operations_that_are_recent_or_unfinished),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
