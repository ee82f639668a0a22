#include "control/operations.h"

#include "api/native/handlers.h"
#include "base/text.h"
#include "http/forward.h"

enum {
    HANDLE_WAIT = 2 * 1000,
    WAIT_SECONDS_MAX = 60,
    EVENTS_PER_OPERATION = 3, /* it was created, it began, it ended */
};

static json_t *stored_error_json(ErrorKind kind, const char *message)
{
    Error error;

    error_set(&error, kind, "%s", message);
    return error_json(error_code(kind), &error);
}

static json_t *fork_json(const json_t *stored)
{
    json_t *results = json_array(), *child;
    size_t i;

    json_array_foreach (json_object_get(stored, "results"), i, child) {
        int kind = text_index(ERROR_KIND_NAMES, json_get_text(child, "error_kind"));

        json_array_append_new(
            results,
            kind < 0 ? json_incref(child)
                     : json_pack("{so}", "error", stored_error_json((ErrorKind)kind, json_get_text(child, "error"))));
    }
    return json_pack("{ss so}", "type", "fork", "results", results);
}

static json_t *result_json(const OperationRecord *operation)
{
    if (operation->state != OPERATION_SUCCEEDED)
        return json_null();
    if (operation->action == ACTION_FORK)
        return fork_json(operation->result);

    json_t *result =
        json_pack("{ss ss ss? sn}", "type", "sandbox", "sandbox_id", operation->sandbox.text, "action",
                  operation->action == ACTION_CREATE ? NULL : ACTION_NAMES[operation->action], "controller_response");

    json_object_update(result, operation->result);
    return result;
}

static json_t *operation_json(const OperationRecord *operation)
{
    json_t *json = json_object();

    json_set(json, "id", json_text(operation->id.text));
    json_set(json, "kind", json_sprintf("%s_sandbox", ACTION_NAMES[operation->action]));
    json_set(json, "state", json_text(OPERATION_STATE_NAMES[operation->state]));
    json_set(json, "target_type", json_text("sandbox"));
    json_set(json, "target_id", json_text(operation->sandbox.text));
    json_set(json, "progress_message",
             json_text(operation->error ? operation->error : OPERATION_STATE_NAMES[operation->state]));
    json_set(json, "terminal_error_code", json_text(operation->error ? error_code(operation->error_kind) : NULL));
    json_set(json, "terminal_error",
             operation->error ? stored_error_json(operation->error_kind, operation->error) : json_null());
    json_set(json, "result", result_json(operation));
    json_set(json, "created_at", json_time(operation->created_at));
    json_set(json, "started_at", json_time(operation->started_at));
    json_set(json, "completed_at", json_time(operation->completed_at));
    json_set(json, "updated_at",
             json_time(MAX(MAX(operation->created_at, operation->started_at), operation->completed_at)));
    return json;
}

json_t *handle_json(const OperationRecord *operation)
{
    return json_pack("{ss ss ss*}", "operation_id", operation->id.text, "sandbox_id", operation->sandbox.text,
                     "snapshot_id", json_get_text(operation->arguments, "snapshot_id"));
}

int reply_handle(Request *request, OperationRecord *operation, Error *err)
{
    json_t *handle = handle_json(operation);

    /* The operation stands, so the caller must get its handle even if the wait fails. */
    if (operation_wait(&request->caller, operation, OPERATION_SUCCEEDED, HANDLE_WAIT, err) == 0 &&
        operation_has_ended(operation))
        json_set(handle, "operation", operation_json(operation));
    return reply_json(request, 202, handle, err);
}

int get_operation(Request *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    int64_t seconds = 0;

    if (query_number(request, "wait", WAIT_SECONDS_MAX, &seconds, err) < 0 ||
        operation_get(&request->caller, request_parameter(request, "operation_id"), &operation, err) < 0 ||
        (seconds > 0 && operation_wait(&request->caller, &operation, OPERATION_SUCCEEDED, SECONDS(seconds), err) < 0))
        return -1;
    return reply_json(request, 200, operation_json(&operation), err);
}

/* Events are read off the operation's times. Null if that one has not happened. */
static json_t *event_json(const OperationRecord *operation, int64_t sequence)
{
    const int64_t times[EVENTS_PER_OPERATION] = {operation->created_at, operation->started_at, operation->completed_at};
    const char *const types[EVENTS_PER_OPERATION] = {"operation.created", "operation.claimed",
                                                     operation->error ? "operation.failed" : "operation.completed"};
    bool is_last = sequence == EVENTS_PER_OPERATION;

    if (!times[sequence - 1])
        return NULL;
    return json_pack("{ss sI ss so so}", "operation_id", operation->id.text, "sequence", (json_int_t)sequence,
                     "event_type", types[sequence - 1], "event", is_last ? operation_json(operation) : json_object(),
                     "created_at", json_time(times[sequence - 1]));
}

static int stream_events(Request *request, OperationRecord *operation, Error *err)
{
    const char *last_id = http_header(request->exchange->head, "Last-Event-ID");
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);
    uint64_t last = 0;

    if (last_id && !text_to_number(last_id, EVENTS_PER_OPERATION, &last))
        return error_field(err, ERROR_INVALID, "Last-Event-ID",
                           "Last-Event-ID must be the id of an event of this operation");
    last = mark ? (uint64_t)json_get_number(mark, "last") : last;
    forward_mark(request->exchange, json_pack("{sI}", "last", (json_int_t)last));
    if (events_begin(request, 200, err) < 0)
        return -1;
    for (uint64_t sequence = last + 1; sequence <= EVENTS_PER_OPERATION;) {
        json_t *event = event_json(operation, (int64_t)sequence);

        if (event || operation_has_ended(operation)) {
            forward_mark(request->exchange, json_pack("{sI}", "last", (json_int_t)sequence));
            if (event && event_send(request, json_get_text(event, "event_type"), sequence, event, err) < 0)
                return -1;
            sequence++;
        } else if (events_keep_alive(request, err) < 0 ||
                   operation_wait(&request->caller, operation, operation->state + 1, KEEP_ALIVE_INTERVAL, err) < 0) {
            return -1;
        }
    }
    return http_stream_end(request->exchange, err);
}

int get_operation_events(Request *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    Page page;

    if (query_page(request, &page, err) < 0 ||
        operation_get(&request->caller, request_parameter(request, "operation_id"), &operation, err) < 0)
        return -1;
    if (request_wants_events(request))
        return stream_events(request, &operation, err);

    PageReply reply = page_begin(&page);

    for (int64_t sequence = MIN(page.created_at, EVENTS_PER_OPERATION) + 1; sequence <= EVENTS_PER_OPERATION;
         sequence++) {
        json_t *event = event_json(&operation, sequence);

        if (event && !page_add(&reply, event, sequence, operation.id.text))
            break;
    }
    return reply_page(request, &reply, err);
}
