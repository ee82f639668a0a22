#include "store/templates.h"

#include "store/internal.h"

#define OF_RELEASE " WHERE tenant = $1 AND name = $2 AND digest = $3"
#define RELEASE_VALUES(record) TEXT((record)->tenant.text), TEXT((record)->name), TEXT((record)->digest.text)
/* Any tenant's record keeps an artifact of the system's. */
#define NOT_IN(table) \
    " AND NOT EXISTS (SELECT 1 FROM " table " u WHERE u.image = artifacts.id AND artifacts.tenant IN (u.tenant, ''))"

static const Column ARTIFACT_COLUMNS[] = {
    COLUMN(ArtifactRecord, id, ID),
    COLUMN(ArtifactRecord, tenant, ID),
    COLUMN(ArtifactRecord, size, NUMBER),
    COLUMN(ArtifactRecord, manifest, ID),
};

static const Column KEY_COLUMNS[] = {
    COLUMN(ArtifactKey, tenant, ID), COLUMN(ArtifactKey, digest, ID),         COLUMN(ArtifactKey, artifact, ID),
    COLUMN(ArtifactKey, note, JSON), COLUMN(ArtifactKey, kept_until, NUMBER),
};

static const Table ARTIFACTS = TABLE("artifacts", ArtifactRecord, ARTIFACT_COLUMNS, 2);
const Table ARTIFACT_KEYS = TABLE("artifact_keys", ArtifactKey, KEY_COLUMNS, 2);

int store_list_templates(Database *store, const char *tenant, const char *name, Records *records, Error *err)
{
    return table_list(store, &TEMPLATES,
                      "WHERE tenant IN ($1, '') AND name = COALESCE($2, name)"
                      " ORDER BY name, tag IS NULL, tag, tenant DESC, created_at DESC",
                      VALUES(TEXT(tenant), TEXT(name)), records, err);
}

int store_count_templates(Database *store, const char *tenant, int64_t *count, Error *err)
{
    return sql_run(store, "SELECT COUNT(*) FROM templates WHERE tenant = $1", VALUES(TEXT(tenant)), read_number, count,
                   err);
}

int store_put_template(Database *store, const TemplateRecord *record, Error *err)
{
    AUTO(free) char *config = json_canonical(record->config);

    if (change(store,
               "INSERT INTO releases VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (tenant, name, digest)"
               " DO UPDATE SET description = COALESCE($4, releases.description)",
               VALUES(RELEASE_VALUES(record), TEXT(record->description), TEXT(record->image.text),
                      NUMBER(record->image_size), TEXT(config), NUMBER(record->created_at)),
               err) < 0)
        return -1;
    return change(store,
                  "INSERT INTO tags VALUES ($1, $2, $4, $3, $5) ON CONFLICT (tenant, name, tag)"
                  " DO UPDATE SET digest = $3, updated_at = $5 WHERE tags.digest <> $3",
                  VALUES(RELEASE_VALUES(record), TEXT(record->tag), NUMBER(record->updated_at)), err);
}

int store_delete_tag(Database *store, const TemplateRecord *record, Error *err)
{
    return change(store, "DELETE FROM tags" OF_RELEASE " AND tag = $4",
                  VALUES(RELEASE_VALUES(record), TEXT(record->tag)), err);
}

int store_delete_release(Database *store, const TemplateRecord *record, Error *err)
{
    return change(store, "DELETE FROM releases" OF_RELEASE, VALUES(RELEASE_VALUES(record)), err);
}

int store_delete_untagged(Database *store, const TemplateRecord *record, Error *err)
{
    return change(store, "DELETE FROM releases" OF_RELEASE " AND NOT EXISTS (SELECT 1 FROM tags" OF_RELEASE ")",
                  VALUES(RELEASE_VALUES(record)), err);
}

int store_add_artifact(Database *store, const ArtifactRecord *record, Error *err)
{
    return change(
        store, "INSERT INTO artifacts VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        VALUES(TEXT(record->id.text), TEXT(record->tenant.text), NUMBER(record->size), TEXT(record->manifest.text)),
        err);
}

int store_find_artifact(Database *store, const char *tenant, const char *id, ArtifactRecord *record, Error *err)
{
    return table_find(store, &ARTIFACTS, "WHERE id = $1 AND tenant IN ($2, '') ORDER BY tenant DESC",
                      VALUES(TEXT(id), TEXT(tenant)), record, err);
}

int store_list_artifact_copies(Database *store, const char *id, Records *records, Error *err)
{
    return table_list(store, &ARTIFACTS, "WHERE id = $1 AND manifest <> '' ORDER BY tenant LIMIT 4", VALUES(TEXT(id)),
                      records, err);
}

int store_unused_artifacts(Database *store, const char *id, int64_t now, Records *records, Error *err)
{
    static const char condition[] =
        "WHERE id = COALESCE($1, id) AND NOT EXISTS (SELECT 1 FROM artifact_keys u WHERE u.artifact = artifacts.id"
        " AND artifacts.tenant IN (u.tenant, '') AND u.kept_until > $2)"
        " AND NOT EXISTS (SELECT 1 FROM artifact_holds WHERE artifact = artifacts.id)" NOT_IN("releases")
            NOT_IN("sandboxes") NOT_IN("snapshots");

    return table_list(store, &ARTIFACTS, condition, VALUES(TEXT(id), NUMBER(now)), records, err);
}

int store_count_artifact_owners(Database *store, const char *id, int64_t *count, Error *err)
{
    return sql_run(store, "SELECT COUNT(*) FROM artifacts WHERE id = $1", VALUES(TEXT(id)), read_number, count, err);
}

int store_measure_artifacts(Database *store, const char *tenant, int64_t *bytes, Error *err)
{
    return sql_run(store, "SELECT COALESCE(SUM(size), 0) FROM artifacts WHERE tenant = $1", VALUES(TEXT(tenant)),
                   read_number, bytes, err);
}

int store_delete_artifact(Database *store, const ArtifactRecord *record, Error *err)
{
    const SqlValue *values = VALUES(TEXT(record->id.text), TEXT(record->tenant.text));

    if (change(store, "DELETE FROM artifact_keys WHERE artifact = $1 AND tenant = $2", values, err) < 0)
        return -1;
    return change(store, "DELETE FROM artifacts WHERE id = $1 AND tenant = $2", values, err);
}

int store_find_artifact_key(Database *store, const char *tenant, const char *digest, ArtifactKey *record, Error *err)
{
    return table_find(store, &ARTIFACT_KEYS, "WHERE tenant = $1 AND digest = $2", VALUES(TEXT(tenant), TEXT(digest)),
                      record, err);
}

int store_delete_artifact_keys(Database *store, const char *tenant, const char *digest, Error *err)
{
    return change(store, "DELETE FROM artifact_keys WHERE tenant = $1 AND digest = COALESCE($2, digest)",
                  VALUES(TEXT(tenant), TEXT(digest)), err);
}
