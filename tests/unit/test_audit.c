#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"
#include "control/audit.h"
#include "control/internal.h"
#include "unit.h"

static Database *open_store(void)
{
    Error err;

    assert_succeeds(directory_make_parents(AT_FDCWD, FILE_RECORDS, 0700, &err));

    Database *store = store_open(&err);

    assert_non_null(store);
    assert_succeeds(store_add_tenant(store, "other", &err));
    return store;
}

static void add_sandbox(Database *store, const char *tenant, const char *id)
{
    AUTO(json_decref) json_t *empty = json_object();
    SandboxRecord record = {.id = id_of(id),
                            .tenant = id_of(tenant),
                            .template = (char[]){"base"},
                            .config = empty,
                            .metadata = empty,
                            .lifecycle = empty};
    Error err;

    assert_succeeds(table_put(store, &SANDBOXES, &record, &err));
}

static void note(Database *store, const char *tenant, const char *id, const char *verdict, size_t count)
{
    Control control = {.store = store, .stop_fd = -1};
    AUTO(free) char *text = text_printf("{\"verdict\": \"%s\"}", verdict);
    Id tenant_id = id_of(tenant), sandbox = id_of(id);

    while (count > 0) {
        EgressBatch batch = {MIN(count, EGRESS_BATCH_MAX), {{0}}};

        for (size_t i = 0; i < batch.count; i++)
            batch.entries[i] = (EgressEntry){text, "request", (LoggedVerdict)text_index(LOGGED_VERDICT_NAMES, verdict)};
        audit_record(&control, &tenant_id, &sandbox, &batch);
        count -= batch.count;
    }
}

static void assert_log(Database *store, const char *id, const char *verdict, size_t count, int64_t first)
{
    AUTO_RECORDS Records records = {0};
    Error err;

    assert_succeeds(store_list_egress_entries(store, id, 0, verdict, INT32_MAX, &records, &err));
    assert_int_equal(records.count, count);
    assert_int_equal(count ? ((EgressEntryRecord *)records.items)->sequence : 0, first);
}

static void end_at(Database *store, const char *id, int64_t time)
{
    Error err;

    assert_succeeds(store_delete_sandbox(store, id, &err));
    assert_succeeds(sql_run(store, "UPDATE ended_egress_logs SET ended_at = $2 WHERE sandbox = $1",
                            VALUES(TEXT(id), NUMBER(time)), NULL, NULL, &err));
}

TEST(a_flood_pushes_out_only_the_oldest_of_its_own_verdict_and_sandbox)
{
    AUTO(database_close) Database *store = open_store();

    add_sandbox(store, DEFAULT_TENANT, "loud");
    add_sandbox(store, DEFAULT_TENANT, "quiet");
    note(store, DEFAULT_TENANT, "quiet", "denied", 1);
    note(store, DEFAULT_TENANT, "loud", "allowed", 2);
    note(store, DEFAULT_TENANT, "loud", "denied", AUDIT_ENTRIES_PER_VERDICT + 5);
    assert_log(store, "loud", "denied", AUDIT_ENTRIES_PER_VERDICT, 8);
    assert_log(store, "loud", "allowed", 2, 1);
    assert_log(store, "quiet", NULL, 1, 1);
}

TEST(entries_go_only_to_a_log_that_the_tenant_has)
{
    AUTO(database_close) Database *store = open_store();

    add_sandbox(store, DEFAULT_TENANT, "a");
    note(store, "other", "a", "denied", 1);
    note(store, DEFAULT_TENANT, "unknown", "denied", 1);
    assert_log(store, "a", NULL, 0, 0);
    assert_log(store, "unknown", NULL, 0, 0);
    end_at(store, "a", 1);
    note(store, DEFAULT_TENANT, "a", "denied", 1);
    assert_log(store, "a", NULL, 1, 1);
}

TEST(only_the_logs_of_sandboxes_that_ended_long_enough_ago_are_forgotten)
{
    static const char *const ids[] = {"old", "recent", "living"};
    AUTO(database_close) Database *store = open_store();
    Control control = {.store = store, .stop_fd = -1};
    Error err;

    FOR_EACH (id, ids) {
        add_sandbox(store, DEFAULT_TENANT, *id);
        note(store, DEFAULT_TENANT, *id, "allowed", 600);
    }
    end_at(store, "old", 100);
    end_at(store, "recent", 300);
    assert_succeeds(audit_forget(&control, "other", INT64_MAX, &err));
    assert_log(store, "old", NULL, 600, 1);
    assert_succeeds(audit_forget(&control, NULL, 200, &err));
    assert_log(store, "old", NULL, 0, 0);
    assert_int_equal(store_find_egress_log(store, DEFAULT_TENANT, "old", 0, &err), 0);
    assert_log(store, "recent", NULL, 600, 1);
    assert_log(store, "living", NULL, 600, 1);
}

TEST(a_tenant_with_too_many_entries_loses_its_own_oldest_logs)
{
    static const char *const ids[] = {"theirs", "first", "second", "third"};
    AUTO(database_close) Database *store = open_store();
    AUTO_STRINGS Strings expired = {0};
    Error err;

    FOR_EACH (id, ids) {
        const char *tenant = id == ids ? "other" : DEFAULT_TENANT;

        add_sandbox(store, tenant, *id);
        note(store, tenant, *id, "allowed", 10);
        end_at(store, *id, 100 + (id - ids));
    }
    assert_succeeds(store_expired_egress_logs(store, NULL, 0, 25, &expired, &err));
    assert_int_equal(expired.count, 1);
    assert_string_equal(expired.items[0], "first");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_scratch_directory(a_flood_pushes_out_only_the_oldest_of_its_own_verdict_and_sandbox),
        in_scratch_directory(entries_go_only_to_a_log_that_the_tenant_has),
        in_scratch_directory(only_the_logs_of_sandboxes_that_ended_long_enough_ago_are_forgotten),
        in_scratch_directory(a_tenant_with_too_many_entries_loses_its_own_oldest_logs),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
