/*
 * A sandbox moves by ordinary operations: a suspend, and a wake that is queued behind it. Between the two its worker
 * gives it up, with the queue, and whoever takes it runs the wake. So a crash at any point is one that worker.c already
 * gets over, and a suspend that fails leaves the sandbox running where it was.
 */
#include <sys/sysinfo.h>

#include "base/text.h"
#include "control/membership.h"

enum {
    MOVES_PER_PROCESSOR = 2,
    RELEASES_AT_ONCE = 64, /* of sandboxes that are at rest already */
    MOVE_RETRY = 2000,
    LEAVE_POLL = 100,
    CANDIDATES_MAX = 16,
    LINGER_MIN = 1000, /* for the answers that tell API pods to look elsewhere */
    LINGER_MAX = 30 * 1000,
};

bool operation_is_move(const OperationRecord *operation)
{
    return operation && json_is_true(json_object_get(operation->arguments, "move"));
}

int handover_fence_locked(Sandbox *sandbox, Error *err)
{
    if (!sandbox->control->fleet || sandbox->record.state == SANDBOX_DELETED)
        return 0;

    int is_held =
        sandbox->custody == CUSTODY_HELD ? store_hold_sandbox(sandbox->control->store, &sandbox->record, err) : 0;

    return is_held == 0 ? sandbox_elsewhere(sandbox->id.text, err) : MIN(is_held, 0);
}

static bool mark_gone(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    bool was_held = sandbox->custody == CUSTODY_HELD;

    sandbox->custody = CUSTODY_GONE;
    notifier_notify(&sandbox->changed);
    return was_held;
}

void handover_evict(Sandbox *sandbox)
{
    if (!mark_gone(sandbox))
        return;
    registry_remove(sandbox);
    for (size_t i = 0; i < GATED_MACHINES_MAX; i++) {
        AUTO(machine_unref) Machine *machine = sandbox_gated_machine(sandbox, i);

        if (machine)
            machine_halt(machine);
    }
    log_info("sandbox %s: no longer this worker's", sandbox->id.text);
    worker_wake(sandbox);
}

static int write_release(Sandbox *sandbox, Error *err)
{
    LOCK(&sandbox->lock);
    Database *store = sandbox->control->store;
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, sandbox->tenant.text, err);

    if (!transaction || handover_fence_locked(sandbox, err) < 0 ||
        store_note_activity(store, sandbox->id.text, sandbox->accessed_at, sandbox->commanded_at, err) < 0 ||
        store_release_sandbox(store, sandbox->id.text, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static int release(Sandbox *sandbox, Error *err)
{
    if (write_release(sandbox, err) < 0 && err->kind != ERROR_ELSEWHERE) {
        fleet_note_failure(sandbox->control, err);
        return -1;
    }
    handover_evict(sandbox);
    return 0;
}

/* A create stays, since a fork's child starts from a capture that only this worker has. */
static bool could_run_elsewhere(const Sandbox *sandbox, const OperationRecord *operation)
{
    Transition transition;

    return !sandbox->machine && operation->action != ACTION_CREATE &&
           transition_find(operation->action, sandbox->record.settled, &transition) && transition.to == SANDBOX_RUNNING;
}

static bool could_start(const WorkerRecord *worker, const SnapshotRecord *rest)
{
    AUTO(free) char *runtime = text_printf(" %s ", rest->runtime.text);

    return worker->room > 0 && (!id_is_set(&rest->id) ||
                                (strstr(worker->runtimes, runtime) && text_equal(worker->processor, rest->processor)));
}

bool is_better_elsewhere(Control *control, const SandboxRecord *record)
{
    AUTO_RECORD(snapshot_record) SnapshotRecord rest = {0};
    AUTO_RECORDS Records workers = {0};
    Error err;

    if (record->settled == SANDBOX_SUSPENDED &&
        store_find_snapshot(control->store, record->tenant.text, record->rest.text, &rest, &err) < 0)
        return false;
    if (room_is_free(control) &&
        (!id_is_set(&rest.id) || node_check_restorable(control->node, &rest.runtime, rest.processor, &err) == 0))
        return false;
    store_list_staying_workers(control->store, record->runtime.text, CANDIDATES_MAX, &workers, &err);
    for (size_t i = 0; i < workers.count; i++) {
        const WorkerRecord *worker = (WorkerRecord *)workers.items + i;

        if (!text_equal(worker->id.text, control->worker_id.text) && could_start(worker, &rest))
            return true;
    }
    return false;
}

bool handover_if_better_elsewhere(Sandbox *sandbox, const OperationRecord *operation)
{
    return sandbox->control->fleet && could_run_elsewhere(sandbox, operation) &&
           is_better_elsewhere(sandbox->control, &sandbox->record) && release(sandbox, &(Error){0}) == 0;
}

bool handover_is_due_locked(const Sandbox *sandbox)
{
    const Queued *next = STAILQ_FIRST(&sandbox->queue);

    if (!sandbox->is_leaving || sandbox->record.settled == SANDBOX_DELETED)
        return false;
    return !next || could_run_elsewhere(sandbox, &next->operation);
}

static int submit_move(Sandbox *sandbox, Action action, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};

    return operation_submit(sandbox, action, json_pack("{sb sb}", "automatic", true, "move", true), NULL, &operation,
                            err);
}

/* A sandbox with only a disk has no memory to suspend. An update puts that away, and leaves its state as it is. */
static int put_to_rest(Sandbox *sandbox, Error *err)
{
    SandboxState state = sandbox->record.settled;

    if (state != SANDBOX_RUNNING && state != SANDBOX_PAUSED)
        return submit_move(sandbox, ACTION_UPDATE, err);
    if (submit_move(sandbox, ACTION_SUSPEND, err) < 0)
        return -1;
    return state == SANDBOX_RUNNING ? submit_move(sandbox, ACTION_WAKE, err) : 0;
}

void handover_put_off(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    sandbox->is_leaving = false;
    sandbox->moves_after = clock_monotonic() + MOVE_RETRY;
}

void handover_advance(Sandbox *sandbox)
{
    Error err;

    if ((sandbox->machine ? put_to_rest(sandbox, &err) : release(sandbox, &err)) < 0) {
        log_warning("cannot hand %s over: %s", sandbox->id.text, err.message);
        handover_put_off(sandbox);
    }
}

typedef struct {
    size_t left, moving;
} Departure;

static void count_moving(Sandbox *sandbox, void *context)
{
    Departure *departure = context;

    LOCK(&sandbox->lock);

    departure->left++;
    departure->moving += sandbox->is_leaving;
}

/* A few at a time, so that each stands still for little longer than its own suspend takes. */
static void send_off(Sandbox *sandbox, void *context)
{
    Departure *departure = context;

    {
        LOCK(&sandbox->lock);

        if (sandbox->is_leaving || sandbox->moves_after > clock_monotonic() ||
            departure->moving >= (sandbox->machine ? (size_t)get_nprocs() * MOVES_PER_PROCESSOR : RELEASES_AT_ONCE))
            return;
        sandbox->is_leaving = true;
        departure->moving++;
    }
    worker_wake(sandbox);
}

static void stop_taking(Fleet *fleet)
{
    LOCK(&fleet->adoption);

    fleet->is_leaving = true;
}

/* Gives false when nothing is left. */
static bool send_off_some(Control *control)
{
    Departure departure = {0};

    registry_each(control, count_moving, &departure);
    registry_each(control, send_off, &departure);
    return departure.left > 0;
}

static void linger(const Fleet *fleet)
{
    Wait wait = wait_for(LINGER_MAX);

    for (int64_t pause = LINGER_MIN; wait_pause(pause, wait, &(Error){0}) == 0 && fleet->onlookers > 0;)
        pause = LEAVE_POLL;
}

/* A create that was admitted just before may reach the registry only after that was seen empty. */
void fleet_leave(Control *control)
{
    stop_taking(control->fleet);
    do {
        while (send_off_some(control))
            wait_pause(LEAVE_POLL, WAIT_FOREVER, &(Error){0});
        linger(control->fleet);
    } while (send_off_some(control));
}
