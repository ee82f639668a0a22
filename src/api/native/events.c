/* A session as server-sent events. */
#include "api/native/handlers.h"
#include "api/native/relay.h"
#include "control/sessions.h"

static int send_as_event(Relay *relay, const char *type, uint64_t id, Bytes json, Error *err)
{
    AUTO_BUFFER Buffer event = {0};

    event_append(&event, type, id, json);
    return http_stream_write(relay->request->exchange, buffer_bytes(&event), err);
}

static int relay_all(Relay *relay, Attachment *attachment, Error *err)
{
    struct pollfd hangup = http_hangup(relay->request->exchange);
    Event event;
    int more = 1;

    while (more > 0) {
        if (attachment_next(attachment, &hangup, wait_for(KEEP_ALIVE_INTERVAL), &event, err) < 0)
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
    Relay relay = {request, session, send_as_event, {0}};
    AttachOptions options = {0};

    if (read_cursor(http_header(request->exchange->head, "Last-Event-ID"), &options, err) < 0)
        return -1;

    AUTO(attachment_close) Attachment *attachment = attachment_open(request->caller.control, session, &options, err);
    bool is_whole = attachment && events_begin(request, status, err) == 0 &&
                    (!command || relay_frame(&relay, "command", json_pack("{sO}", "command", command), err) == 0) &&
                    relay_attached(&relay, err) == 0 && relay_all(&relay, attachment, err) == 0;

    buffer_free(&relay.text);
    return is_whole ? http_stream_end(request->exchange, err) : -1;
}

int stream_command(Request *request, const SessionRecord *session, json_t *command, Error *err)
{
    AUTO(json_decref) json_t *owned = command;

    return stream(request, session, 201, owned, err);
}

int stream_session(Request *request, Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = {0};
    const char *token = request_bearer(request);

    if (!token)
        return error_set(err, ERROR_UNAUTHORIZED, "send the session's attach token as \"Authorization: Bearer TOKEN\"");
    if (session_authenticate(request->caller.control, request_parameter(request, "session_id"), token, &session, err) <
        0)
        return -1;
    http_trust(request->exchange);
    return stream(request, &session, 200, NULL, err);
}
