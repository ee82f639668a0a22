#include "control/internal.h"
#include "control/operations.h"

enum {
    START_TIMEOUT = 170 * 1000,
};

static bool is_asleep(SandboxState state)
{
    return state == SANDBOX_PAUSED || state == SANDBOX_SUSPENDED;
}

static bool wakes_locked(const Sandbox *sandbox, Purpose purpose)
{
    return purpose == FOR_COMMAND ? sandbox->policy.wakes_on_command
                                  : purpose == FOR_ACCESS && sandbox->policy.wakes_on_access;
}

int sandbox_check_usable(Sandbox *sandbox, Purpose purpose, Error *err)
{
    LOCK(&sandbox->lock);
    SandboxRecord expected = sandbox->record;

    if (sandbox->custody == CUSTODY_GONE)
        return sandbox_elsewhere(sandbox->id.text, err);
    expected.state = sandbox_expected_state_locked(sandbox);
    sandbox_touch_locked(sandbox, purpose == FOR_COMMAND);
    if (expected.state == SANDBOX_RUNNING || (is_asleep(expected.state) && wakes_locked(sandbox, purpose)))
        return 0;
    return sandbox_not_running(&expected, err);
}

typedef enum {
    ENTERED,
    MUST_WAIT,
    MUST_WAKE,
} Entry;

static int try_to_enter(Sandbox *sandbox, Purpose purpose, Visit *visit, Error *err)
{
    LOCK(&sandbox->lock);
    SandboxState state = sandbox->record.state, expected = sandbox_expected_state_locked(sandbox);

    if (sandbox->custody == CUSTODY_GONE)
        return sandbox_elsewhere(sandbox->id.text, err);
    if (purpose == FOR_ACCESS || purpose == FOR_COMMAND)
        sandbox_touch_locked(sandbox, purpose == FOR_COMMAND);
    /* If its machine has died, the worker is about to say why. */
    if (state == SANDBOX_RUNNING && !machine_is_alive(sandbox->machine))
        return MUST_WAIT;
    if (state == SANDBOX_RUNNING) {
        *visit = (Visit){sandbox_ref(sandbox), machine_ref(sandbox->machine), json_incref(sandbox->record.config),
                         sandbox->record.epoch, .purpose = purpose};
        sandbox->visits++;
        return ENTERED;
    }
    if (expected == SANDBOX_RUNNING || (is_asleep(expected) && purpose == FOR_STREAM))
        return MUST_WAIT;
    if (is_asleep(expected) && wakes_locked(sandbox, purpose))
        return MUST_WAKE;
    return sandbox_not_running(&sandbox->record, err);
}

int visit_try(Sandbox *sandbox, Visit *visit, Error *err)
{
    int entry = try_to_enter(sandbox, FOR_STREAM, visit, err);

    return entry < 0 ? -1 : entry != ENTERED;
}

static int wake(const Caller *caller, Sandbox *sandbox, Wait wait, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};

    if (operation_submit(sandbox, ACTION_WAKE, NULL, NULL, &operation, err) < 0 ||
        operation_wait(caller, &operation, OPERATION_SUCCEEDED, wait.deadline - clock_monotonic(), err) < 0)
        return -1;
    return operation.error ? error_set(err, operation.error_kind, "%s", operation.error) : 0;
}

int visit_open(const Caller *caller, const char *sandbox_id, Purpose purpose, Visit *visit, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, sandbox_id, err);
    AUTO_LISTENER Listener listener = {0};
    Wait wait = control_wait(caller->control, START_TIMEOUT);
    bool has_waited = false;
    int entry = -1;

    while (sandbox && (entry = try_to_enter(sandbox, purpose, visit, err)) > ENTERED) {
        has_waited = true;
        if (entry == MUST_WAKE && !wait_is_over(wait)) {
            if (wake(caller, sandbox, wait, err) < 0)
                return -1;
        } else if (wait_is_over(wait) || (listener.notifier ? listener_wait(&listener, wait, err)
                                                            : listener_open(&listener, &sandbox->changed, err)) < 0) {
            return error_set(err, ERROR_UNAVAILABLE, "sandbox %s is not running yet", sandbox_id);
        }
    }
    visit->has_waited = has_waited;
    return entry;
}

static void leave(const Visit *visit)
{
    Sandbox *sandbox = visit->sandbox;

    LOCK(&sandbox->lock);

    if (visit->purpose == FOR_ACCESS || visit->purpose == FOR_COMMAND)
        sandbox_touch_locked(sandbox, visit->purpose == FOR_COMMAND);
    if (--sandbox->visits == 0 && sandbox->record.state != SANDBOX_RUNNING)
        notifier_notify(&sandbox->changed);
    /* Under the lock, since Jansson first reads the count as a plain number. */
    json_decref(visit->config);
}

void visit_close(Visit *visit)
{
    if (!visit->sandbox)
        return;
    leave(visit);
    machine_unref(visit->machine);
    sandbox_unref(visit->sandbox);
    *visit = (Visit){0};
}

const char *visit_user(const Visit *visit, const char *user)
{
    return user ? user : json_get_text(visit->config, "user");
}
