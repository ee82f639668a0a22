/*
 * The requests that change a sandbox's state or its timeout. E2B's timeout is a term, its pause a suspend, and its
 * pause without memory a stop. Each request answers once its operation is done.
 */
#include "api/e2b/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/snapshots.h"
#include "control/term.h"

enum {
    FORK_SECONDS_DEFAULT = 300,
    REFRESH_SECONDS_DEFAULT = 15,
};

static int act(E2bRequest *request, Action action, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};

    if (sandbox_act(&request->caller, request->sandbox.text, action, NULL, &operation, err) < 0)
        return -1;
    return e2b_finish(request, &operation, err);
}

static int find_state(const E2bRequest *request, SandboxState *state, Error *err)
{
    int expected = sandbox_expected_state(&request->caller, request->sandbox.text, err);

    if (expected < 0)
        return -1;
    *state = (SandboxState)expected;
    return *state == SANDBOX_DELETED ? error_set(err, ERROR_NOT_FOUND, "sandbox %s not found", request->sandbox.text)
                                     : 0;
}

/* To these clients a sandbox that does not run has no timeout to change. */
static int check_running(const E2bRequest *request, Error *err)
{
    SandboxState state;

    if (find_state(request, &state, err) < 0)
        return -1;
    if (state != SANDBOX_RUNNING)
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s is not running: connect to it first", request->sandbox.text);
    return 0;
}

int e2b_kill_sandbox(E2bRequest *request, Error *err)
{
    SandboxState state;

    if (find_state(request, &state, err) < 0 || act(request, ACTION_DELETE, err) < 0)
        return -1;
    return e2b_reply_empty(request, err);
}

/* A pause always needs the guest's agent, so requireHealthyGuest asks for nothing more. */
int e2b_pause_sandbox(E2bRequest *request, Error *err)
{
    bool keeps_memory = true;
    SandboxState state;

    if (e2b_check_fields(request->body, E2B_FIELDS("memory", "requireHealthyGuest"), err) < 0 ||
        field_flag(request->body, "memory", &keeps_memory, err) < 0 || find_state(request, &state, err) < 0)
        return -1;
    if (state != SANDBOX_RUNNING && state != SANDBOX_PAUSED)
        return error_set(err, ERROR_CONFLICT, "sandbox %s is paused already", request->sandbox.text);
    if (act(request, keeps_memory ? ACTION_SUSPEND : ACTION_STOP, err) == 0)
        return e2b_reply_empty(request, err);
    /* That status would tell the client that the sandbox is paused. */
    return err->kind == ERROR_CONFLICT ? error_as(err, ERROR_UNAVAILABLE) : -1;
}

static int resize(E2bRequest *request, MachineSize size, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};

    if (!size.vcpus && !size.memory_mib)
        return 0;
    if (sandbox_update(&request->caller, request->sandbox.text, &(SandboxChange){.size = size}, NULL, &operation, err) <
        0)
        return -1;
    return e2b_finish(request, &operation, err);
}

static int run_for(E2bRequest *request, int64_t length, bool *woke, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};

    if (sandbox_run_for(&request->caller, request->sandbox.text, length, &operation, err) < 0 ||
        e2b_finish(request, &operation, err) < 0)
        return -1;
    *woke = json_is_true(json_object_get(operation.result, "woke"));
    return 0;
}

int e2b_connect_sandbox(E2bRequest *request, Error *err)
{
    int64_t length = SECONDS(request->route->variant);
    const json_t *body = request->body;
    bool keeps_memory = true, woke;
    SandboxState state;
    MachineSize size;

    if (e2b_check_fields(body, E2B_FIELDS("timeout", "memory", "cpuCount", "memoryMB"), err) < 0 ||
        e2b_read_seconds(body, "timeout", 0, &length, err) < 0 || field_flag(body, "memory", &keeps_memory, err) < 0 ||
        e2b_read_size(body, &size, err) < 0 || find_state(request, &state, err) < 0)
        return -1;
    /* The size is checked before the memory is given up. */
    if (!keeps_memory && state != SANDBOX_RUNNING &&
        (sandbox_check_size(&request->caller, size, err) < 0 || act(request, ACTION_STOP, err) < 0))
        return -1;
    if (resize(request, size, err) < 0 || run_for(request, length, &woke, err) < 0)
        return -1;

    json_t *handle = e2b_sandbox_handle(request, request->sandbox.text, err);

    return handle ? e2b_reply(request, woke ? 201 : 200, handle, err) : -1;
}

int e2b_set_timeout(E2bRequest *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    int64_t length = 0;

    if (e2b_check_fields(request->body, E2B_FIELDS("timeout"), err) < 0 ||
        field_require(request->body, "timeout", err) < 0 ||
        e2b_read_seconds(request->body, "timeout", 0, &length, err) < 0 || check_running(request, err) < 0 ||
        sandbox_set_term(&request->caller, request->sandbox.text, length, NULL, &operation, err) < 0 ||
        e2b_finish(request, &operation, err) < 0)
        return -1;
    return e2b_reply_empty(request, err);
}

int e2b_refresh_sandbox(E2bRequest *request, Error *err)
{
    int64_t length = SECONDS(REFRESH_SECONDS_DEFAULT);
    bool woke;

    if (e2b_check_fields(request->body, E2B_FIELDS("duration"), err) < 0 ||
        e2b_read_seconds(request->body, "duration", 0, &length, err) < 0 || check_running(request, err) < 0 ||
        run_for(request, length, &woke, err) < 0)
        return -1;
    return e2b_reply_empty(request, err);
}

int e2b_set_retention(E2bRequest *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    int64_t retention = 0;

    if (e2b_check_fields(request->body, E2B_FIELDS("pausedRetentionSeconds"), err) < 0 ||
        e2b_read_seconds(request->body, "pausedRetentionSeconds", 1, &retention, err) < 0 ||
        sandbox_set_retention(&request->caller, request->sandbox.text, retention, &operation, err) < 0 ||
        e2b_finish(request, &operation, err) < 0)
        return -1;
    return e2b_reply_empty(request, err);
}

static json_t *fork_result_json(const E2bRequest *request, const json_t *result)
{
    const char *id = json_get_text(result, "sandbox_id");
    json_t *handle = NULL;
    Error why;

    if (id)
        handle = e2b_sandbox_handle(request, id, &why);
    else
        error_set(&why, (ErrorKind)text_index(ERROR_KIND_NAMES, json_get_text(result, "error_kind")), "%s",
                  json_get_text(result, "error"));
    return handle ? json_pack("{so}", "sandbox", handle) : json_pack("{so}", "error", e2b_error_json(&why));
}

int e2b_fork_sandbox(E2bRequest *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    int64_t count = 1, length = SECONDS(FORK_SECONDS_DEFAULT);
    const json_t *result;
    size_t i;

    if (e2b_check_fields(request->body, E2B_FIELDS("timeout", "count"), err) < 0 ||
        e2b_read_seconds(request->body, "timeout", 1, &length, err) < 0 ||
        field_number(request->body, "count", 1, FORK_COUNT_MAX, &count, err) < 0 ||
        sandbox_fork(&request->caller, request->sandbox.text, &(ForkSpec){.count = count, .term = length},
                     &request->key, &operation, err) < 0 ||
        e2b_finish(request, &operation, err) < 0)
        return -1;

    json_t *forks = json_array();

    json_array_foreach (json_object_get(operation.result, "results"), i, result)
        json_array_append_new(forks, fork_result_json(request, result));
    return e2b_reply(request, 201, forks, err);
}
