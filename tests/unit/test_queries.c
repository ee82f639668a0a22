/* What each query gives, which must be the same in both databases. */
#include "base/text.h"
#include "records.h"
#include "store/builds.h"
#include "store/egress.h"
#include "store/fleet.h"
#include "store/managed.h"
#include "store/routing.h"
#include "store/templates.h"
#include "store/upkeep.h"

#define ALL (&(Page){.limit = 100})
#define OURS DEFAULT_TENANT

enum {
    LIVE = 60 * 1000,
    LAPSED = -10 * 1000,
};

#define put(table, ...) assert_succeeds(table_put(store, &(table), &(__VA_ARGS__), &err))
#define put_sandbox(...) assert_succeeds(put_sandbox_as(store, (SandboxRecord){__VA_ARGS__}, &err))
#define put_snapshot(...) assert_succeeds(put_snapshot_as(store, (SnapshotRecord){__VA_ARGS__}, &err))

TEST(a_tenant_is_counted_and_erased_with_all_that_it_has)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(key_record) KeyRecord key = {0};
    TenantRecord tenant = {0};
    int64_t count;
    Error err;

    assert_gives(store_add_tenant(store, "Z", &err), 1);
    assert_gives(store_add_tenant(store, "Z", &err), 0);
    assert_lists(store_list_tenants(store, &records, &err), "Z default");
    put_sandbox(.id = {"a"}, .tenant = {"Z"}, .state = SANDBOX_RUNNING, .memory_mib = 256);
    put_sandbox(.id = {"b"}, .tenant = {"Z"}, .state = SANDBOX_SUSPENDED, .memory_mib = 512);
    put(BUILDS, (BuildRecord){.id = {"c"}, .tenant = {"Z"}, .template = "t", .memory_mib = 1024});
    assert_counts(store_tenant_usage(store, "Z", &count, &number, &err), 256 + 1024);
    assert_int_equal(count, 3);
    assert_succeeds(store_count_stored(store, "Z", 1LL << 40, false, &err));
    assert_succeeds(store_count_stored(store, "Z", -1, true, &err));
    put(KEYS, (KeyRecord){.id = {"k"}, .tenant = {"Z"}, .hash = {"h"}});
    put(KEYS, (KeyRecord){.id = {"l"}, .tenant = {OURS}, .hash = {"i"}});
    assert_gives(store_find_key(store, "h", &key, &err), 1);

    assert_succeeds(store_begin_erasing(store, "Z", &err));
    assert_gives(store_find_tenant(store, "Z", &tenant, &err), 1);
    assert_true(tenant.is_erasing && tenant.stored_bytes == (1LL << 40) - 1);
    assert_lists(store_list_keys(store, &records, &err), "l");
    assert_gives(store_delete_key(store, "l", &err), 1);
    assert_fails(store_delete_tenant(store, "Z", &err), ERROR_INTERNAL);
    assert_succeeds(sql_run_script(store, "DELETE FROM sandboxes", &err));
    assert_succeeds(store_delete_tenant(store, "Z", &err));
    assert_int_equal(count_rows(store, "SELECT id FROM builds"), 0);
}

TEST(sandboxes_page_by_the_bytes_of_their_ids)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    AUTO(json_decref) json_t *policy = json_pack("{ss}", "a", "b");
    Error err;

    put_sandbox(.id = {"a"}, .created_at = 1);
    put_sandbox(.id = {"B"}, .created_at = 1);
    put_sandbox(.id = {"_"}, .created_at = 1);
    assert_lists(store_list_sandboxes_from_oldest(store, OURS, ALL, &records, &err), "B _ a");
    assert_gives(store_note_activity(store, "a", 5, 6, &err), 1);
    assert_gives(store_set_network_policy(store, "B", NULL, &err), 1);
    assert_gives(store_set_network_policy(store, "a", policy, &err), 1);
    assert_gives(store_locate_sandbox(store, "a", &record, &err), 1);
    assert_true(record.commanded_at == 6 && json_equal(record.network_policy, policy));
}

TEST(snapshots_are_found_by_sandbox_and_name)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(snapshot_record) SnapshotRecord record = {0};
    Error err;

    put_snapshot(.id = {"1"}, .sandbox = {"a"}, .name = "n", .manifest = {"m"}, .created_at = 1);
    put_snapshot(.id = {"2"}, .sandbox = {"b"}, .manifest = {"m"}, .created_at = 2);
    put_snapshot(.id = {"3"}, .sandbox = {"a"}, .is_rest = 1, .manifest = {"r"}, .created_at = 3);
    assert_lists(store_list_snapshots(store, OURS, NULL, NULL, ALL, &records, &err), "2 1");
    assert_lists(store_list_snapshots(store, OURS, "b", NULL, ALL, &records, &err), "2");
    assert_lists(store_list_snapshots(store, OURS, NULL, "n", ALL, &records, &err), "1");
    assert_gives(store_find_snapshot(store, "other", "1", &record, &err), 0);
    assert_gives(store_find_snapshot_by_name(store, "a", "n", &record, &err), 1);
    assert_gives(store_find_last_snapshot(store, "a", &record, &err), 1);
    assert_string_equal(record.id.text, "3");
    assert_appends(store_snapshot_manifests(store, OURS, &texts, &err), "m r");
    assert_gives(store_delete_snapshot(store, "2", &err), 1);
    assert_appends(store_snapshot_ids(store, NULL, &texts, &err), "1 3");
}

TEST(operations_are_found_by_key_sandbox_and_worker)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(operation_record) OperationRecord record = {0};
    Error err;

    put_sandbox(.id = {"a"}, .worker = {"w"});
    put(OPERATIONS, (OperationRecord){.id = {"1"}, .tenant = {OURS}, .sandbox = {"a"}, .completed_at = 9});
    put(OPERATIONS, (OperationRecord){.id = {"2"}, .sandbox = {"a"}, .position = 1, .state = OPERATION_RUNNING});
    put(OPERATIONS, (OperationRecord){.id = {"3"}, .sandbox = {"a"}, .position = 2, .request.key = {"k"}});
    put(OPERATIONS, (OperationRecord){.id = {"4"}, .sandbox = {"gone"}, .position = 3});
    assert_fails(table_put(store, &OPERATIONS, &(OperationRecord){.id = {"5"}, .request.key = {"k"}}, &err),
                 ERROR_INTERNAL);
    assert_gives(store_find_operation(store, OURS, "1", &record, &err), 1);
    assert_gives(store_find_operation_by_key(store, "", &record, &err), 0);
    assert_gives(store_find_operation_by_key(store, "k", &record, &err), 1);
    assert_lists(store_list_ended_operations(store, OURS, "a", 0, 10, &records, &err), "1");
    assert_lists(store_unfinished_operations(store, "w", &records, &err), "2 3 4");
    assert_lists(store_unfinished_operations(store, "v", &records, &err), "4");
    assert_lists(store_unfinished_operations_of(store, "a", &records, &err), "2 3");
    assert_lists(store_queued_operations(store, "w", &records, &err), "3");
}

TEST(a_session_moves_only_forward)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(session_record) SessionRecord record = {0};
    AUTO(json_decref) json_t *spec = json_object();
    Error err;

    put_sandbox(.id = {"a"});
    put(SESSIONS, (SessionRecord){.id = {"1"}, .sandbox = {"a"}, .spec = spec, .request.key = {"k"}});
    put(SESSIONS, (SessionRecord){.id = {"2"}, .sandbox = {"a"}, .kind = SESSION_PORT});
    assert_succeeds(store_advance_session(store, "1", SESSION_CLOSED, &err));
    assert_succeeds(store_advance_session(store, "1", SESSION_OPEN, &err));
    assert_gives(store_find_session(store, "1", &record, &err), 1);
    assert_true(record.state == SESSION_CLOSED && record.attach_count == 1 && !record.spec);
    assert_gives(store_find_session_by_key(store, "k", &record, &err), 1);
    assert_counts(store_count_pending_sessions(store, "a", &number, &err), 1);
    assert_lists(store_list_sessions(store, "a", NULL, ALL, &records, &err), "2 1");
    assert_lists(store_list_sessions(store, "a", "port", ALL, &records, &err), "2");
}

TEST(builds_keep_their_logs_and_steps)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(build_record) BuildRecord build = {0};
    AUTO_RECORDS Records entries = {0};
    CachedStep step = {{OURS}, {"key"}, {"result"}, 1, 1};
    Error err;

    put(BUILDS, (BuildRecord){.id = {"1"}, .tenant = {OURS}, .template = "t", .release = {"r"}, .completed_at = 20});
    put(BUILDS, (BuildRecord){.id = {"2"}, .tenant = {OURS}, .template = "t", .completed_at = 30});
    put(BUILDS, (BuildRecord){.id = {"3"}, .tenant = {OURS}, .template = "t", .request.key = {"k"}, .created_at = 5});
    put(BUILD_ENTRIES, (BuildEntry){.build = {"2"}, .sequence = 1, .message = "cut \xc3"});
    assert_gives(store_find_build(store, OURS, "1", &build, &err), 1);
    assert_gives(store_find_build_by_key(store, "k", &build, &err), 1);
    assert_gives(store_find_build_of(store, OURS, "r", &build, &err), 1);
    assert_lists(store_unfinished_builds(store, NULL, &records, &err), "3");
    assert_gives(store_prune_builds(store, 10, 0, 1, &err), 1);
    assert_lists(store_list_builds(store, OURS, ALL, &records, &err), "3 2");
    assert_succeeds(store_list_build_entries(store, "2", 0, 10, &entries, &err));
    assert_non_null(text_after(((BuildEntry *)entries.items)->message, "cut "));

    put(CACHED_STEPS, step);
    assert_gives(store_find_cached_step(store, OURS, "key", &step, &err), 1);
    assert_lists(store_list_cached_steps(store, NULL, &records, &err), OURS);
    assert_gives(store_delete_cached_step(store, &step, &err), 1);
}

TEST(a_tag_moves_and_its_release_stays)
{
    AUTO(database_close) Database *store = open_store();
    AUTO(json_decref) json_t *config = json_object();
    TemplateRecord old = {.tenant = {OURS}, .name = "t", .tag = "latest", .digest = {"1"}, .config = config}, new = old;
    AUTO_RECORDS Records found = {0};
    Error err;

    new.digest = id_of("2");
    assert_succeeds(store_put_template(store, &old, &err));
    assert_succeeds(store_put_template(store, &new, &err));
    assert_succeeds(store_list_templates(store, OURS, NULL, &found, &err));
    assert_int_equal(found.count, 2);
    assert_string_equal(((TemplateRecord *)found.items)[0].digest.text, "2");
    assert_null(((TemplateRecord *)found.items)[1].tag);
    assert_gives(store_delete_untagged(store, &new, &err), 0);
    assert_gives(store_delete_tag(store, &new, &err), 1);
    assert_gives(store_delete_untagged(store, &new, &err), 1);
    assert_counts(store_count_templates(store, OURS, &number, &err), 1);
    assert_gives(store_delete_release(store, &old, &err), 1);
}

TEST(an_artifact_is_unused_once_no_record_or_key_keeps_it)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(artifact_key) ArtifactKey key = {0};
    ArtifactRecord ours = {{"i"}, {OURS}, 5, {"m"}}, systems = {{"j"}, {""}, 7, {""}};
    Error err;

    assert_gives(store_add_artifact(store, &ours, &err), 1);
    assert_gives(store_add_artifact(store, &ours, &err), 0);
    assert_gives(store_add_artifact(store, &systems, &err), 1);
    assert_gives(store_find_artifact(store, "other", "i", &ours, &err), 0);
    assert_gives(store_find_artifact(store, "other", "j", &systems, &err), 1);
    assert_lists(store_list_artifact_copies(store, "i", &records, &err), "i");
    assert_counts(store_measure_artifacts(store, OURS, &number, &err), 5);
    put_sandbox(.id = {"a"}, .image = {"j"});
    put(ARTIFACT_KEYS, (ArtifactKey){{OURS}, {"d"}, {"i"}, NULL, 10});
    assert_gives(store_find_artifact_key(store, OURS, "d", &key, &err), 1);
    assert_lists(store_unused_artifacts(store, NULL, 9, &records, &err), "");
    assert_lists(store_unused_artifacts(store, NULL, 10, &records, &err), "i");
    assert_gives(store_delete_artifact_keys(store, OURS, NULL, &err), 1);
    assert_gives(store_delete_artifact(store, &ours, &err), 1);
    assert_counts(store_count_artifact_owners(store, "i", &number, &err), 0);
}

TEST(a_secret_is_found_in_any_letter_case)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(secret_record) SecretRecord secret = {0};
    AUTO(json_decref) json_t *empty = json_object();
    SecretWriteRecord write = {.request.key = {"k"}, .secret = {"s"}};
    Error err;

    put(SECRETS, (SecretRecord){{"s"}, {OURS}, "name", 1, "sealed", {"key"}, empty, 1, 1});
    put(SECRET_WRITES, write);
    assert_gives(store_find_secret(store, OURS, "NaMe", &secret, &err), 1);
    assert_gives(store_find_secret(store, OURS, "\xff", &secret, &err), 0);
    assert_lists(store_list_secrets(store, OURS, ALL, &records, &err), "s");
    assert_counts(store_count_secrets(store, OURS, &number, &err), 1);
    assert_counts(store_count_secrets_of_other_keys(store, "key", &number, &err), 0);
    assert_gives(store_find_secret_write(store, "k", &write, &err), 1);
    assert_gives(store_delete_secret(store, "s", &err), 1);
    assert_gives(store_find_secret_write(store, "k", &write, &err), 0);
}

TEST(an_egress_log_outlives_its_sandbox_until_it_expires)
{
    AUTO(database_close) Database *store = open_store();
    Error err;

    put_sandbox(.id = {"a"});
    for (int64_t i = 1; i <= 3; i++)
        assert_gives(store_add_egress_entry(store, &(EgressEntryRecord){{"a"}, i, LOGGED_DENIED, i, NULL}, "{}", &err),
                     1);
    assert_counts(store_last_egress_sequence(store, "a", &number, &err), 3);
    assert_counts(store_last_egress_ordinal(store, "a", LOGGED_ALLOWED, &number, &err), 0);
    assert_gives(store_trim_egress_entries(store, "a", LOGGED_DENIED, 1, &err), 1);
    assert_lists(store_list_egress_entries(store, "a", 0, NULL, 10, &records, &err), "a a");
    assert_gives(store_delete_sandbox(store, "a", &err), 1);
    assert_gives(store_find_egress_log(store, OURS, "a", 0, &err), 1);
    assert_appends(store_expired_egress_logs(store, NULL, 0, 2, &texts, &err), "");
    assert_appends(store_expired_egress_logs(store, NULL, 0, 1, &texts, &err), "a");
    assert_gives(store_shrink_egress_log(store, "a", 10, &err), 2);
    assert_gives(store_shrink_egress_log(store, "a", 10, &err), 0);
    assert_gives(store_find_egress_log(store, OURS, "a", 0, &err), 0);
}

TEST(workers_are_ranked_by_what_they_hold)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(pool_record) PoolRecord pool = {0};
    int64_t size;
    Error err;

    put_worker(store, "cold", "", 1, LIVE);
    put_worker(store, "has", "", 1, LIVE);
    put_worker(store, "warm", "team", 1, LIVE);
    put_worker(store, "full", "team", 0, LIVE);
    put_worker(store, "lost", "", 1, LAPSED);
    put(POOLS, (PoolRecord){.tenant = {OURS}, .template = "t", .team = "team"});
    assert_succeeds(store_note_holding(store, "has", OURS, "t", -1, &err));
    assert_succeeds(store_note_holding(store, "warm", OURS, "t", 3, &err));
    assert_succeeds(store_note_holding(store, "warm", OURS, "t", -1, &err));
    assert_gives(store_take_from_holding(store, "warm", OURS, "t", &err), 1);
    assert_lists(store_rank_workers(store, OURS, "t", 10, &records, &err), "warm has cold");
    assert_lists(store_list_staying_workers(store, "runtime-full", 1, &records, &err), "full");
    assert_lists(store_find_live_worker(store, "lost", &records, &err), "");
    assert_counts(store_count_team(store, "team", "warm", &size, &number, &err), 1);
    assert_int_equal(size, 2);
    assert_gives(store_find_pool(store, OURS, "t", &pool, &err), 1);
    assert_counts(store_count_ready(store, &pool, &number, &err), 2);
    assert_gives(store_delete_pool(store, OURS, "t", &err), 1);
    assert_lists(store_list_pools(store, NULL, &records, &err), "");
    assert_succeeds(store_prune_fleet(store, 1000, &err));
    assert_int_equal(count_rows(store, "SELECT id FROM workers"), 4);
    assert_gives(store_delete_worker(store, "warm", &err), 1);
    assert_appends(store_live_worker_ids(store, true, &texts, &err), "cold full has");
    assert_lists(store_list_live_workers(store, 2, &records, &err), "cold full");
}

TEST(a_lost_workers_sandboxes_fail_until_it_returns)
{
    AUTO(database_close) Database *store = open_store();
    Error err;

    put_worker(store, "live", "", 1, LIVE);
    put_worker(store, "lost", "", 1, LAPSED);
    put_sandbox(.id = {"a"}, .worker = {"lost"}, .machine = {"m"}, .state = SANDBOX_RUNNING,
                .settled = SANDBOX_RUNNING);
    put_sandbox(.id = {"b"}, .worker = {"lost"}, .state = SANDBOX_SUSPENDED, .generation = 2);
    put_sandbox(.id = {"c"}, .worker = {"live"});
    assert_appends(store_list_unreported_workers(store, &texts, &err), "lost");
    assert_gives(store_hold_lapsed_worker(store, "live", &err), 0);
    assert_gives(store_hold_lapsed_worker(store, "lost", &err), 1);
    assert_gives(store_report_lost(store, "lost", "why", &err), 1);
    assert_appends(store_list_unreported_workers(store, &texts, &err), "");
    assert_lists(store_list_strays(store, LIVE, 10, &records, &err), "b");
    assert_gives(store_hold_sandbox(store, &(SandboxRecord){.id = {"b"}, .generation = 1}, &err), 0);
    assert_gives(store_hold_sandbox(store, &(SandboxRecord){.id = {"b"}, .generation = 2}, &err), 1);
    assert_gives(store_delete_worker(store, "lost", &err), 0);
    assert_gives(store_report_returned(store, "lost", &err), 1);
    assert_int_equal(count_rows(store, "SELECT id FROM sandboxes WHERE state = 'running' AND failure IS NULL"), 1);
    assert_lists(store_sandboxes_of_worker(store, "live", &records, &err), "c");
}

TEST(a_worker_hears_only_the_notices_since_it_joined)
{
    AUTO(database_close) Database *store = open_store();
    NoticeRecord notice = {.kind = "news"};
    AUTO_RECORDS Records unheard = {0};
    Error err;

    assert_succeeds(store_add_notice(store, &notice, &err));
    put_worker(store, "w", "", 1, LIVE);
    assert_succeeds(store_add_notice(store, &notice, &err));
    assert_succeeds(store_list_unheard_notices(store, "w", &unheard, &err));
    assert_true(unheard.count == 1 && notice.sequence == 2);
    assert_counts(store_count_deaf_workers(store, "v", 2, &number, &err), 1);
    assert_gives(store_note_heard(store, "w", 2, &err), 1);
    assert_counts(store_count_deaf_workers(store, "v", 2, &number, &err), 0);
}

TEST(a_request_finds_the_worker_that_it_is_for)
{
    AUTO(database_close) Database *store = open_store();
    Id id;
    Error err;

    put_worker(store, "w", "", 1, LIVE);
    put_sandbox(.id = {"a"}, .worker = {"w"});
    put(SESSIONS, (SessionRecord){.id = {"s"}, .sandbox = {"a"}});
    put(OPERATIONS, (OperationRecord){.id = {"o"}, .sandbox = {"a"}});
    put(BUILDS, (BuildRecord){.id = {"b"}, .tenant = {OURS}, .template = "t", .worker = {"w"}, .started_at = 1});
    assert_gives(store_sandbox_of_session(store, "s", &id, &err), 1);
    assert_gives(store_sandbox_of_operation(store, "o", &id, &err), 1);
    assert_string_equal(id.text, "a");
    assert_gives(store_worker_of_build(store, "b", &id, &err), 1);
    assert_string_equal(id.text, "w");
    assert_lists(store_find_builder(store, "b", &records, &err), "w");
    assert_gives(store_fail_builds_of(store, "w", "why", &err), 1);
    assert_lists(store_unfinished_builds(store, OURS, &records, &err), "");
    assert_gives(store_release_sandbox(store, "a", &err), 1);
    assert_int_equal(count_rows(store, "SELECT id FROM sandboxes WHERE worker = '' AND generation = 1"), 1);
}

TEST(what_is_not_at_rest_keeps_its_runtime)
{
    AUTO(database_close) Database *store = open_store();
    Error err;

    put_sandbox(.id = {"a"}, .state = SANDBOX_RUNNING, .runtime = {"r1"}, .machine = {"m1"});
    put_sandbox(.id = {"b"}, .state = SANDBOX_STOPPED, .runtime = {"r2"}, .machine = {"m2"});
    put_snapshot(.id = {"s"}, .runtime = {"r3"});
    assert_appends(store_runtimes_in_use(store, &texts, &err), "r1 r3");
    assert_appends(store_sandboxes_not_at_rest(store, &texts, &err), "a (tenant default)");
    assert_appends(store_machines_at_rest(store, &texts, &err), "m2");
}

TEST(what_a_resource_owns_is_found_by_its_kind_and_name)
{
    AUTO(database_close) Database *store = open_store();
    AUTO_RECORD(managed_record) ManagedRecord record = {0};
    Error err;

    put(MANAGED, (ManagedRecord){.tenant = {OURS}, .kind = MANAGED_POOL, .name = "n", .owner = "o"});
    assert_gives(store_find_managed(store, OURS, MANAGED_TEMPLATE, "n", &record, &err), 0);
    assert_gives(store_find_managed(store, OURS, MANAGED_POOL, "n", &record, &err), 1);
    assert_lists(store_list_managed(store, NULL, &records, &err), OURS);
    assert_gives(store_delete_managed(store, &record, &err), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_records(a_tenant_is_counted_and_erased_with_all_that_it_has),
        with_records(sandboxes_page_by_the_bytes_of_their_ids),
        with_records(snapshots_are_found_by_sandbox_and_name),
        with_records(operations_are_found_by_key_sandbox_and_worker),
        with_records(a_session_moves_only_forward),
        with_records(builds_keep_their_logs_and_steps),
        with_records(a_tag_moves_and_its_release_stays),
        with_records(an_artifact_is_unused_once_no_record_or_key_keeps_it),
        with_records(a_secret_is_found_in_any_letter_case),
        with_records(an_egress_log_outlives_its_sandbox_until_it_expires),
        with_records(workers_are_ranked_by_what_they_hold),
        with_records(a_lost_workers_sandboxes_fail_until_it_returns),
        with_records(a_worker_hears_only_the_notices_since_it_joined),
        with_records(a_request_finds_the_worker_that_it_is_for),
        with_records(what_is_not_at_rest_keeps_its_runtime),
        with_records(what_a_resource_owns_is_found_by_its_kind_and_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
