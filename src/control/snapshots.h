/* Snapshots that users take. One belongs to its tenant, outlives its sandbox, and its id works wherever a template
 * does. */
#pragma once

#include "control/control.h"
#include "wire/protocol.h"

#define SNAPSHOT_PREFIX "snap_"

/* The snapshot's id is the operation's argument "snapshot_id". `name` may be null, and need not be unique. */
int snapshot_create(const Caller *caller, const char *sandbox, const char *name, const RequestKey *key,
                    OperationRecord *operation, Error *err);
/* The same, but sandboxes that start from it boot from its disk. */
int snapshot_create_for_boot(const Caller *caller, const char *sandbox, const char *name, const RequestKey *key,
                             OperationRecord *operation, Error *err);
int snapshot_get(const Caller *caller, const char *id, SnapshotRecord *record, Error *err);
/* Takes the id of any of the tenant's snapshots, or the name of one of this sandbox's: then the newest. */
int snapshot_resolve(const Caller *caller, const char *sandbox, const char *reference, SnapshotRecord *record,
                     Error *err);
/* A null sandbox lists all. */
int snapshot_list(const Caller *caller, const char *sandbox, const Page *page, Records *records, Error *err);
/* The sandbox and the name may be null, and need not exist. */
int snapshot_search(const Caller *caller, const char *sandbox, const char *name, const Page *page, Records *records,
                    Error *err);
/* The tenant's newest of that name. Gives 1, or 0 if there is none. */
int snapshot_find_named(const Caller *caller, const char *name, SnapshotRecord *record, Error *err);
int snapshot_delete(const Caller *caller, const char *id, Error *err);
Shape snapshot_shape(const SnapshotRecord *record);

/* `from_disk` boots from the snapshot's disk, without its memory. */
int sandbox_roll_back(const Caller *caller, const char *sandbox, const char *snapshot, bool from_disk,
                      const RequestKey *key, OperationRecord *operation, Error *err);

enum {
    FORK_COUNT_MAX = 100,
};

typedef struct {
    int64_t count;
    json_t *metadata, *network_policy; /* borrowed, or null to inherit */
    int64_t term;                      /* the length of each one's (term.h), or 0 for the parent's */
} ForkSpec;

/* The result's "results" has a "sandbox_id", or an "error_kind" and an "error", for each. */
int sandbox_fork(const Caller *caller, const char *sandbox, const ForkSpec *spec, const RequestKey *key,
                 OperationRecord *operation, Error *err);

/* The change is CHANGE_CREATED, CHANGE_MODIFIED or CHANGE_REMOVED. */
typedef void EachDifference(void *context, const char *path, Change change, int64_t mode);

/* Since a snapshot, or with none since the template; below `scope`, if there is one; sorted by path. */
int sandbox_diff(const Caller *caller, const char *sandbox, const char *snapshot, const char *scope,
                 EachDifference *each, void *context, Error *err);
