/* A session as server-sent events. */
#include "api/native/handlers.h"
#include "api/native/relay.h"
#include "control/sessions.h"
#include "http/forward.h"

static int send_as_event(Relay *relay, const char *type, uint64_t id, Bytes json, Error *err)
{
    AUTO_BUFFER Buffer event = {0};

    event_append(&event, type, id, json);
    return http_stream_write(relay->request->exchange, buffer_bytes(&event), err);
}

static int relay_all(Relay *relay, Error *err)
{
    struct pollfd hangup = http_hangup(relay->request->exchange);
    Event event;
    int more = 1;

    while (more > 0) {
        if (attachment_next(relay->attachment, &hangup, wait_for(KEEP_ALIVE_INTERVAL), &event, err) < 0)
            return relay_failure(relay, NULL, err);
        if (event.type != EVENT_NONE)
            more = relay_event(relay, &event, err);
        else if (hangup.revents)
            return error_set(err, ERROR_CLOSED, "the client has gone");
        else if (events_keep_alive(relay->request, err) < 0)
            return -1;
    }
    return more;
}

/* The attach comes first, so that what is wrong with the command is an HTTP error. */
static int stream(Request *request, const SessionRecord *session, int status, json_t *command, Error *err)
{
    __attribute__((cleanup(relay_free))) Relay relay = {.request = request, .session = session, .send = send_as_event};
    AttachOptions options = {0};

    if (read_cursor(http_header(request->exchange->head, "Last-Event-ID"), &options, err) < 0 ||
        !(relay.attachment = attachment_open(request->caller.control, session, &options, err)))
        return -1;
    relay_mark(&relay);
    if (events_begin(request, status, err) < 0 ||
        (command && relay_frame(&relay, "command", json_pack("{sO}", "command", command), err) < 0) ||
        relay_attached(&relay, err) < 0 || relay_all(&relay, err) < 0)
        return -1;
    return http_stream_end(request->exchange, err);
}

/* The client has had the start of this response, so what is wrong now is told in the stream. */
int resume_events(Request *request, const json_t *mark, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    __attribute__((cleanup(relay_free))) Relay relay = {.request = request, .session = &session, .send = send_as_event};
    Error failure;

    if (relay_resume(&relay, &session, (AttachOptions){.mark = mark}, &failure) < 0 &&
        forward_is_for_another(request->exchange, &failure)) {
        *err = failure;
        return -1;
    }
    if (events_begin(request, 200, err) < 0 ||
        (relay.attachment ? relay_all(&relay, err) : relay_failure(&relay, NULL, &failure)) < 0)
        return -1;
    return http_stream_end(request->exchange, err);
}

int stream_command(Request *request, const SessionRecord *session, json_t *command, Error *err)
{
    AUTO(json_decref) json_t *owned = command;

    return stream(request, session, 201, owned, err);
}

int stream_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);
    const char *token = request_bearer(request);

    if (mark)
        return resume_events(request, mark, err);
    if (!token)
        return error_set(err, ERROR_UNAUTHORIZED, "send the session's attach token as \"Authorization: Bearer TOKEN\"");
    if (session_authenticate(request->caller.control, request_parameter(request, "session_id"), token, &session, err) <
            0 ||
        http_trust_as(request->exchange, session.tenant.text, err) < 0)
        return -1;
    return stream(request, &session, 200, NULL, err);
}
