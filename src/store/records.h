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

/* Gives the stored value of a setting, storing `initial` if there is none. */
int store_setting(Database *store, const char *name, const char *initial, Id *value, Error *err);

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

typedef struct {
    Id id;
    int64_t created_at;
} TenantRecord;

DECLARE_RECORD(TenantRecord, tenant_record, TENANTS)
int store_find_tenant(Database *store, const char *id, TenantRecord *record, Error *err);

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
    char *name, *tag, *description;
    Id image;
    int64_t image_size;
    json_t *config; /* user, env and warm_up */
    int64_t created_at, updated_at;
} TemplateRecord;

DECLARE_RECORD(TemplateRecord, template_record, TEMPLATES)
/* The tenant's own and the system's, by name and tag, its own first. A null name lists all. */
int store_list_templates(Database *store, const char *tenant, const char *name, Records *records, Error *err);

typedef enum {
    SANDBOX_CREATING,
    SANDBOX_RUNNING,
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
    Id machine;
    char *failure;
    int64_t workload_failed;
    int64_t created_at, updated_at;
} SandboxRecord;

DECLARE_RECORD(SandboxRecord, sandbox_record, SANDBOXES)
int store_find_sandbox(Database *store, const char *tenant, const char *id, SandboxRecord *record, Error *err);
int store_list_sandboxes(Database *store, const char *tenant, const Page *page, Records *records, Error *err);
int store_all_sandboxes(Database *store, Records *records, Error *err);
int store_delete_sandbox(Database *store, const char *id, Error *err);

typedef enum {
    ACTION_CREATE,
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
int store_unfinished_operations(Database *store, Records *records, Error *err);

typedef enum {
    SESSION_PROCESS,
    SESSION_TERMINAL,
    SESSION_FILE_WATCH,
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
