#include "control/sessions.h"

#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "http/forward.h"

enum {
    DEFAULT_COLUMNS = 80,
    DEFAULT_ROWS = 24,
};

static json_t *attach_json(const Request *request, const SessionRecord *session)
{
    if (session->state == SESSION_REVOKED)
        return json_null();

    Token token = session_token(request->caller.control, session);
    const char *protocol = json_get_text(session->spec, "protocol");

    if (session->kind == SESSION_PORT)
        return json_pack(
            "{so sn ss so s[ss]}", "url",
            json_sprintf("/v1/sessions/%s/%s", session->id.text, text_equal(protocol, "tcp") ? "tunnel" : "proxy"),
            "events_url", "token", token.text, "expires_at", json_time(token.expires_at), "token_transport",
            "authorization_header", "sec_websocket_protocol");
    return json_pack("{so so ss so s[sss]}", "url", json_sprintf("/v1/sessions/%s/attach", session->id.text),
                     "events_url", json_sprintf("/v1/sessions/%s/events", session->id.text), "token", token.text,
                     "expires_at", json_time(token.expires_at), "token_transport", "authorization_header",
                     "sec_websocket_protocol", "first_frame");
}

/* What a Command and a Session have in common. Each comes with a fresh token. */
static json_t *common_json(const Request *request, const SessionRecord *session, const char *id_name)
{
    json_t *json = json_object();

    json_set(json, id_name, json_text(session->id.text));
    json_set(json, "process_id", json_text_or_null(session->process.text));
    json_set(json, "sandbox_id", json_text(session->sandbox.text));
    json_set(json, "state", json_text(SESSION_STATE_NAMES[session->state]));
    json_set(json, "attach", attach_json(request, session));
    json_set(json, "created_at", json_time(session->created_at));
    json_set(json, "updated_at", json_time(session->updated_at));
    json_set(json, "expires_at", json_null());
    return json;
}

json_t *session_json(const Request *request, const SessionRecord *session)
{
    json_t *json = common_json(request, session, "id"), *port = json_object_get(session->spec, "port");

    json_set(json, "kind", json_text(SESSION_KIND_NAMES[session->kind]));
    json_set(json, "reconnect_count", json_integer(MAX(session->attach_count - 1, 0)));
    json_set(json, "last_reconnect_reason", json_null());
    json_set(json, "scopes", json_pack("[o]", json_sprintf("%s:connect", SESSION_KIND_NAMES[session->kind])));
    json_set(json, "target_port", json_incref(port ? port : json_null()));
    json_set(json, "target_protocol", json_text(json_get_text(session->spec, "protocol")));
    json_set(json, "target_path", json_text(json_get_text(session->spec, "path")));
    return json;
}

static int read_terminal_size(const json_t *body, const char *name, CommandSpec *spec, Error *err)
{
    AUTO(free) char *columns = text_printf("%s.cols", name), *rows = text_printf("%s.rows", name);
    json_t *size = NULL;
    int found = field_object(body, name, &size, err);

    if (found <= 0)
        return found;
    if (field_require(size, columns, err) < 0 || field_require(size, rows, err) < 0 ||
        field_number(size, columns, 1, UINT16_MAX, &spec->columns, err) < 0)
        return -1;
    return field_number(size, rows, 1, UINT16_MAX, &spec->rows, err);
}

static int read_command(const json_t *body, const char *size_name, CommandSpec *spec, Error *err)
{
    if (field_array(body, "command", &spec->argv, err) < 0 || field_text(body, "cwd", &spec->cwd, err) < 0 ||
        field_object(body, "env", &spec->env, err) < 0 || field_text(body, "user", &spec->user, err) < 0 ||
        field_duration(body, "timeout", &spec->timeout, err) < 0 ||
        field_flag(body, "stdin", &spec->has_stdin, err) < 0)
        return -1;
    return read_terminal_size(body, size_name, spec, err);
}

static int create_process(Request *request, bool is_streamed, SessionRecord *session, Error *err)
{
    CommandSpec spec = {0};

    if (field_require(request->body, "command", err) < 0 || read_command(request->body, "pty", &spec, err) < 0)
        return -1;
    if (is_streamed && spec.columns)
        return error_field(err, ERROR_INVALID, "pty", "only a WebSocket can start a command on a terminal");
    return session_for_command(&request->caller, request_sandbox(request), SESSION_PROCESS, &spec, &request->key,
                               session, err);
}

static int reply_command(Request *request, const SessionRecord *session, Error *err)
{
    json_t *command = common_json(request, session, "session_id");

    return request_wants_events(request) ? stream_command(request, session, command, err)
                                         : reply_json(request, 201, command, err);
}

int create_command(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);

    if (mark)
        return resume_events(request, mark, err);
    return create_process(request, request_wants_events(request), &session, err) < 0
               ? -1
               : reply_command(request, &session, err);
}

int attach_to_process(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);

    if (mark)
        return resume_events(request, mark, err);
    if (session_for_process(&request->caller, request_sandbox(request), request_parameter(request, "process_id"),
                            &request->key, &session, err) < 0)
        return -1;
    return reply_command(request, &session, err);
}

int create_process_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};

    return create_process(request, false, &session, err) < 0
               ? -1
               : reply_json(request, 201, session_json(request, &session), err);
}

int create_terminal_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    CommandSpec spec = {.columns = DEFAULT_COLUMNS, .rows = DEFAULT_ROWS};

    if (read_command(request->body, "size", &spec, err) < 0 ||
        session_for_command(&request->caller, request_sandbox(request), SESSION_TERMINAL, &spec, &request->key,
                            &session, err) < 0)
        return -1;
    return reply_json(request, 201, session_json(request, &session), err);
}

int create_watch_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    WatchSpec spec = {0};

    if (field_required_text(request->body, "path", &spec.path, err) < 0 ||
        field_text(request->body, "user", &spec.user, err) < 0 ||
        field_flag(request->body, "recursive", &spec.recursive, err) < 0 ||
        session_for_watch(&request->caller, request_sandbox(request), &spec, &request->key, &session, err) < 0)
        return -1;
    return reply_json(request, 201, session_json(request, &session), err);
}

int list_sessions(Request *request, Error *err)
{
    static const char *const unbuilt_kinds[] = {"protocol", NULL};
    const char *kind = query_text(request, "kind");
    AUTO_RECORDS Records records = {0};
    Page page;

    if (kind && text_index(SESSION_KIND_NAMES, kind) < 0 && text_index(unbuilt_kinds, kind) < 0)
        return error_field(err, ERROR_INVALID, "kind", "kind must be process, terminal, file_watch or port");
    if (query_page(request, &page, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    if (session_list(&request->caller, request_sandbox(request), kind, &page, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const SessionRecord *session = (SessionRecord *)records.items + i;

        if (!page_add(&reply, session_json(request, session), session->created_at, session->id.text))
            break;
    }
    return reply_page(request, &reply, err);
}

int get_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};

    if (session_get(&request->caller, request_sandbox(request), request_parameter(request, "session_id"), &session,
                    err) < 0)
        return -1;
    return reply_json(request, 200, session_json(request, &session), err);
}

int revoke_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};

    if (session_revoke(&request->caller, request_sandbox(request), request_parameter(request, "session_id"), &session,
                       err) < 0)
        return -1;
    return reply_json(request, 200, session_json(request, &session), err);
}
