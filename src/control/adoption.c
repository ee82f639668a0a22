/*
 * A sandbox with no machine is all in the records and the bucket, so any worker may take it once it has no live owner.
 * One whose machine is on a lost worker is stranded: it reads as failed, but stays that worker's, which may yet return
 * with it unharmed. Only a user who starts, stops or deletes it gives up on that, or else a long wait.
 */
#include "base/text.h"
#include "control/membership.h"

enum {
    STRAYS_AT_ONCE = 16,
    PATIENCE = 60 * 60 * 1000,
};

static bool is_own(const Control *control, const SandboxRecord *record)
{
    return text_equal(record->worker.text, control->worker_id.text);
}

/* A user's snapshot may be newer than the last suspend's, and a start is from the newest. */
static int give_up_machine(Database *store, SandboxRecord *record, Error *err)
{
    AUTO_RECORD(snapshot_record) SnapshotRecord last = {0};

    record->machine = (Id){0};
    record->state = record->settled = SANDBOX_FAILED;
    if (store_find_last_snapshot(store, record->id.text, &last, err) < 0)
        return -1;
    if (last.is_rest || !id_is_set(&record->rest))
        return 0;
    if (store_delete_snapshot(store, record->rest.text, err) < 0)
        return -1;
    record->rest = (Id){0};
    return 0;
}

/* Gives 1 if nobody else can act on the sandbox, and the transaction keeps it so. */
static int hold_unowned(Control *control, const SandboxRecord *record, Error *err)
{
    int is_free = id_is_set(&record->worker) && !is_own(control, record)
                      ? store_hold_lapsed_worker(control->store, record->worker.text, err)
                      : 1;

    return is_free > 0 ? store_hold_sandbox(control->store, record, err) : is_free;
}

/* `record` says what was found. It is read again once it can no longer change. */
static int write_claim(Control *control, SandboxRecord *record, Records *operations, Error *err)
{
    Database *store = control->store;
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, record->tenant.text, err);
    int is_held = transaction ? hold_unowned(control, record, err) : -1;
    Id id = record->id, machine = record->machine;

    if (is_held <= 0)
        return is_held < 0 ? -1 : sandbox_elsewhere(id.text, err);
    sandbox_record_free(record);
    if (store_locate_sandbox(store, id.text, record, err) < 0)
        return -1;
    if (!text_equal(machine.text, record->machine.text))
        return sandbox_elsewhere(id.text, err);
    if (id_is_set(&machine) && give_up_machine(store, record, err) < 0)
        return -1;
    record->worker = control->worker_id;
    record->generation++;
    if (table_put(store, &SANDBOXES, record, err) < 0 ||
        store_unfinished_operations_of(store, id.text, operations, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static Sandbox *register_claimed(Control *control, SandboxRecord *record, Error *err)
{
    LOCK(&control->fleet->adoption);
    AUTO_RECORDS Records operations = {0};
    Sandbox *sandbox = registry_find_here(control, record->id.text);

    if (sandbox)
        return sandbox;
    if (control->fleet->is_leaving && !is_own(control, record)) {
        sandbox_elsewhere(record->id.text, err);
        return NULL;
    }
    if (write_claim(control, record, &operations, err) < 0) {
        fleet_note_failure(control, err);
        return NULL;
    }
    sandbox = sandbox_new(control, record);
    for (size_t i = 0; i < operations.count; i++)
        worker_enqueue_locked(sandbox, (OperationRecord *)operations.items + i);
    registry_add(sandbox);
    log_info("sandbox %s: taken over", sandbox->id.text);
    return sandbox;
}

static Sandbox *claim(Control *control, SandboxRecord *record, Error *err)
{
    Sandbox *sandbox = register_claimed(control, record, err);

    if (sandbox)
        worker_wake(sandbox);
    return sandbox;
}

static int has_live_owner(Control *control, const SandboxRecord *record, Error *err)
{
    AUTO_RECORDS Records owner = {0};

    if (!id_is_set(&record->worker) || is_own(control, record))
        return 0;
    return store_find_live_worker(control->store, record->worker.text, &owner, err) < 0 ? -1 : owner.count > 0;
}

/* It is in no registry, and serves only to tell why nothing can be done with it. */
static Sandbox *view_stranded(Control *control, SandboxRecord *record, Error *err)
{
    if (record->state != SANDBOX_FAILED) {
        error_set(err, ERROR_UNAVAILABLE, "the worker of sandbox %s does not answer", record->id.text);
        return NULL;
    }
    record->settled = SANDBOX_FAILED;

    Sandbox *sandbox = sandbox_new(control, record);

    sandbox->custody = CUSTODY_STRANDED;
    return sandbox;
}

Sandbox *adoption_find(Control *control, const Id *tenant, const char *id, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    int found = control->fleet ? store_locate_sandbox(control->store, id, &record, err) : 0;

    if (found == 0 || (found > 0 && tenant && !text_equal(record.tenant.text, tenant->text)))
        found = sandbox_not_found(id, err);

    int is_owned = found < 0 ? -1 : has_live_owner(control, &record, err);

    if (is_owned > 0)
        sandbox_elsewhere(id, err);
    if (is_owned != 0)
        return NULL;
    if (id_is_set(&record.machine) && !is_own(control, &record))
        return view_stranded(control, &record, err);
    return claim(control, &record, err);
}

bool action_seizes(Action action)
{
    return action == ACTION_START || action == ACTION_ROLLBACK || action == ACTION_STOP || action == ACTION_KILL ||
           action == ACTION_DELETE;
}

/* A start that is bound to fail must not cost the machine, which may be all that there is of the sandbox. */
Sandbox *adoption_seize(const Sandbox *stranded, Action action, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    AUTO_RECORD(snapshot_record) SnapshotRecord last = {0};

    if (action == ACTION_START && snapshot_find_last(stranded->control, &stranded->id, &last, err) < 0)
        return NULL;
    record_copy(&SANDBOXES, &stranded->record, &record);
    return claim(stranded->control, &record, err);
}

/* Another worker may be quicker, which is as good. */
static int take(Control *control, SandboxRecord *record, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = claim(control, record, err);

    return sandbox || err->kind == ERROR_ELSEWHERE ? 0 : -1;
}

int adoption_take_strays(Control *control, Error *err)
{
    AUTO_RECORDS Records strays = {0};
    int64_t room = MIN(room_left(control), STRAYS_AT_ONCE);
    /* The time for which this worker was itself out of touch may have been the database's fault, and does not count. */
    bool has_waited = clock_monotonic() - control->fleet->held_since >= PATIENCE;

    if (room > 0 &&
        store_list_strays(control->store, has_waited ? PATIENCE : clock_wall(), (size_t)room, &strays, err) < 0)
        return -1;
    for (size_t i = 0; i < strays.count; i++) {
        SandboxRecord *record = (SandboxRecord *)strays.items + i;
        bool is_unreported = id_is_set(&record->machine) && record->state != SANDBOX_FAILED;

        if (!is_unreported && !is_better_elsewhere(control, record) && take(control, record, err) < 0)
            return -1;
    }
    return 0;
}

static int report_loss(Control *control, const char *worker, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(control->store, err);
    int has_lapsed = transaction ? store_hold_lapsed_worker(control->store, worker, err) : -1;

    if (has_lapsed <= 0)
        return has_lapsed;
    if (store_report_lost(control->store, worker, "its worker was lost; it can start from its last snapshot", err) <
            0 ||
        store_fail_builds_of(control->store, worker, "the build's worker was lost: build again", err) < 0)
        return -1;
    log_warning("worker %s is lost", worker);
    return sql_commit(TAKE(transaction), err);
}

int adoption_report_losses(Control *control, Error *err)
{
    AUTO_STRINGS Strings lost = {0};

    if (store_list_unreported_workers(control->store, &lost, err) < 0)
        return -1;
    for (size_t i = 0; i < lost.count; i++) {
        if (report_loss(control, lost.items[i], err) < 0)
            return -1;
    }
    return 0;
}

typedef struct {
    json_t *generations; /* by the id of each sandbox that the records give to this worker */
    int result;
    Error *err;
} Review;

static int check_custody(Sandbox *sandbox, const json_t *generations, Error *err)
{
    LOCK(&sandbox->lock);
    const json_t *listed = json_object_get(generations, sandbox->id.text);

    /* It may be newer than the list. */
    return listed && json_integer_value(listed) == sandbox->record.generation ? 0 : handover_fence_locked(sandbox, err);
}

static void evict_if_taken(Sandbox *sandbox, void *context)
{
    Review *review = context;

    if (review->result < 0 || check_custody(sandbox, review->generations, review->err) == 0)
        return;
    if (review->err->kind == ERROR_ELSEWHERE)
        handover_evict(sandbox);
    else
        review->result = -1;
}

static int recover_operation(Control *control, const OperationRecord *listed, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(control, listed->sandbox.text);
    AUTO_RECORD(operation_record) OperationRecord operation = {0};

    if (!sandbox)
        return 0;

    LOCK(&sandbox->lock);

    for (const Queued *queued = STAILQ_FIRST(&sandbox->queue); queued; queued = STAILQ_NEXT(queued, link)) {
        if (text_equal(queued->operation.id.text, listed->id.text))
            return 0;
    }

    int found = store_find_operation(control->store, listed->tenant.text, listed->id.text, &operation, err);

    if (found > 0 && operation.state == OPERATION_QUEUED && sandbox->custody == CUSTODY_HELD)
        worker_enqueue_locked(sandbox, &operation);
    return MIN(found, 0);
}

static int recover_operations(Control *control, Error *err)
{
    AUTO_RECORDS Records queued = {0};

    if (store_queued_operations(control->store, control->worker_id.text, &queued, err) < 0)
        return -1;
    for (size_t i = 0; i < queued.count; i++) {
        if (recover_operation(control, (OperationRecord *)queued.items + i, err) < 0)
            return -1;
    }
    return 0;
}

int adoption_reconcile(Control *control, Error *err)
{
    AUTO_RECORDS Records own = {0};
    AUTO(json_decref) json_t *generations = json_object();
    Review review = {generations, 0, err};

    if (store_sandboxes_of_worker(control->store, control->worker_id.text, &own, err) < 0)
        return -1;
    for (size_t i = 0; i < own.count; i++) {
        const SandboxRecord *record = (SandboxRecord *)own.items + i;

        json_set(generations, record->id.text, json_integer(record->generation));
    }
    registry_each(control, evict_if_taken, &review);
    for (size_t i = 0; i < own.count && review.result == 0; i++)
        review.result = take(control, (SandboxRecord *)own.items + i, err);
    return review.result < 0 ? -1 : recover_operations(control, err);
}
