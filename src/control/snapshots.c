#include "control/snapshots.h"

#include "control/fleet.h"
#include "control/internal.h"

enum {
    NAME_MAX_BYTES = 256,
};

static int request_snapshot(const Caller *caller, const char *sandbox, const char *name, bool is_for_boot,
                            const RequestKey *key, OperationRecord *operation, Error *err)
{
    if (name && (!*name || strlen(name) > NAME_MAX_BYTES || id_is_valid(name, SNAPSHOT_PREFIX)))
        return error_field(err, ERROR_INVALID, "name",
                           "name must have 1 to %d bytes, and not look like a snapshot's id", NAME_MAX_BYTES);
    return operation_request(caller, sandbox, ACTION_CHECKPOINT,
                             json_pack("{ss ss* sb}", "snapshot_id", id_generate(SNAPSHOT_PREFIX).text, "name", name,
                                       "for_boot", is_for_boot),
                             key, operation, err);
}

int snapshot_create(const Caller *caller, const char *sandbox, const char *name, const RequestKey *key,
                    OperationRecord *operation, Error *err)
{
    return request_snapshot(caller, sandbox, name, false, key, operation, err);
}

int snapshot_create_for_boot(const Caller *caller, const char *sandbox, const char *name, const RequestKey *key,
                             OperationRecord *operation, Error *err)
{
    return request_snapshot(caller, sandbox, name, true, key, operation, err);
}

int snapshot_get(const Caller *caller, const char *id, SnapshotRecord *record, Error *err)
{
    int found = store_find_snapshot(caller->control->store, caller->tenant.text, id, record, err);

    if (found < 0)
        return -1;
    return found && !record->is_rest ? 0
                                     : error_set(err, ERROR_NOT_FOUND, "snapshot %s not found (berth snapshot ls)", id);
}

int snapshot_resolve(const Caller *caller, const char *sandbox_id, const char *reference, SnapshotRecord *record,
                     Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, sandbox_id, err);

    if (!sandbox)
        return -1;
    if (id_is_valid(reference, SNAPSHOT_PREFIX))
        return snapshot_get(caller, reference, record, err);

    int found = store_find_snapshot_by_name(caller->control->store, sandbox_id, reference, record, err);

    if (found == 0)
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s has no snapshot named \"%.256s\" (berth snapshot ls)",
                         sandbox_id, reference);
    return MIN(found, 0);
}

int snapshot_search(const Caller *caller, const char *sandbox, const char *name, const Page *page, Records *records,
                    Error *err)
{
    return store_list_snapshots(caller->control->store, caller->tenant.text, sandbox, name, page, records, err);
}

int snapshot_find_named(const Caller *caller, const char *name, SnapshotRecord *record, Error *err)
{
    AUTO_RECORDS Records newest = {0};

    if (snapshot_search(caller, NULL, name, &(Page){.limit = 1}, &newest, err) < 0)
        return -1;
    if (newest.count > 0)
        record_copy(&SNAPSHOTS, newest.items, record);
    return newest.count > 0;
}

int snapshot_list(const Caller *caller, const char *sandbox, const Page *page, Records *records, Error *err)
{
    if (snapshot_search(caller, sandbox, NULL, page, records, err) < 0)
        return -1;
    if (!sandbox || records->count > 0 || id_is_set(&page->id))
        return 0;

    AUTO(sandbox_unref) Sandbox *found = registry_find(caller, sandbox, err);

    return found ? 0 : -1;
}

int snapshot_delete(const Caller *caller, const char *id, Error *err)
{
    AUTO_RECORD(snapshot_record) SnapshotRecord record = {0};
    Control *control = caller->control;

    if (snapshot_get(caller, id, &record, err) < 0 ||
        store_delete_pool(control->store, caller->tenant.text, id, err) < 0 ||
        store_delete_snapshot(control->store, id, err) < 0)
        return -1;
    node_drop_snapshot(control->node, &record.id);
    collector_request(control, &caller->tenant);
    return fleet_announce(control, NOTICE_SNAPSHOT_DELETED, &caller->tenant, &record.id, err);
}

static bool has_operations(const Caller *caller, const char *id)
{
    Error ignored;
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, id, &ignored);

    if (!sandbox)
        return false;

    LOCK(&sandbox->lock);

    return !STAILQ_EMPTY(&sandbox->queue);
}

int sandbox_roll_back(const Caller *caller, const char *sandbox, const char *snapshot, bool from_disk,
                      const RequestKey *key, OperationRecord *operation, Error *err)
{
    AUTO_RECORD(snapshot_record) SnapshotRecord record = {0};
    int seen = operation_replay(caller->control, key, operation, err);

    if (seen != 0)
        return MIN(seen, 0);
    /* An operation ahead of this one may be about to take that snapshot. */
    if (!has_operations(caller, sandbox) && snapshot_resolve(caller, sandbox, snapshot, &record, err) < 0)
        return -1;
    return operation_request(caller, sandbox, ACTION_ROLLBACK,
                             json_pack("{ss sb}", "snapshot", snapshot, "from_disk", from_disk), key, operation, err);
}

int sandbox_fork(const Caller *caller, const char *sandbox, const ForkSpec *spec, const RequestKey *key,
                 OperationRecord *operation, Error *err)
{
    json_t *policy = NULL;
    int seen = operation_replay(caller->control, key, operation, err);

    if (seen != 0)
        return MIN(seen, 0);
    if (spec->count < 1 || spec->count > FORK_COUNT_MAX)
        return error_field(err, ERROR_INVALID, "count", "count must be from 1 to %d", FORK_COUNT_MAX);
    if (check_metadata(spec->metadata, err) < 0 ||
        egress_choose_policy(caller, spec->network_policy, NULL, &policy, err) < 0)
        return -1;
    return operation_request(caller, sandbox, ACTION_FORK,
                             json_pack("{sI sI sO* so*}", "count", (json_int_t)spec->count, "fork_term",
                                       (json_int_t)spec->term, "metadata", spec->metadata, "network_policy", policy),
                             key, operation, err);
}
