/* The records of releases, tags and artifacts. The conventions are those of records.h. */
#pragma once

#include "store/records.h"

/* The tenant's own and the system's: by name, tags before untagged releases, its own first. A null name lists all. */
int store_list_templates(Database *store, const char *tenant, const char *name, Records *records, Error *err);
/* Tags, and releases that have none. */
int store_count_templates(Database *store, const char *tenant, int64_t *count, Error *err);
/* Adds the release unless it is there, and moves the tag. For a transaction. */
int store_put_template(Database *store, const TemplateRecord *record, Error *err);
int store_delete_tag(Database *store, const TemplateRecord *record, Error *err);
/* With its tags. Gives the number of releases that went. */
int store_delete_release(Database *store, const TemplateRecord *record, Error *err);
/* The same, only if it has no tag. */
int store_delete_untagged(Database *store, const TemplateRecord *record, Error *err);

typedef struct {
    Id id, tenant;
    int64_t size;
    Id manifest; /* in a cluster */
} ArtifactRecord;

/* Gives 1, or 0 if the tenant had it already. */
int store_add_artifact(Database *store, const ArtifactRecord *record, Error *err);
/* The tenant's own, or the system's. */
int store_find_artifact(Database *store, const char *tenant, const char *id, ArtifactRecord *record, Error *err);
/* Those that the bucket has, the system's first. */
int store_list_artifact_copies(Database *store, const char *id, Records *records, Error *err);
/* Those that no record keeps at that time. A null id lists all. */
int store_unused_artifacts(Database *store, const char *id, int64_t now, Records *records, Error *err);
int store_count_artifact_owners(Database *store, const char *id, int64_t *count, Error *err);
int store_measure_artifacts(Database *store, const char *tenant, int64_t *bytes, Error *err);
/* With the keys that find it. */
int store_delete_artifact(Database *store, const ArtifactRecord *record, Error *err);

typedef struct {
    Id tenant, digest, artifact;
    json_t *note;
    int64_t kept_until;
} ArtifactKey;

DECLARE_RECORD(ArtifactKey, artifact_key, ARTIFACT_KEYS)
int store_find_artifact_key(Database *store, const char *tenant, const char *digest, ArtifactKey *record, Error *err);
/* A null digest deletes all of the tenant's. Gives the number that went. */
int store_delete_artifact_keys(Database *store, const char *tenant, const char *digest, Error *err);
