#include "store/records.h"

#include "base/clock.h"
#include "base/layout.h"
#include "store/schema.h"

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

const char *const SANDBOX_STATE_NAMES[SANDBOX_STATES + 1] = {
    [SANDBOX_CREATING] = "creating", [SANDBOX_RUNNING] = "running", [SANDBOX_FAILED] = "failed",
    [SANDBOX_DELETING] = "deleting", [SANDBOX_DELETED] = "deleted",
};

const char *const ACTION_NAMES[ACTIONS + 1] = {
    [ACTION_CREATE] = "create",
    [ACTION_DELETE] = "delete",
};

const char *const OPERATION_STATE_NAMES[OPERATION_STATES + 1] = {
    [OPERATION_QUEUED] = "queued",
    [OPERATION_RUNNING] = "running",
    [OPERATION_SUCCEEDED] = "succeeded",
    [OPERATION_FAILED] = "failed",
};

const char *const SESSION_KIND_NAMES[SESSION_KINDS + 1] = {
    [SESSION_PROCESS] = "process",
    [SESSION_TERMINAL] = "terminal",
    [SESSION_FILE_WATCH] = "file_watch",
};

const char *const SESSION_STATE_NAMES[SESSION_STATES + 1] = {
    [SESSION_PENDING] = "pending",
    [SESSION_OPEN] = "open",
    [SESSION_CLOSED] = "closed",
    [SESSION_REVOKED] = "revoked",
};

static const Column TENANT_COLUMNS[] = {
    COLUMN(TenantRecord, id, ID),
    COLUMN(TenantRecord, created_at, NUMBER),
};

static const Column KEY_COLUMNS[] = {
    COLUMN(KeyRecord, id, ID),   COLUMN(KeyRecord, tenant, ID),         COLUMN(KeyRecord, name, TEXT),
    COLUMN(KeyRecord, hash, ID), COLUMN(KeyRecord, created_at, NUMBER),
};

static const Column TEMPLATE_COLUMNS[] = {
    COLUMN(TemplateRecord, tenant, ID),         COLUMN(TemplateRecord, name, TEXT),
    COLUMN(TemplateRecord, tag, TEXT),          COLUMN(TemplateRecord, description, TEXT),
    COLUMN(TemplateRecord, image, ID),          COLUMN(TemplateRecord, image_size, NUMBER),
    COLUMN(TemplateRecord, config, JSON),       COLUMN(TemplateRecord, created_at, NUMBER),
    COLUMN(TemplateRecord, updated_at, NUMBER),
};

static const Column SANDBOX_COLUMNS[] = {
    COLUMN(SandboxRecord, id, ID),
    COLUMN(SandboxRecord, tenant, ID),
    COLUMN(SandboxRecord, name, TEXT),
    ENUM_COLUMN(SandboxRecord, state, SANDBOX_STATE_NAMES),
    ENUM_COLUMN(SandboxRecord, settled, SANDBOX_STATE_NAMES),
    COLUMN(SandboxRecord, template, TEXT),
    COLUMN(SandboxRecord, image, ID),
    COLUMN(SandboxRecord, runtime, ID),
    COLUMN(SandboxRecord, vcpus, NUMBER),
    COLUMN(SandboxRecord, memory_mib, NUMBER),
    COLUMN(SandboxRecord, disk_mib, NUMBER),
    COLUMN(SandboxRecord, config, JSON),
    COLUMN(SandboxRecord, metadata, JSON),
    COLUMN(SandboxRecord, machine, ID),
    COLUMN(SandboxRecord, failure, TEXT),
    COLUMN(SandboxRecord, workload_failed, NUMBER),
    COLUMN(SandboxRecord, created_at, NUMBER),
    COLUMN(SandboxRecord, updated_at, NUMBER),
};

static const Column OPERATION_COLUMNS[] = {
    COLUMN(OperationRecord, id, ID),
    COLUMN(OperationRecord, tenant, ID),
    COLUMN(OperationRecord, sandbox, ID),
    COLUMN(OperationRecord, position, NUMBER),
    ENUM_COLUMN(OperationRecord, action, ACTION_NAMES),
    COLUMN(OperationRecord, arguments, JSON),
    ENUM_COLUMN(OperationRecord, state, OPERATION_STATE_NAMES),
    COLUMN(OperationRecord, result, JSON),
    ENUM_COLUMN(OperationRecord, error_kind, ERROR_KIND_NAMES),
    COLUMN(OperationRecord, error, TEXT),
    REQUEST_COLUMNS(OperationRecord),
    COLUMN(OperationRecord, created_at, NUMBER),
    COLUMN(OperationRecord, started_at, NUMBER),
    COLUMN(OperationRecord, completed_at, NUMBER),
};

static const Column SESSION_COLUMNS[] = {
    COLUMN(SessionRecord, id, ID),
    COLUMN(SessionRecord, tenant, ID),
    COLUMN(SessionRecord, sandbox, ID),
    ENUM_COLUMN(SessionRecord, kind, SESSION_KIND_NAMES),
    ENUM_COLUMN(SessionRecord, state, SESSION_STATE_NAMES),
    COLUMN(SessionRecord, process, ID),
    COLUMN(SessionRecord, spec, JSON),
    COLUMN(SessionRecord, attach_count, NUMBER),
    REQUEST_COLUMNS(SessionRecord),
    COLUMN(SessionRecord, created_at, NUMBER),
    COLUMN(SessionRecord, updated_at, NUMBER),
};

const Table TENANTS = TABLE("tenants", TenantRecord, TENANT_COLUMNS, 1);
const Table KEYS = TABLE("api_keys", KeyRecord, KEY_COLUMNS, 1);
const Table TEMPLATES = TABLE("templates", TemplateRecord, TEMPLATE_COLUMNS, 3);
const Table SANDBOXES = TABLE("sandboxes", SandboxRecord, SANDBOX_COLUMNS, 1);
const Table OPERATIONS = TABLE("operations", OperationRecord, OPERATION_COLUMNS, 1);
const Table SESSIONS = TABLE("sessions", SessionRecord, SESSION_COLUMNS, 1);

static int change(Database *store, const char *query, const SqlValue *values, Error *err)
{
    return sql_run(store, query, values, NULL, NULL, err);
}

static bool read_number(void *number, const SqlValue *row)
{
    *(int64_t *)number = row[0].number;
    return false;
}

static bool read_id(void *id, const SqlValue *row)
{
    *(Id *)id = id_of(row[0].text ? row[0].text : "");
    return false;
}

Database *store_open(Error *err)
{
    AUTO(database_close) Database *store = sqlite_open(FILE_RECORDS, err);

    if (!store || schema_migrate(store, err) < 0 ||
        change(store, "INSERT INTO tenants (id, created_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
               VALUES(TEXT(DEFAULT_TENANT), NUMBER(clock_wall())), err) < 0)
        return NULL;
    return TAKE(store);
}

int store_setting(Database *store, const char *name, const char *initial, Id *value, Error *err)
{
    if (change(store, "INSERT INTO settings VALUES ($1, $2) ON CONFLICT DO NOTHING", VALUES(TEXT(name), TEXT(initial)),
               err) < 0)
        return -1;
    return sql_run(store, "SELECT value FROM settings WHERE name = $1", VALUES(TEXT(name)), read_id, value, err);
}

int store_find_tenant(Database *store, const char *id, TenantRecord *record, Error *err)
{
    return table_find(store, &TENANTS, "WHERE id = $1", VALUES(TEXT(id)), record, err);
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

int store_list_templates(Database *store, const char *tenant, const char *name, Records *records, Error *err)
{
    return table_list(store, &TEMPLATES,
                      "WHERE tenant IN ($1, '') AND name = COALESCE($2, name) ORDER BY name, tag, tenant DESC",
                      VALUES(TEXT(tenant), TEXT(name)), records, err);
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

int store_all_sandboxes(Database *store, Records *records, Error *err)
{
    return table_list(store, &SANDBOXES, "", NULL, records, err);
}

int store_delete_sandbox(Database *store, const char *id, Error *err)
{
    return change(store, "DELETE FROM sandboxes WHERE id = $1", VALUES(TEXT(id)), err);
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

int store_unfinished_operations(Database *store, Records *records, Error *err)
{
    return table_list(store, &OPERATIONS, "WHERE completed_at = 0 ORDER BY position", NULL, records, err);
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
        " attach_count = attach_count + $3, spec = CASE WHEN kind = 'file_watch' THEN spec END, updated_at = $4"
        " WHERE id = $1 AND state <> 'revoked'",
        VALUES(TEXT(id), TEXT(SESSION_STATE_NAMES[state]), NUMBER(state == SESSION_OPEN), NUMBER(clock_wall())), err);
}

int store_count_pending_sessions(Database *store, const char *sandbox, int64_t *count, Error *err)
{
    return sql_run(store, "SELECT COUNT(*) FROM sessions WHERE sandbox = $1 AND state = 'pending'",
                   VALUES(TEXT(sandbox)), read_number, count, err);
}

int store_prune(Database *store, int64_t before, Error *err)
{
    if (change(store, "DELETE FROM operations WHERE completed_at BETWEEN 1 AND $1", VALUES(NUMBER(before)), err) < 0)
        return -1;
    return change(store, "DELETE FROM sessions WHERE state <> 'open' AND updated_at < $1", VALUES(NUMBER(before)), err);
}
