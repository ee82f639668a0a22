#include "store/builds.h"

#include "store/internal.h"

const char *const BUILD_KIND_NAMES[BUILD_KINDS + 1] = {
    [BUILD_DOCKERFILE] = "build",
    [BUILD_IMPORT] = "import",
};

const char *const BUILD_STATE_NAMES[BUILD_STATES + 1] = {
    [BUILD_WAITING] = "waiting",     [BUILD_QUEUED] = "queued", [BUILD_RUNNING] = "running",
    [BUILD_SUCCEEDED] = "succeeded", [BUILD_FAILED] = "failed", [BUILD_CANCELLED] = "cancelled",
};

const char *const BUILD_LEVEL_NAMES[BUILD_LEVELS + 1] = {
    [BUILD_INFO] = "info",
    [BUILD_WARNING] = "warning",
    [BUILD_OUTPUT] = "output",
    [BUILD_PROGRESS] = "progress",
};

static const Column BUILD_COLUMNS[] = {
    COLUMN(BuildRecord, id, ID),
    COLUMN(BuildRecord, tenant, ID),
    ENUM_COLUMN(BuildRecord, kind, BUILD_KIND_NAMES),
    COLUMN(BuildRecord, template, TEXT),
    COLUMN(BuildRecord, arguments, JSON),
    ENUM_COLUMN(BuildRecord, state, BUILD_STATE_NAMES),
    COLUMN(BuildRecord, memory_mib, NUMBER),
    COLUMN(BuildRecord, release, ID),
    COLUMN(BuildRecord, step, NUMBER),
    ENUM_COLUMN(BuildRecord, error_kind, ERROR_KIND_NAMES),
    COLUMN(BuildRecord, error, TEXT),
    REQUEST_COLUMNS(BuildRecord),
    COLUMN(BuildRecord, worker, ID),
    COLUMN(BuildRecord, created_at, NUMBER),
    COLUMN(BuildRecord, started_at, NUMBER),
    COLUMN(BuildRecord, completed_at, NUMBER),
};

const Table BUILDS = TABLE("builds", BuildRecord, BUILD_COLUMNS, 1);

static const Column ENTRY_COLUMNS[] = {
    COLUMN(BuildEntry, build, ID),
    COLUMN(BuildEntry, sequence, NUMBER),
    COLUMN(BuildEntry, time, NUMBER),
    COLUMN(BuildEntry, step, NUMBER),
    ENUM_COLUMN(BuildEntry, level, BUILD_LEVEL_NAMES),
    COLUMN(BuildEntry, message, TEXT),
    COLUMN(BuildEntry, done, NUMBER),
    COLUMN(BuildEntry, total, NUMBER),
};

const Table BUILD_ENTRIES = TABLE("build_entries", BuildEntry, ENTRY_COLUMNS, 2);

static const Column STEP_COLUMNS[] = {
    COLUMN(CachedStep, tenant, ID),   COLUMN(CachedStep, key, ID),         COLUMN(CachedStep, result, ID),
    COLUMN(CachedStep, size, NUMBER), COLUMN(CachedStep, used_at, NUMBER),
};

const Table CACHED_STEPS = TABLE("cached_steps", CachedStep, STEP_COLUMNS, 2);

int store_find_build(Database *store, const char *tenant, const char *id, BuildRecord *record, Error *err)
{
    return table_find(store, &BUILDS, "WHERE tenant = $1 AND id = $2", VALUES(TEXT(tenant), TEXT(id)), record, err);
}

int store_find_build_by_key(Database *store, const char *key, BuildRecord *record, Error *err)
{
    return table_find(store, &BUILDS, "WHERE request_key = $1 AND request_key <> ''", VALUES(TEXT(key)), record, err);
}

int store_find_build_of(Database *store, const char *tenant, const char *release, BuildRecord *record, Error *err)
{
    return table_find(store, &BUILDS, "WHERE tenant = $1 AND release = $2 ORDER BY created_at DESC",
                      VALUES(TEXT(tenant), TEXT(release)), record, err);
}

int store_list_builds(Database *store, const char *tenant, const Page *page, Records *records, Error *err)
{
    return table_list(store, &BUILDS, "WHERE tenant = $1" AFTER_PAGE_START, VALUES(TEXT(tenant), PAGE_VALUES(page)),
                      records, err);
}

int store_unfinished_builds(Database *store, const char *tenant, Records *records, Error *err)
{
    return table_list(store, &BUILDS, "WHERE tenant = COALESCE($1, tenant) AND completed_at = 0", VALUES(TEXT(tenant)),
                      records, err);
}

int store_prune_builds(Database *store, int64_t ended_before, int64_t waiting_before, int64_t most, Error *err)
{
    return sql_run(
        store,
        "DELETE FROM builds WHERE completed_at BETWEEN 1 AND $1 OR (state = 'waiting' AND created_at < $2)"
        " OR id IN (SELECT id FROM (SELECT id, ROW_NUMBER() OVER (PARTITION BY tenant"
        " ORDER BY completed_at DESC) AS place FROM builds WHERE completed_at > 0) AS ended WHERE place > $3)",
        VALUES(NUMBER(ended_before), NUMBER(waiting_before), NUMBER(most)), NULL, NULL, err);
}

int store_list_build_entries(Database *store, const char *build, int64_t after, size_t limit, Records *records,
                             Error *err)
{
    return table_list(store, &BUILD_ENTRIES, "WHERE build = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
                      VALUES(TEXT(build), NUMBER(after), NUMBER(limit)), records, err);
}

int store_find_cached_step(Database *store, const char *tenant, const char *key, CachedStep *record, Error *err)
{
    return table_find(store, &CACHED_STEPS, "WHERE tenant = $1 AND key = $2", VALUES(TEXT(tenant), TEXT(key)), record,
                      err);
}

int store_list_cached_steps(Database *store, const char *tenant, Records *records, Error *err)
{
    return table_list(store, &CACHED_STEPS, "WHERE tenant = COALESCE($1, tenant) ORDER BY used_at DESC",
                      VALUES(TEXT(tenant)), records, err);
}

int store_delete_cached_step(Database *store, const CachedStep *record, Error *err)
{
    return sql_run(store, "DELETE FROM cached_steps WHERE tenant = $1 AND key = $2 AND result = $3",
                   VALUES(TEXT(record->tenant.text), TEXT(record->key.text), TEXT(record->result.text)), NULL, NULL,
                   err);
}
