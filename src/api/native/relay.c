#include "api/native/relay.h"

#include <inttypes.h>

#include "base/digest.h"
#include "base/text.h"
#include "control/sessions.h"
#include "http/forward.h"

#define CURSOR_MAX ((1ULL << 53) - 1)

void describe_ending(json_t *json, const char *status_name, const ProcessInfo *process)
{
    const char *status = process->ending == ENDING_TIMED_OUT ? "timed_out" : process->signal ? "signaled" : "exited";

    json_set(json, "exit_code", json_integer(process->exit_code));
    json_set(json, status_name, json_text(status));
    json_set(json, "oom_killed", json_boolean(process->ending == ENDING_OUT_OF_MEMORY));
    if (process->signal)
        json_set(json, "signal", json_integer(process->signal));
}

const char *change_name(Change change)
{
    static const char *const names[] = {[CHANGE_CREATED] = "created",
                                        [CHANGE_MODIFIED] = "modified",
                                        [CHANGE_REMOVED] = "removed",
                                        [CHANGE_RENAMED] = "renamed",
                                        [CHANGE_ATTRIBUTES] = "chmod"};

    return names[change];
}

int read_cursor(const char *text, AttachOptions *options, Error *err)
{
    if (text && *text && !text_to_number(text, CURSOR_MAX, &options->cursor))
        return error_field(err, ERROR_INVALID, "Last-Event-ID",
                           "Last-Event-ID must be the id of an event of this session");
    return 0;
}

void relay_free(Relay *relay)
{
    if (relay->attachment)
        attachment_close(relay->attachment);
    buffer_free(&relay->text);
}

void relay_mark(const Relay *relay)
{
    HttpExchange *exchange = relay->request->exchange;

    if (exchange->is_forwarded)
        forward_mark(exchange, relay->attachment ? attachment_mark(relay->attachment) : NULL);
}

int relay_resume(Relay *relay, SessionRecord *session, AttachOptions options, Error *err)
{
    Control *control = relay->request->caller.control;
    const char *id = json_get_text(options.mark, "session");

    http_trust(relay->request->exchange);
    if (session_reopen(control, id ? id : "", session, err) < 0)
        return -1;
    return (relay->attachment = attachment_open(control, session, &options, err)) ? 0 : -1;
}

static int send_text(Relay *relay, const char *type, uint64_t id, Error *err)
{
    relay_mark(relay);
    return relay->send(relay, type, id, buffer_bytes(&relay->text), err);
}

static int send_with_id(Relay *relay, const char *type, uint64_t id, json_t *fields, Error *err)
{
    AUTO(json_decref) json_t *frame = json_pack("{ss}", "type", type);

    json_object_update_new(frame, fields);
    if (id)
        json_set(frame, "id", json_integer((json_int_t)id));
    relay->text.size = 0;
    json_append(&relay->text, frame);
    return send_text(relay, type, id, err);
}

int relay_frame(Relay *relay, const char *type, json_t *fields, Error *err)
{
    return send_with_id(relay, type, 0, fields, err);
}

int relay_attached(Relay *relay, Error *err)
{
    return relay_frame(relay, "attached",
                       json_pack("{ss si ss}", "session_id", relay->session->id.text, "route_generation", 1,
                                 "current_node_id", "local"),
                       err);
}

/* Written directly, since this is where the bytes go. Nothing in it needs escaping. */
static int send_output(Relay *relay, const Event *event, Error *err)
{
    const char *type = event->is_stderr ? "stderr" : "stdout";

    relay->text.size = 0;
    buffer_printf(&relay->text, "{\"type\":\"%s\",\"seq\":%" PRId64 ",\"id\":%" PRIu64 ",\"data_base64\":\"", type,
                  event->sequence, event->cursor);
    base64_encode(event->data, &relay->text);
    buffer_append_text(&relay->text, "\"}");
    return send_text(relay, type, event->cursor, err);
}

static int send_resync(Relay *relay, const char *reason, uint64_t id, Error *err)
{
    return send_with_id(relay, "resync_required", id, json_pack("{ss}", "reason", reason), err);
}

static int send_closed(Relay *relay, const char *reason, Error *err)
{
    return relay_frame(relay, "closed", json_pack("{ss}", "reason", reason), err);
}

static int send_exit(Relay *relay, const Event *event, Error *err)
{
    json_t *fields =
        json_pack("{ss sb}", "process_id", event->process->id.text, "output_truncated", event->was_truncated);

    describe_ending(fields, "status", event->process);
    return relay_frame(relay, "process_exited", fields, err) < 0 ? -1 : send_closed(relay, "backend_closed", err);
}

static int send_event(Relay *relay, const Event *event, Error *err)
{
    switch (event->type) {
    case EVENT_STARTED:
        return relay_frame(relay, "process_started",
                           json_pack("{ss sI sI}", "process_id", event->process->id.text, "pid",
                                     (json_int_t)event->process->pid, "input_offset", (json_int_t)event->input_offset),
                           err);
    case EVENT_OUTPUT:
        return send_output(relay, event, err);
    case EVENT_GAP:
        return send_resync(relay, "cursor_out_of_window", event->cursor, err);
    case EVENT_REWOUND:
        return send_resync(relay, "cursor_replay_unavailable", event->cursor, err);
    case EVENT_FILES_MISSED:
        return send_resync(relay, "file_watch_restarted", 0, err);
    case EVENT_FILE_CHANGED:
        return relay_frame(relay, "file_event",
                           json_pack("{sI so ss}", "seq", (json_int_t)event->sequence, "path", json_text(event->text),
                                     "kind", change_name(event->change)),
                           err);
    case EVENT_EXITED:
        return send_exit(relay, event, err);
    case EVENT_REVOKED:
        return send_closed(relay, "revoked", err);
    case EVENT_NONE:
    case EVENT_INPUT_WRITTEN:
    case EVENT_INPUT_REFUSED:
        break;
    }
    return 0;
}

int relay_event(Relay *relay, const Event *event, Error *err)
{
    return send_event(relay, event, err) < 0 ? -1 : event->type != EVENT_EXITED && event->type != EVENT_REVOKED;
}

static const char *frame_code(const Error *error)
{
    const char *reason = error_detail(error, "reason");

    if (reason)
        return text_equal(reason, "session_already_attached") ? reason
               : text_equal(reason, "session_ended")          ? "invalid_token"
                                                              : "session_not_ready";
    switch (error->kind) {
    case ERROR_UNAUTHORIZED:
        return "invalid_token";
    case ERROR_FORBIDDEN:
        return "forbidden";
    case ERROR_NOT_FOUND:
        return "session_not_found";
    case ERROR_BUSY:
        return "too_many_attached_streams";
    case ERROR_INVALID:
        return "process_not_started";
    case ERROR_INTERNAL:
        return "internal";
    default:
        return "backend_stream_error";
    }
}

int relay_error(Relay *relay, const char *code, const Error *error, Error *err)
{
    return relay_frame(relay, "error", error_json(code ? code : frame_code(error), error), err);
}

int relay_failure(Relay *relay, const char *code, const Error *error)
{
    Error unsent;

    if (forward_will_resume(relay->request->exchange, error))
        return -1;
    return relay_error(relay, code, error, &unsent) < 0 ? -1 : send_closed(relay, "error", &unsent);
}
