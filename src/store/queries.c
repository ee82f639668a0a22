#include "base/clock.h"
#include "base/layout.h"
#include "base/text.h"
#include "store/internal.h"
#include "store/schema.h"

static Database *bring_up(Database *opened, Error *err)
{
    AUTO(database_close) Database *store = opened;

    if (!store || schema_migrate(store, err) < 0 || store_add_tenant(store, DEFAULT_TENANT, err) < 0)
        return NULL;
    return TAKE(store);
}

Database *store_open(Error *err)
{
    return bring_up(sqlite_open(FILE_RECORDS, err), err);
}

Database *store_connect(const char *url, Error *err)
{
    return bring_up(postgres_open(url, err), err);
}

char *store_long_setting(Database *store, const char *name, const char *initial, Error *err)
{
    AUTO_STRINGS Strings values = {0};

    if (change(store, "INSERT INTO settings VALUES ($1, $2) ON CONFLICT DO NOTHING", VALUES(TEXT(name), TEXT(initial)),
               err) < 0 ||
        sql_run(store, "SELECT value FROM settings WHERE name = $1", VALUES(TEXT(name)), collect_text, &values, err) <
            0)
        return NULL;
    return text_duplicate(values.count > 0 ? values.items[0] : initial);
}

int store_setting(Database *store, const char *name, const char *initial, Id *value, Error *err)
{
    AUTO(free) char *text = store_long_setting(store, name, initial, err);

    if (text)
        *value = id_of(text);
    return text ? 0 : -1;
}

int store_find_tenant(Database *store, const char *id, TenantRecord *record, Error *err)
{
    return table_find(store, &TENANTS, "WHERE id = $1", VALUES(TEXT(id)), record, err);
}

int store_add_tenant(Database *store, const char *id, Error *err)
{
    return change(store, "INSERT INTO tenants (id, created_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
                  VALUES(TEXT(id), NUMBER(clock_wall())), err);
}

int store_list_tenants(Database *store, Records *records, Error *err)
{
    return table_list(store, &TENANTS, "ORDER BY id", NULL, records, err);
}

int store_tenant_usage(Database *store, const char *id, int64_t *sandboxes, int64_t *memory_mib, Error *err)
{
    int64_t numbers[2] = {0};
    int result =
        sql_run(store,
                "SELECT COUNT(*), COALESCE(SUM(CASE WHEN state IN ('suspended', 'stopped', 'failed', 'deleting')"
                " THEN 0 ELSE memory_mib END), 0) FROM (SELECT state, memory_mib FROM sandboxes WHERE tenant = $1"
                " UNION ALL SELECT state, memory_mib FROM builds WHERE tenant = $1 AND memory_mib > 0) AS machines",
                VALUES(TEXT(id)), read_two_numbers, numbers, err);

    *sandboxes = numbers[0];
    *memory_mib = numbers[1];
    return result;
}

int store_count_stored(Database *store, const char *id, int64_t bytes, bool is_increment, Error *err)
{
    return change(store, "UPDATE tenants SET stored_bytes = stored_bytes * $3 + $2 WHERE id = $1",
                  VALUES(TEXT(id), NUMBER(bytes), NUMBER(is_increment)), err);
}

/* Runs each, with the id, in one transaction. */
static int change_all(Database *store, const char *const *queries, const char *id, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);

    for (; transaction && *queries; queries++) {
        if (change(store, *queries, VALUES(TEXT(id)), err) < 0)
            return -1;
    }
    return transaction ? sql_commit(TAKE(transaction), err) : -1;
}

int store_begin_erasing(Database *store, const char *id, Error *err)
{
    static const char *const queries[] = {"UPDATE tenants SET is_erasing = 1 WHERE id = $1",
                                          "DELETE FROM api_keys WHERE tenant = $1",
                                          "DELETE FROM pools WHERE tenant = $1", NULL};

    return change_all(store, queries, id, err);
}

int store_delete_tenant(Database *store, const char *id, Error *err)
{
    static const char *const queries[] = {
        "DELETE FROM operations WHERE tenant = $1", "DELETE FROM releases WHERE tenant = $1",
        "DELETE FROM artifact_keys WHERE tenant = $1", "DELETE FROM tenants WHERE id = $1", NULL};

    return change_all(store, queries, id, err);
}

int store_find_key(Database *store, const char *hash, KeyRecord *record, Error *err)
{
    return table_find(store, &KEYS, "WHERE hash = $1", VALUES(TEXT(hash)), record, err);
}

int store_list_keys(Database *store, Records *records, Error *err)
{
    return table_list(store, &KEYS, "ORDER BY created_at DESC, id DESC", NULL, records, err);
}

int store_delete_key(Database *store, const char *id, Error *err)
{
    return change(store, "DELETE FROM api_keys WHERE id = $1", VALUES(TEXT(id)), err);
}

int store_find_sandbox(Database *store, const char *tenant, const char *id, SandboxRecord *record, Error *err)
{
    return table_find(store, &SANDBOXES, "WHERE id = $1 AND tenant = $2", VALUES(TEXT(id), TEXT(tenant)), record, err);
}

int store_list_sandboxes(Database *store, const char *tenant, const Page *page, Records *records, Error *err)
{
    return table_list(store, &SANDBOXES, "WHERE tenant = $1" AFTER_PAGE_START, VALUES(TEXT(tenant), PAGE_VALUES(page)),
                      records, err);
}

int store_list_sandboxes_from_oldest(Database *store, const char *tenant, const Page *page, Records *records,
                                     Error *err)
{
    return table_list(
        store, &SANDBOXES, "WHERE tenant = $1 AND (created_at, id) > ($2, $3) ORDER BY created_at, id LIMIT $4",
        VALUES(TEXT(tenant), NUMBER(page->created_at), TEXT(page->id.text), NUMBER(page->limit)), records, err);
}

int store_delete_sandbox(Database *store, const char *id, Error *err)
{
    if (change(store,
               "INSERT INTO ended_egress_logs SELECT id, tenant,"
               " (SELECT COUNT(*) FROM egress_entries WHERE sandbox = $1), $2 FROM sandboxes WHERE id = $1",
               VALUES(TEXT(id), NUMBER(clock_wall())), err) < 0)
        return -1;
    return change(store, "DELETE FROM sandboxes WHERE id = $1", VALUES(TEXT(id)), err);
}

int store_note_activity(Database *store, const char *id, int64_t accessed_at, int64_t commanded_at, Error *err)
{
    return change(store, "UPDATE sandboxes SET accessed_at = $2, commanded_at = $3 WHERE id = $1",
                  VALUES(TEXT(id), NUMBER(accessed_at), NUMBER(commanded_at)), err);
}

int store_find_snapshot(Database *store, const char *tenant, const char *id, SnapshotRecord *record, Error *err)
{
    return table_find(store, &SNAPSHOTS, "WHERE id = $1 AND tenant = $2", VALUES(TEXT(id), TEXT(tenant)), record, err);
}

int store_find_snapshot_by_name(Database *store, const char *sandbox, const char *name, SnapshotRecord *record,
                                Error *err)
{
    return table_find(store, &SNAPSHOTS, "WHERE sandbox = $1 AND name = $2 ORDER BY created_at DESC LIMIT 1",
                      VALUES(TEXT(sandbox), TEXT(name)), record, err);
}

int store_list_snapshots(Database *store, const char *tenant, const char *sandbox, const char *name, const Page *page,
                         Records *records, Error *err)
{
    return table_list(store, &SNAPSHOTS,
                      "WHERE tenant = $1 AND is_rest = 0 AND sandbox = COALESCE($5, sandbox)"
                      " AND COALESCE(name, '') = COALESCE($6, name, '')" AFTER_PAGE_START,
                      VALUES(TEXT(tenant), PAGE_VALUES(page), TEXT(sandbox), TEXT(name)), records, err);
}

int store_snapshot_ids(Database *store, const char *tenant, Strings *ids, Error *err)
{
    return sql_run(store, "SELECT id FROM snapshots WHERE tenant = COALESCE($1, tenant)", VALUES(TEXT(tenant)),
                   collect_text, ids, err);
}

int store_snapshot_manifests(Database *store, const char *tenant, Strings *manifests, Error *err)
{
    return sql_run(store, "SELECT DISTINCT manifest FROM snapshots WHERE tenant = COALESCE($1, tenant)",
                   VALUES(TEXT(tenant)), collect_text, manifests, err);
}

int store_delete_snapshot(Database *store, const char *id, Error *err)
{
    return change(store, "DELETE FROM snapshots WHERE id = $1", VALUES(TEXT(id)), err);
}

int store_find_pool(Database *store, const char *tenant, const char *template, PoolRecord *record, Error *err)
{
    return table_find(store, &POOLS, "WHERE tenant = $1 AND template = $2", VALUES(TEXT(tenant), TEXT(template)),
                      record, err);
}

int store_list_pools(Database *store, const char *tenant, Records *records, Error *err)
{
    return table_list(store, &POOLS, "WHERE tenant = COALESCE($1, tenant) ORDER BY tenant, template",
                      VALUES(TEXT(tenant)), records, err);
}

int store_delete_pool(Database *store, const char *tenant, const char *template, Error *err)
{
    return change(store, "DELETE FROM pools WHERE tenant = $1 AND template = $2", VALUES(TEXT(tenant), TEXT(template)),
                  err);
}

int store_find_operation(Database *store, const char *tenant, const char *id, OperationRecord *record, Error *err)
{
    return table_find(store, &OPERATIONS, "WHERE id = $1 AND tenant = $2", VALUES(TEXT(id), TEXT(tenant)), record, err);
}

int store_find_operation_by_key(Database *store, const char *key, OperationRecord *record, Error *err)
{
    return table_find(store, &OPERATIONS, "WHERE request_key = $1 AND request_key <> ''", VALUES(TEXT(key)), record,
                      err);
}

int store_list_ended_operations(Database *store, const char *tenant, const char *sandbox, int64_t since, size_t limit,
                                Records *records, Error *err)
{
    return table_list(store, &OPERATIONS,
                      "WHERE sandbox = $1 AND tenant = $2 AND completed_at >= $3 ORDER BY completed_at LIMIT $4",
                      VALUES(TEXT(sandbox), TEXT(tenant), NUMBER(MAX(since, 1)), NUMBER(limit)), records, err);
}

int store_unfinished_operations(Database *store, const char *worker, Records *records, Error *err)
{
    return table_list(store, &OPERATIONS,
                      "WHERE completed_at = 0 AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE sandboxes.id = sandbox"
                      " AND worker <> $1) ORDER BY position",
                      VALUES(TEXT(worker)), records, err);
}

int store_find_session(Database *store, const char *id, SessionRecord *record, Error *err)
{
    return table_find(store, &SESSIONS, "WHERE id = $1", VALUES(TEXT(id)), record, err);
}

int store_find_session_by_key(Database *store, const char *key, SessionRecord *record, Error *err)
{
    return table_find(store, &SESSIONS, "WHERE request_key = $1 AND request_key <> ''", VALUES(TEXT(key)), record, err);
}

int store_list_sessions(Database *store, const char *sandbox, const char *kind, const Page *page, Records *records,
                        Error *err)
{
    return table_list(store, &SESSIONS, "WHERE sandbox = $1 AND kind = COALESCE($5, kind)" AFTER_PAGE_START,
                      VALUES(TEXT(sandbox), PAGE_VALUES(page), TEXT(kind)), records, err);
}

int store_advance_session(Database *store, const char *id, SessionState state, Error *err)
{
    return change(
        store,
        "UPDATE sessions SET state = CASE WHEN state = 'closed' AND $2 = 'open' THEN state ELSE $2 END,"
        " attach_count = attach_count + $3, spec = CASE WHEN kind IN ('file_watch', 'port') THEN spec END,"
        " updated_at = $4 WHERE id = $1 AND state <> 'revoked'",
        VALUES(TEXT(id), TEXT(SESSION_STATE_NAMES[state]), NUMBER(state == SESSION_OPEN), NUMBER(clock_wall())), err);
}

int store_count_pending_sessions(Database *store, const char *sandbox, int64_t *count, Error *err)
{
    return sql_run(store, "SELECT COUNT(*) FROM sessions WHERE sandbox = $1 AND state = 'pending'",
                   VALUES(TEXT(sandbox)), read_number, count, err);
}

int store_prune(Database *store, int64_t before, Error *err)
{
    if (change(store, "DELETE FROM operations WHERE completed_at BETWEEN 1 AND $1", VALUES(NUMBER(before)), err) < 0 ||
        change(store, "DELETE FROM secret_writes WHERE created_at < $1", VALUES(NUMBER(before)), err) < 0)
        return -1;
    return change(store, "DELETE FROM sessions WHERE state <> 'open' AND updated_at < $1", VALUES(NUMBER(before)), err);
}
