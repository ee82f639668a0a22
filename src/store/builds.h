/* The records of builds, their logs and their cached steps. The conventions are those of records.h. */
#pragma once

#include "store/records.h"

typedef enum {
    BUILD_DOCKERFILE,
    BUILD_IMPORT,
    BUILD_KINDS,
} BuildKind;

typedef enum {
    BUILD_WAITING, /* for its client to say what to build */
    BUILD_QUEUED,
    BUILD_RUNNING,
    BUILD_SUCCEEDED,
    BUILD_FAILED,
    BUILD_CANCELLED,
    BUILD_STATES,
} BuildState;

typedef enum {
    BUILD_INFO,
    BUILD_WARNING,
    BUILD_OUTPUT, /* of a command */
    BUILD_PROGRESS,
    BUILD_LEVELS,
} BuildLevel;

extern const char *const BUILD_KIND_NAMES[BUILD_KINDS + 1];
extern const char *const BUILD_STATE_NAMES[BUILD_STATES + 1];
extern const char *const BUILD_LEVEL_NAMES[BUILD_LEVELS + 1];

typedef struct {
    Id id, tenant;
    BuildKind kind;
    char *template;    /* NAME:TAG */
    json_t *arguments; /* what a front keeps while the build waits. Never a secret */
    BuildState state;
    int64_t memory_mib; /* of its VM, while it may have one */
    Id release;
    int64_t step; /* at which it ended */
    ErrorKind error_kind;
    char *error;
    RequestKey request;
    Id worker; /* that runs it, in a cluster */
    int64_t created_at, started_at, completed_at;
} BuildRecord;

DECLARE_RECORD(BuildRecord, build_record, BUILDS)
int store_find_build(Database *store, const char *tenant, const char *id, BuildRecord *record, Error *err);
int store_find_build_by_key(Database *store, const char *key, BuildRecord *record, Error *err);
/* The newest that made it. */
int store_find_build_of(Database *store, const char *tenant, const char *release, BuildRecord *record, Error *err);
int store_list_builds(Database *store, const char *tenant, const Page *page, Records *records, Error *err);
/* Those that wait or run, of all tenants if that is null. */
int store_unfinished_builds(Database *store, const char *tenant, Records *records, Error *err);
/* Forgets those that ended or began to wait before these times, and a tenant's oldest beyond `most` that have ended. */
int store_prune_builds(Database *store, int64_t ended_before, int64_t waiting_before, int64_t most, Error *err);

typedef struct {
    Id build;
    int64_t sequence, time, step;
    BuildLevel level;
    char *message;
    int64_t done, total; /* bytes of progress */
} BuildEntry;

DECLARE_RECORD(BuildEntry, build_entry, BUILD_ENTRIES)
int store_list_build_entries(Database *store, const char *build, int64_t after, size_t limit, Records *records,
                             Error *err);

/* What came of a step: a snapshot on the node. */
typedef struct {
    Id tenant, key;
    Id result;
    int64_t size, used_at;
} CachedStep;

DECLARE_RECORD(CachedStep, cached_step, CACHED_STEPS)
int store_find_cached_step(Database *store, const char *tenant, const char *key, CachedStep *record, Error *err);
/* From the last used, of all tenants if that is null. */
int store_list_cached_steps(Database *store, const char *tenant, Records *records, Error *err);
int store_delete_cached_step(Database *store, const CachedStep *record, Error *err);
