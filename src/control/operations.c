#include "control/operations.h"

#include "base/text.h"
#include "control/membership.h"

enum {
    QUEUED_MAX = 1024,
    QUEUED_BY_MODEST_TENANT_MAX = 32,
    QUEUED_PER_SANDBOX_MAX = 32,
    FOREIGN_POLL = 100,
};

int request_key_check(const RequestKey *key, const RequestKey *stored, Error *err)
{
    if (!text_equal(key->hash.text, stored->hash.text))
        return error_set(err, ERROR_IDEMPOTENCY, "the idempotency key was used for another request");
    return 1;
}

int operation_replay(Control *control, const RequestKey *key, OperationRecord *operation, Error *err)
{
    int found =
        key && id_is_set(&key->key) ? store_find_operation_by_key(control->store, key->key.text, operation, err) : 0;

    return found > 0 ? request_key_check(key, &operation->request, err) : found;
}

SandboxState sandbox_expected_state_locked(const Sandbox *sandbox)
{
    SandboxState state = sandbox->record.settled;
    Transition transition;

    for (const Queued *queued = STAILQ_FIRST(&sandbox->queue); queued; queued = STAILQ_NEXT(queued, link)) {
        if (transition_find(queued->operation.action, state, &transition))
            state = transition.to;
    }
    return state;
}

/* An action is judged by the state that the sandbox will be in when its turn comes. */
static int check_legal_locked(const Sandbox *sandbox, Action action, int64_t *position, Error *err)
{
    SandboxRecord expected = sandbox->record;
    Transition transition;
    size_t waiting = 0;

    expected.state = sandbox_expected_state_locked(sandbox);
    for (const Queued *queued = STAILQ_FIRST(&sandbox->queue); queued; queued = STAILQ_NEXT(queued, link), waiting++)
        *position = queued->operation.position + 1;
    if (sandbox->record.state == SANDBOX_DELETED)
        return sandbox_not_found(sandbox->id.text, err);
    if (waiting >= QUEUED_PER_SANDBOX_MAX)
        return error_set(err, ERROR_BUSY, "sandbox %s has %zu operations waiting", sandbox->id.text, waiting);
    if (action != ACTION_DELETE && action != ACTION_CREATE && expected.deletes_at &&
        expected.deletes_at <= clock_wall())
        expected.state = SANDBOX_DELETING;
    if (transition_find(action, expected.state, &transition))
        return 0;
    expected.state = expected.state == SANDBOX_DELETED ? SANDBOX_DELETING : expected.state;
    return sandbox_not_running(&expected, err);
}

/* The children of a fork that is under way can start only here, so they are taken even by a worker that leaves. */
static int check_custody_locked(Sandbox *sandbox, const OperationRecord *operation, Error *err)
{
    if (sandbox->custody == CUSTODY_STRANDED)
        return sandbox_not_running(&sandbox->record, err);
    if (sandbox->is_leaving && !operation_is_move(operation))
        return sandbox_elsewhere(sandbox->id.text, err);
    if (operation->action != ACTION_CREATE)
        return handover_fence_locked(sandbox, err);
    if (!fleet_has_lease(sandbox->control) ||
        (fleet_is_leaving(sandbox->control) && !id_is_set(&sandbox->record.parent)))
        return error_set(err, ERROR_CAPACITY, "this worker takes no new sandboxes");
    return 0;
}

/* A tenant who fills the queue leaves the others a little of their own. */
static int check_room(const Sandbox *sandbox, Error *err)
{
    Control *control = sandbox->control;

    LOCK(&control->lock);
    bool is_modest = json_get_number(control->queued_by_tenant, sandbox->tenant.text) < QUEUED_BY_MODEST_TENANT_MAX;

    if (control->is_stopping)
        return error_set(err, ERROR_UNAVAILABLE, "the server is stopping");
    if (control->queued < (is_modest ? 2U : 1U) * QUEUED_MAX)
        return 0;
    return error_set(err, ERROR_CAPACITY, "%zu operations are waiting", control->queued);
}

/* Gives 1 if the request had been seen before. */
static int record_and_queue(Sandbox *sandbox, OperationRecord *operation, Error *err)
{
    LOCK(&sandbox->lock);
    Control *control = sandbox->control;
    AUTO(sql_rollback) Database *transaction = sql_begin_for(control->store, sandbox->tenant.text, err);
    RequestKey key = operation->request;
    int seen = transaction ? operation_replay(control, &key, operation, err) : -1;
    bool is_new = operation->action == ACTION_CREATE;

    if (seen != 0)
        return seen;
    if (check_custody_locked(sandbox, operation, err) < 0 ||
        check_legal_locked(sandbox, operation->action, &operation->position, err) < 0 || check_room(sandbox, err) < 0 ||
        (is_new && (table_put(control->store, &SANDBOXES, &sandbox->record, err) < 0 ||
                    quota_check(control->store, sandbox->tenant.text, true, err) < 0)) ||
        table_put(control->store, &OPERATIONS, operation, err) < 0)
        return -1;
    /* Before the commit, so that whoever can read of the sandbox can also find it. */
    if (is_new)
        registry_add(sandbox);
    if ((is_new && room_take(sandbox, err) < 0) || sql_commit(TAKE(transaction), err) < 0) {
        fleet_note_failure(control, err);
        if (is_new)
            registry_remove(sandbox);
        return -1;
    }
    worker_enqueue_locked(sandbox, operation);
    return 0;
}

static void describe(const Sandbox *sandbox, Action action, json_t *arguments, const RequestKey *key,
                     OperationRecord *operation)
{
    operation_record_free(operation);
    *operation = (OperationRecord){.id = id_generate("op_"),
                                   .tenant = sandbox->tenant,
                                   .sandbox = sandbox->id,
                                   .action = action,
                                   .arguments = arguments,
                                   .request = key ? *key : (RequestKey){},
                                   .created_at = clock_wall()};
}

int operation_record_done(Sandbox *sandbox, Action action, const RequestKey *key, OperationRecord *operation,
                          Error *err)
{
    LOCK(&sandbox->lock);
    AUTO(sql_rollback) Database *transaction = sql_begin_for(sandbox->control->store, sandbox->tenant.text, err);
    int seen = transaction ? operation_replay(sandbox->control, key, operation, err) : -1;

    if (seen != 0)
        return MIN(seen, 0);
    describe(sandbox, action, NULL, key, operation);
    operation->state = OPERATION_SUCCEEDED;
    operation->started_at = operation->completed_at = operation->created_at;
    operation->result = json_pack("{ss}", "state", SANDBOX_STATE_NAMES[sandbox->record.state]);
    return table_put(transaction, &OPERATIONS, operation, err) < 0 ? -1 : sql_commit(TAKE(transaction), err);
}

int operation_submit(Sandbox *sandbox, Action action, json_t *arguments, const RequestKey *key,
                     OperationRecord *operation, Error *err)
{
    describe(sandbox, action, arguments, key, operation);
    if (record_and_queue(sandbox, operation, err) < 0)
        return -1;
    if (action == ACTION_CREATE)
        log_note_sandbox(operation->sandbox.text);
    worker_wake(sandbox);
    return 0;
}

static bool is_in_custody(Sandbox *sandbox, Custody custody)
{
    LOCK(&sandbox->lock);

    return sandbox->custody == custody;
}

int operation_request(const Caller *caller, const char *sandbox_id, Action action, json_t *arguments,
                      const RequestKey *key, OperationRecord *operation, Error *err)
{
    AUTO(json_decref) json_t *owned = arguments;
    int seen = operation_replay(caller->control, key, operation, err);
    AUTO(sandbox_unref) Sandbox *sandbox = seen == 0 ? registry_find(caller, sandbox_id, err) : NULL;

    if (!sandbox)
        return seen > 0 ? 0 : -1;
    if (!is_in_custody(sandbox, CUSTODY_STRANDED) || !action_seizes(action))
        return operation_submit(sandbox, action, TAKE(owned), key, operation, err);

    AUTO(sandbox_unref) Sandbox *seized = adoption_seize(sandbox, action, err);

    return seized ? operation_submit(seized, action, TAKE(owned), key, operation, err) : -1;
}

int operation_get(const Caller *caller, const char *id, OperationRecord *operation, Error *err)
{
    int found = store_find_operation(caller->control->store, caller->tenant.text, id, operation, err);

    return found == 0 ? error_set(err, ERROR_NOT_FOUND, "operation %s not found", id) : MIN(found, 0);
}

/* No other worker tells this one of its progress. */
static int look_on(const Caller *caller, OperationRecord *operation, OperationState state, Wait wait, Error *err)
{
    Id id = operation->id;
    int result = 0;

    caller->control->fleet->onlookers++;
    while (result == 0 && operation->state < state && wait_pause(FOREIGN_POLL, wait, err) == 0)
        result = operation_get(caller, id.text, operation, err);
    caller->control->fleet->onlookers--;
    return result;
}

int operation_wait(const Caller *caller, OperationRecord *operation, OperationState state, int64_t timeout, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(caller->control, operation->sandbox.text);
    AUTO_LISTENER Listener listener = {0};
    Wait wait = control_wait(caller->control, timeout);
    Id id = operation->id;

    if (sandbox && listener_open(&listener, &sandbox->changed, err) < 0)
        return -1;
    do {
        if (operation_get(caller, id.text, operation, err) < 0)
            return -1;
    } while (sandbox && operation->state < state && is_in_custody(sandbox, CUSTODY_HELD) &&
             listener_wait(&listener, wait, err) == 0);
    return caller->control->fleet ? look_on(caller, operation, state, wait, err) : 0;
}
