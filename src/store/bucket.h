/*
 * What the records say of a cluster's bucket: which deposits are open, what must be kept, and what is to be tidied. The
 * bucket has two shelves, each a shared vault (blob/vault.h).
 */
#pragma once

#include "store/records.h"

#define SHELF_SNAPSHOTS "snapshots"
#define SHELF_IMAGES "images" /* artifacts, and under the system's tenant also runtimes */

int store_open_deposit(Database *store, const char *shelf, const char *tenant, const Id *id, const Strings *bases,
                       Error *err);
/* Gives 1 if it is still open. In a transaction, it then stays so until that ends. */
int store_hold_deposit(Database *store, const Id *id, Error *err);
int store_close_deposit(Database *store, const Id *id, Error *err);
/* Gives 1 if the tenant has one that is younger than `age`. */
int store_has_deposit(Database *store, const char *shelf, const char *tenant, int64_t age, Error *err);

/* Gives 1 if a record names that manifest. */
int store_keeps_manifest(Database *store, const char *shelf, const char *tenant, const char *manifest, Error *err);
/* Appends those manifests, the open deposits and their bases, as they are at one instant. */
int store_list_roots(Database *store, const char *shelf, const char *tenant, Strings *roots, Error *err);

/* These append the few manifests that something new is most like. */
int store_snapshot_bases(Database *store, const SandboxRecord *sandbox, Strings *manifests, Error *err);
int store_image_bases(Database *store, const char *tenant, Strings *manifests, Error *err);
int store_runtime_bases(Database *store, Strings *manifests, Error *err);

typedef struct {
    Id id, manifest;
    int64_t used_at;
} RuntimeRecord;

DECLARE_RECORD(RuntimeRecord, runtime_record, RUNTIMES)
/* Gives 1 if the bucket has it, and then it stays for a while even if nothing uses it. */
int store_touch_runtime(Database *store, const Id *id, Error *err);
int store_add_runtime(Database *store, const Id *id, const Id *manifest, Error *err);
/* Those that a sandbox, a snapshot or a worker has. */
int store_list_used_runtimes(Database *store, Records *records, Error *err);

/* A hold keeps an artifact for as long as its worker is not long gone. */
int store_hold_artifact(Database *store, const char *worker, const Id *artifact, Error *err);
int store_release_artifact(Database *store, const char *worker, const char *artifact, Error *err);
int store_list_held_artifacts(Database *store, const char *worker, Strings *artifacts, Error *err);

/* Work that any one worker may do for all. Its kind is a shelf that is to be swept, or one of these. */
#define CHORE_ARTIFACTS "artifacts"
#define CHORE_PRUNING "leftovers"

typedef struct {
    Id kind, tenant;
    int64_t wishes; /* how often it was asked for since it was last done */
    int64_t rests_until;
} Chore;

int store_want_chore(Database *store, const char *kind, const char *tenant, Error *err);
int store_want_chore_for_all(Database *store, const char *kind, Error *err);
/* Gives 1 and one that is due, which others then leave alone for `duration`. */
int store_claim_chore(Database *store, int64_t duration, Chore *chore, Error *err);
/* It is not due for `rest`, and after that only if it is not done, or was asked for again. */
int store_end_chore(Database *store, const Chore *chore, bool is_done, int64_t rest, Error *err);

/* Gives up on deposits, and forgets runtimes that nothing uses, once they have that age. */
int store_prune_bucket(Database *store, int64_t age, Error *err);

int store_list_erasing_tenants(Database *store, Strings *ids, Error *err);
/* Gives 1 if it has a sandbox, or a build on a live worker. */
int store_tenant_is_busy(Database *store, const char *id, Error *err);
/* Deletes all records that keep anything of it in the bucket, if it is still being erased. */
int store_uproot_tenant(Database *store, const char *id, Error *err);
