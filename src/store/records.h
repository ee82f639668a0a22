/*
 * What Berth remembers, and every query on it. Times are milliseconds since the epoch, and 0 means "not yet".
 *
 * A finder gives 1, or 0 if there is no such record, or -1. Records are written with table_put.
 */
#pragma once

#include "base/id.h"
#include "base/json.h"
#include "store/table.h"

#define DEFAULT_TENANT "default"
#define SYSTEM_TENANT ""

#define DECLARE_RECORD(Type, name, TABLE)        \
    extern const Table TABLE;                    \
    static inline void name##_free(Type *record) \
    {                                            \
        record_free(&(TABLE), record);           \
    }
#define AUTO_RECORD(name) __attribute__((cleanup(name##_free)))

/* Opens and migrates the records in the working directory. */
Database *store_open(Error *err);
/* The same for a cluster's, in PostgreSQL. */
Database *store_connect(const char *url, Error *err);

/* Gives the stored value of a setting, storing `initial` if there is none. */
int store_setting(Database *store, const char *name, const char *initial, Id *value, Error *err);
/* The same for a value of any length, which the caller frees. */
char *store_long_setting(Database *store, const char *name, const char *initial, Error *err);

/* Lists go from the newest. A page starts after the item with this time and id, or at the top if there is no id. */
typedef struct {
    int64_t created_at;
    Id id;
    size_t limit;
} Page;

/* Ties a record to the request that made it, so that a retry finds it. Both are digests, or empty. */
typedef struct {
    Id key, hash;
} RequestKey;

#define NO_LIMIT (-1)

typedef struct {
    Id id;
    int64_t is_erasing;
    int64_t max_sandboxes, max_memory_mib, max_storage_mib;
    int64_t stored_bytes;
    int64_t created_at;
} TenantRecord;

DECLARE_RECORD(TenantRecord, tenant_record, TENANTS)
/* Does nothing if it exists. */
int store_add_tenant(Database *store, const char *id, Error *err);
int store_find_tenant(Database *store, const char *id, TenantRecord *record, Error *err);
int store_list_tenants(Database *store, Records *records, Error *err);
/* Counts its sandboxes, and the memory of those that have or are getting a VM. */
int store_tenant_usage(Database *store, const char *id, int64_t *sandboxes, int64_t *memory_mib, Error *err);
int store_count_stored(Database *store, const char *id, int64_t bytes, bool is_increment, Error *err);
/* Takes its keys and pools, so that it can make nothing new. */
int store_begin_erasing(Database *store, const char *id, Error *err);
/* With all that is left of it. It must have no sandboxes. */
int store_delete_tenant(Database *store, const char *id, Error *err);

typedef struct {
    Id id, tenant;
    char *name;
    Id hash;
    int64_t created_at;
} KeyRecord;

DECLARE_RECORD(KeyRecord, key_record, KEYS)
int store_find_key(Database *store, const char *hash, KeyRecord *record, Error *err);
int store_list_keys(Database *store, Records *records, Error *err);
int store_delete_key(Database *store, const char *id, Error *err);

typedef struct {
    Id tenant;
    char *name, *description;
    char *tag; /* null for a release that has none */
    Id digest, image;
    int64_t image_size;
    json_t *config;
    int64_t created_at, updated_at; /* of the release, and of the tag */
} TemplateRecord;

/* A view of releases with their tags. Its queries are in templates.h. */
DECLARE_RECORD(TemplateRecord, template_record, TEMPLATES)

typedef enum {
    SANDBOX_CREATING,
    SANDBOX_RUNNING,
    SANDBOX_PAUSING,
    SANDBOX_PAUSED,
    SANDBOX_RESUMING,
    SANDBOX_SUSPENDING,
    SANDBOX_SUSPENDED,
    SANDBOX_RESTORING,
    SANDBOX_STOPPING,
    SANDBOX_STOPPED,
    SANDBOX_STARTING,
    SANDBOX_FAILED,
    SANDBOX_DELETING,
    SANDBOX_DELETED,
    SANDBOX_STATES,
} SandboxState;

extern const char *const SANDBOX_STATE_NAMES[SANDBOX_STATES + 1];

typedef struct {
    Id id, tenant;
    char *name;
    SandboxState state;
    SandboxState settled; /* the state that it was in before the operation that is under way */
    char *template;
    Id image, runtime;
    int64_t vcpus, memory_mib, disk_mib;
    json_t *config; /* the template's, with the sandbox's own env merged in */
    json_t *metadata;
    json_t *ingress; /* who may reach its ports (control/ports.h), or null */
    Id parent;       /* that it was forked from */
    Id origin;       /* the snapshot that it last started from, went back to or took */
    Id machine;      /* of a stopped or failed one, only the disk is left */
    Id rest;         /* the snapshot of its last suspend, which is kept so that the next stores only what changed */
    int64_t epoch;   /* counts the times that its processes were replaced, by a rollback or a start */
    json_t *lifecycle;
    json_t *network_policy; /* in its normal form, or null for the operator's default */
    int64_t accessed_at, commanded_at, deletes_at;
    char *failure;
    int64_t workload_failed;
    json_t *term;       /* as control/term.h reads it, or null */
    Id worker;          /* its owner in a cluster, if it has one */
    int64_t generation; /* counts the changes of owner */
    int64_t created_at, updated_at;
} SandboxRecord;

DECLARE_RECORD(SandboxRecord, sandbox_record, SANDBOXES)
int store_find_sandbox(Database *store, const char *tenant, const char *id, SandboxRecord *record, Error *err);
int store_list_sandboxes(Database *store, const char *tenant, const Page *page, Records *records, Error *err);
int store_list_sandboxes_from_oldest(Database *store, const char *tenant, const Page *page, Records *records,
                                     Error *err);
int store_note_activity(Database *store, const char *id, int64_t accessed_at, int64_t commanded_at, Error *err);
int store_delete_sandbox(Database *store, const char *id, Error *err);

typedef struct {
    Id id, tenant, sandbox;
    char *name;
    Id origin;       /* its sandbox's, until it was taken */
    int64_t is_rest; /* a suspended sandbox's own, which users do not see */
    Id manifest;
    int64_t size;
    int64_t is_for_boot; /* sandboxes boot from its disk, and its memory is not used */
    char *template;
    Id image, runtime;
    char *processor;
    int64_t vcpus, memory_mib, disk_mib;
    json_t *config;
    int64_t created_at;
} SnapshotRecord;

DECLARE_RECORD(SnapshotRecord, snapshot_record, SNAPSHOTS)
int store_find_snapshot(Database *store, const char *tenant, const char *id, SnapshotRecord *record, Error *err);
/* The newest of that name. */
int store_find_snapshot_by_name(Database *store, const char *sandbox, const char *name, SnapshotRecord *record,
                                Error *err);
/* Those that users made. A null sandbox or name lists all. */
int store_list_snapshots(Database *store, const char *tenant, const char *sandbox, const char *name, const Page *page,
                         Records *records, Error *err);
/* These append to a list, for every snapshot of the tenant, or of all if that is null. */
int store_snapshot_ids(Database *store, const char *tenant, Strings *ids, Error *err);
int store_snapshot_manifests(Database *store, const char *tenant, Strings *manifests, Error *err);
int store_delete_snapshot(Database *store, const char *id, Error *err);

typedef struct {
    Id tenant;
    char *template;
    int64_t replicas;
    int64_t vcpus, memory_mib, disk_mib; /* 0 for the default */
    int64_t created_at;
    char *team; /* the workers that fill it, or null for all */
} PoolRecord;

DECLARE_RECORD(PoolRecord, pool_record, POOLS)
int store_find_pool(Database *store, const char *tenant, const char *template, PoolRecord *record, Error *err);
/* A null tenant lists all. */
int store_list_pools(Database *store, const char *tenant, Records *records, Error *err);
int store_delete_pool(Database *store, const char *tenant, const char *template, Error *err);

typedef enum {
    ACTION_CREATE,
    ACTION_UPDATE,
    ACTION_PAUSE,
    ACTION_SUSPEND,
    ACTION_WAKE,
    ACTION_RESUME,
    ACTION_RESTORE,
    ACTION_STOP,
    ACTION_KILL,
    ACTION_START,
    ACTION_CHECKPOINT,
    ACTION_ROLLBACK,
    ACTION_FORK,
    ACTION_DELETE,
    ACTIONS,
} Action;

typedef enum {
    OPERATION_QUEUED,
    OPERATION_RUNNING,
    OPERATION_SUCCEEDED,
    OPERATION_FAILED,
    OPERATION_STATES,
} OperationState;

extern const char *const ACTION_NAMES[ACTIONS + 1];
extern const char *const OPERATION_STATE_NAMES[OPERATION_STATES + 1];

typedef struct {
    Id id, tenant, sandbox;
    int64_t position; /* orders the operations of one sandbox */
    Action action;
    json_t *arguments;
    OperationState state;
    json_t *result;
    ErrorKind error_kind;
    char *error;
    RequestKey request;
    int64_t created_at, started_at, completed_at;
} OperationRecord;

DECLARE_RECORD(OperationRecord, operation_record, OPERATIONS)
int store_find_operation(Database *store, const char *tenant, const char *id, OperationRecord *record, Error *err);
int store_find_operation_by_key(Database *store, const char *key, OperationRecord *record, Error *err);
/* Those of the worker's sandboxes, and of sandboxes that are no more. */
int store_unfinished_operations(Database *store, const char *worker, Records *records, Error *err);
/* Those of one sandbox that ended at that time or later, from the oldest. */
int store_list_ended_operations(Database *store, const char *tenant, const char *sandbox, int64_t since, size_t limit,
                                Records *records, Error *err);

typedef enum {
    SESSION_PROCESS,
    SESSION_TERMINAL,
    SESSION_FILE_WATCH,
    SESSION_PORT,
    SESSION_KINDS,
} SessionKind;

typedef enum {
    SESSION_PENDING, /* nobody has attached, so nothing runs yet */
    SESSION_OPEN,
    SESSION_CLOSED,
    SESSION_REVOKED,
    SESSION_STATES,
} SessionState;

extern const char *const SESSION_KIND_NAMES[SESSION_KINDS + 1];
extern const char *const SESSION_STATE_NAMES[SESSION_STATES + 1];

typedef struct {
    Id id, tenant, sandbox;
    SessionKind kind;
    SessionState state;
    Id process;
    json_t *spec; /* what to run or watch. A command's is dropped once it runs, since it may hold secrets */
    int64_t attach_count;
    RequestKey request;
    int64_t created_at, updated_at;
} SessionRecord;

DECLARE_RECORD(SessionRecord, session_record, SESSIONS)
int store_find_session(Database *store, const char *id, SessionRecord *record, Error *err);
int store_find_session_by_key(Database *store, const char *key, SessionRecord *record, Error *err);
/* A null kind lists all. */
int store_list_sessions(Database *store, const char *sandbox, const char *kind, const Page *page, Records *records,
                        Error *err);
/* Moves a session forward, never back. */
int store_advance_session(Database *store, const char *id, SessionState state, Error *err);
int store_count_pending_sessions(Database *store, const char *sandbox, int64_t *count, Error *err);

/* Forgets operations that ended, and sessions that ended or never began, before that time. */
int store_prune(Database *store, int64_t before, Error *err);
