/* The requests that change a sandbox's state or its timers. */
#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/idle.h"
#include "control/operations.h"
#include "control/sandboxes.h"
#include "control/snapshots.h"
#include "control/term.h"

enum {
    UPDATE_TIMEOUT = 120 * 1000,
    IDLE_SECONDS_MAX = 999999999,
};

int act_on_sandbox(Request *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};

    if (sandbox_act(&request->caller, request_sandbox(request), (Action)request->route->variant, &request->key,
                    &operation, err) < 0)
        return -1;
    return reply_handle(request, &operation, err);
}

static int read_idle_timeout(const json_t *body, const char *name, int64_t *timeout, Error *err)
{
    if (field_duration(body, name, timeout, err) < 0)
        return -1;
    if (*timeout % SECONDS(1) || *timeout > SECONDS(IDLE_SECONDS_MAX))
        return error_field(err, ERROR_INVALID, name, "%s must be a whole number of seconds, at most %d", name,
                           IDLE_SECONDS_MAX);
    return 0;
}

int read_lifecycle(const json_t *body, json_t **lifecycle, Error *err)
{
    json_t *given = NULL;
    const char *action = NULL;
    int64_t timeout = 0;

    if (field_object(body, "auto_lifecycle", &given, err) < 0 ||
        read_idle_timeout(body, "idle_timeout", &timeout, err) < 0 || field_text(body, "idle_action", &action, err) < 0)
        return -1;
    if (given && timeout)
        return error_field(err, ERROR_INVALID, "idle_timeout", "give idle_timeout or auto_lifecycle, not both");
    if (action && (!timeout || (!text_equal(action, "suspend") && !text_equal(action, "delete"))))
        return error_field(err, ERROR_INVALID, "idle_action",
                           "idle_action is \"suspend\" or \"delete\", and needs idle_timeout");
    *lifecycle = timeout ? idle_policy_simple(timeout, text_equal(action, "delete") ? ACTION_DELETE : ACTION_SUSPEND)
                         : json_incref(given);
    return 0;
}

void describe_timers(json_t *json, const Caller *caller, const SandboxRecord *record)
{
    IdlePolicy policy;
    Error checked_before;

    idle_policy_read(record->lifecycle, &policy, &checked_before);

    const IdleStage *stage = idle_policy_only_stage(&policy);
    int64_t idle_end = sandbox_idle_deadline(caller, record->id.text);
    Term term;

    if (term_of(record, &term) && record->settled == SANDBOX_RUNNING)
        idle_end = idle_end ? MIN(idle_end, term.ends_at) : term.ends_at;
    json_set(json, "idle_timeout",
             stage ? json_sprintf("%jds", (intmax_t)howmany(stage->after, SECONDS(1))) : json_null());
    json_set(json, "idle_action", json_text(stage ? ACTION_NAMES[stage->action] : NULL));
    json_set(json, "expires_at",
             json_time(idle_end && record->deletes_at ? MIN(idle_end, record->deletes_at)
                                                      : MAX(idle_end, record->deletes_at)));
    json_set(json, "deletes_at", json_time(record->deletes_at));
}

/* Gives 1 if the field asks for a change. The policy is borrowed, and stays null for the template's. */
static int read_policy_change(const json_t *body, const char *name, json_t **policy, Error *err)
{
    AUTO(free) char *mode_name = text_printf("%s.mode", name), *policy_name = text_printf("%s.policy", name);
    json_t *change = NULL;
    const char *mode = NULL;
    int found = field_object(body, name, &change, err);

    if (found <= 0)
        return found;
    if (field_required_text(change, mode_name, &mode, err) < 0 || field_object(change, policy_name, policy, err) < 0)
        return -1;
    if (text_equal(mode, "set") ? !*policy : !text_equal(mode, "inherit_template_default") || *policy)
        return error_field(err, ERROR_INVALID, name,
                           "%s's mode is \"set\", with a policy, or \"inherit_template_default\"", name);
    return 1;
}

static int read_lifecycle_change(const json_t *body, json_t **lifecycle, Error *err)
{
    json_t *policy = NULL;
    int found = read_policy_change(body, "auto_lifecycle", &policy, err);

    if (found > 0)
        *lifecycle = policy ? json_incref(policy) : idle_policy_default();
    return found;
}

/* It also takes the policy by itself, as a create does. */
static int read_network_change(const json_t *body, SandboxChange *change, Error *err)
{
    int found = json_object_get(json_object_get(body, "network_policy"), "mode")
                    ? read_policy_change(body, "network_policy", &change->network_policy, err)
                    : field_object(body, "network_policy", &change->network_policy, err);

    change->sets_policy = found > 0;
    return found;
}

int update_sandbox(Request *request, Error *err)
{
    static const char *const fixed[] = {"name", "env", "idle_timeout", "idle_action", "max_lifetime"};
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    AUTO(json_decref) json_t *lifecycle = NULL;
    SandboxChange change = {0};

    FOR_EACH (name, fixed) {
        if (field_refuse(request->body, *name, err) < 0)
            return error_wrap(err, "in a PATCH");
    }
    if (field_object(request->body, "metadata", &change.metadata, err) < 0 ||
        read_size(request->body, &change.size, err) < 0 || read_lifecycle_change(request->body, &lifecycle, err) < 0 ||
        read_network_change(request->body, &change, err) < 0)
        return -1;
    change.lifecycle = lifecycle;
    if (sandbox_update(&request->caller, request_sandbox(request), &change, &request->key, &operation, err) < 0)
        return -1;
    return reply_handle(request, &operation, err);
}

int set_timeout(Request *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    const Caller *caller = &request->caller;
    int64_t timeout = 0;

    if (field_require(request->body, "timeout", err) < 0 ||
        read_idle_timeout(request->body, "timeout", &timeout, err) < 0 ||
        sandbox_set_timeout(caller, request_sandbox(request), timeout, &request->key, &operation, err) < 0 ||
        operation_wait(caller, &operation, OPERATION_SUCCEEDED, UPDATE_TIMEOUT, err) < 0)
        return -1;
    if (operation.state != OPERATION_SUCCEEDED)
        return operation.error ? error_set(err, operation.error_kind, "%s", operation.error)
                               : error_set(err, ERROR_UNAVAILABLE, "the change is still waiting, as operation %s",
                                           operation.id.text);
    if (sandbox_get(caller, request_sandbox(request), &record, err) < 0)
        return -1;

    json_t *json = json_pack("{ss}", "sandbox_id", record.id.text);

    describe_timers(json, caller, &record);
    return reply_json(request, 200, json, err);
}

int roll_back_sandbox(Request *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    const char *snapshot = NULL;
    bool from_disk = false, restarts = true;

    /* A rollback always ends with the sandbox running, so auto_restart has nothing to add. */
    if (field_required_text(request->body, "snapshot_name", &snapshot, err) < 0 ||
        field_flag(request->body, "from_disk", &from_disk, err) < 0 ||
        field_flag(request->body, "auto_restart", &restarts, err) < 0 ||
        sandbox_roll_back(&request->caller, request_sandbox(request), snapshot, from_disk, &request->key, &operation,
                          err) < 0)
        return -1;
    return reply_handle(request, &operation, err);
}

int fork_sandbox(Request *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    ForkSpec spec = {.count = 1};

    if (field_object(request->body, "network_policy", &spec.network_policy, err) < 0 ||
        field_refuse(request->body, "timeout", err) < 0 ||
        field_number(request->body, "count", 1, FORK_COUNT_MAX, &spec.count, err) < 0 ||
        field_object(request->body, "metadata", &spec.metadata, err) < 0 ||
        sandbox_fork(&request->caller, request_sandbox(request), &spec, &request->key, &operation, err) < 0)
        return -1;
    return reply_handle(request, &operation, err);
}
