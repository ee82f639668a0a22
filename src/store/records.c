/* The names and columns of the records. queries.c reads and changes them. */
#include "store/internal.h"

const char *const SANDBOX_STATE_NAMES[SANDBOX_STATES + 1] = {
    [SANDBOX_CREATING] = "creating",   [SANDBOX_RUNNING] = "running",     [SANDBOX_PAUSING] = "pausing",
    [SANDBOX_PAUSED] = "paused",       [SANDBOX_RESUMING] = "resuming",   [SANDBOX_SUSPENDING] = "suspending",
    [SANDBOX_SUSPENDED] = "suspended", [SANDBOX_RESTORING] = "restoring", [SANDBOX_STOPPING] = "stopping",
    [SANDBOX_STOPPED] = "stopped",     [SANDBOX_STARTING] = "starting",   [SANDBOX_FAILED] = "failed",
    [SANDBOX_DELETING] = "deleting",   [SANDBOX_DELETED] = "deleted",
};

const char *const ACTION_NAMES[ACTIONS + 1] = {
    [ACTION_CREATE] = "create",
    [ACTION_UPDATE] = "update",
    [ACTION_PAUSE] = "pause",
    [ACTION_SUSPEND] = "suspend",
    [ACTION_WAKE] = "wake",
    [ACTION_RESUME] = "resume",
    [ACTION_RESTORE] = "restore",
    [ACTION_STOP] = "stop",
    [ACTION_KILL] = "kill",
    [ACTION_START] = "start",
    [ACTION_CHECKPOINT] = "checkpoint",
    [ACTION_ROLLBACK] = "rollback",
    [ACTION_FORK] = "fork",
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
    [SESSION_PORT] = "port",
};

const char *const SESSION_STATE_NAMES[SESSION_STATES + 1] = {
    [SESSION_PENDING] = "pending",
    [SESSION_OPEN] = "open",
    [SESSION_CLOSED] = "closed",
    [SESSION_REVOKED] = "revoked",
};

static const Column TENANT_COLUMNS[] = {
    COLUMN(TenantRecord, id, ID),
    COLUMN(TenantRecord, is_erasing, NUMBER),
    COLUMN(TenantRecord, max_sandboxes, NUMBER),
    COLUMN(TenantRecord, max_memory_mib, NUMBER),
    COLUMN(TenantRecord, max_storage_mib, NUMBER),
    COLUMN(TenantRecord, stored_bytes, NUMBER),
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
    COLUMN(TemplateRecord, updated_at, NUMBER), COLUMN(TemplateRecord, digest, ID),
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
    COLUMN(SandboxRecord, ingress, JSON),
    COLUMN(SandboxRecord, parent, ID),
    COLUMN(SandboxRecord, origin, ID),
    COLUMN(SandboxRecord, machine, ID),
    COLUMN(SandboxRecord, rest, ID),
    COLUMN(SandboxRecord, epoch, NUMBER),
    COLUMN(SandboxRecord, lifecycle, JSON),
    COLUMN(SandboxRecord, network_policy, JSON),
    COLUMN(SandboxRecord, accessed_at, NUMBER),
    COLUMN(SandboxRecord, commanded_at, NUMBER),
    COLUMN(SandboxRecord, deletes_at, NUMBER),
    COLUMN(SandboxRecord, failure, TEXT),
    COLUMN(SandboxRecord, workload_failed, NUMBER),
    COLUMN(SandboxRecord, term, JSON),
    COLUMN(SandboxRecord, worker, ID),
    COLUMN(SandboxRecord, generation, NUMBER),
    COLUMN(SandboxRecord, created_at, NUMBER),
    COLUMN(SandboxRecord, updated_at, NUMBER),
};

static const Column SNAPSHOT_COLUMNS[] = {
    COLUMN(SnapshotRecord, id, ID),
    COLUMN(SnapshotRecord, tenant, ID),
    COLUMN(SnapshotRecord, sandbox, ID),
    COLUMN(SnapshotRecord, name, TEXT),
    COLUMN(SnapshotRecord, origin, ID),
    COLUMN(SnapshotRecord, is_rest, NUMBER),
    COLUMN(SnapshotRecord, manifest, ID),
    COLUMN(SnapshotRecord, size, NUMBER),
    COLUMN(SnapshotRecord, is_for_boot, NUMBER),
    COLUMN(SnapshotRecord, template, TEXT),
    COLUMN(SnapshotRecord, image, ID),
    COLUMN(SnapshotRecord, runtime, ID),
    COLUMN(SnapshotRecord, processor, TEXT),
    COLUMN(SnapshotRecord, vcpus, NUMBER),
    COLUMN(SnapshotRecord, memory_mib, NUMBER),
    COLUMN(SnapshotRecord, disk_mib, NUMBER),
    COLUMN(SnapshotRecord, config, JSON),
    COLUMN(SnapshotRecord, created_at, NUMBER),
};

static const Column POOL_COLUMNS[] = {
    COLUMN(PoolRecord, tenant, ID),         COLUMN(PoolRecord, template, TEXT),
    COLUMN(PoolRecord, replicas, NUMBER),   COLUMN(PoolRecord, vcpus, NUMBER),
    COLUMN(PoolRecord, memory_mib, NUMBER), COLUMN(PoolRecord, disk_mib, NUMBER),
    COLUMN(PoolRecord, created_at, NUMBER), COLUMN(PoolRecord, team, TEXT),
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
const Table SNAPSHOTS = TABLE("snapshots", SnapshotRecord, SNAPSHOT_COLUMNS, 1);
const Table POOLS = TABLE("pools", PoolRecord, POOL_COLUMNS, 2);
const Table OPERATIONS = TABLE("operations", OperationRecord, OPERATION_COLUMNS, 1);
const Table SESSIONS = TABLE("sessions", SessionRecord, SESSION_COLUMNS, 1);
