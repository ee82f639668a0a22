/*
 * A session on a WebSocket. One thread serves both directions. While input is on its way to the process no frame is
 * read, so a process that does not read holds its client back, and output flows all the same.
 */
#include <stdatomic.h>

#include "api/native/handlers.h"
#include "api/native/relay.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/sessions.h"
#include "http/forward.h"
#include "http/websocket.h"

enum {
    TOKEN_TIMEOUT = 10 * 1000,
    UNAUTHENTICATED_MAX = 64,
    UNANSWERED_PINGS_MAX = 3,
};

typedef struct {
    Relay relay; /* first, so that its callback can find the rest */
    WebSocket socket;
    SessionRecord session;
    AttachOptions options;
    const char *acknowledgement; /* the frame that the input under way will get, */
    int64_t sequence;            /* and its number */
    int unanswered_pings;
    bool is_closing;
} Peer;

typedef int FrameHandler(Peer *peer, const json_t *frame, int64_t sequence, Error *err);

/* A message is done with once it is whole, and the process has had the input in it. */
static void note_taken(Peer *peer)
{
    const Attachment *attachment = peer->relay.attachment;

    if (attachment && !attachment_is_writing(attachment) && !peer->socket.partial)
        forward_take(peer->relay.request->exchange, peer->socket.received);
}

static int send_as_message(Relay *relay, const char *type, uint64_t id, Bytes json, Error *err)
{
    (void)type, (void)id;
    note_taken((Peer *)relay);
    return websocket_send(&((Peer *)relay)->socket, WEBSOCKET_TEXT, json, wait_for(HTTP_WRITE_TIMEOUT), err);
}

static int acknowledge(Peer *peer, const char *type, int64_t sequence, Error *err)
{
    return relay_frame(&peer->relay, type, json_pack("{sI}", "seq", (json_int_t)sequence), err);
}

static int queue_input(Peer *peer, int64_t offset, Bytes data, bool then_close, int64_t sequence, Error *err)
{
    if (peer->session.kind == SESSION_FILE_WATCH)
        return error_set(err, ERROR_INVALID, "a watch takes no input");
    peer->acknowledgement = then_close ? "control_accepted" : "input_accepted";
    peer->sequence = sequence;
    attachment_write(peer->relay.attachment, offset, data, then_close);
    return 0;
}

static int on_input(Peer *peer, const json_t *frame, int64_t sequence, Error *err)
{
    AUTO_BUFFER Buffer data = {0};
    int64_t offset = -1;

    if (field_base64(frame, "data_base64", &data, err) < 0 ||
        field_number(frame, "offset", 0, INT64_MAX / 2, &offset, err) < 0)
        return -1;
    return queue_input(peer, offset, buffer_bytes(&data), false, sequence, err);
}

static int on_close_stdin(Peer *peer, const json_t *frame, int64_t sequence, Error *err)
{
    (void)frame;
    return queue_input(peer, -1, (Bytes){0}, true, sequence, err);
}

static int on_resize(Peer *peer, const json_t *frame, int64_t sequence, Error *err)
{
    const SessionRecord *session = &peer->session;
    int64_t columns = 0, rows = 0;

    (void)sequence;
    if (field_require(frame, "cols", err) < 0 || field_require(frame, "rows", err) < 0 ||
        field_number(frame, "cols", 1, UINT16_MAX, &columns, err) < 0 ||
        field_number(frame, "rows", 1, UINT16_MAX, &rows, err) < 0)
        return -1;
    return process_resize(&(Caller){.control = peer->relay.request->caller.control, .tenant = session->tenant},
                          session->sandbox.text, session->process.text, columns, rows, err);
}

static int on_signal(Peer *peer, const json_t *frame, int64_t sequence, Error *err)
{
    const SessionRecord *session = &peer->session;
    int64_t signal = 0;

    if (field_require(frame, "signal", err) < 0 || field_number(frame, "signal", 1, SIGNAL_MAX, &signal, err) < 0 ||
        process_signal(&(Caller){.control = peer->relay.request->caller.control, .tenant = session->tenant},
                       session->sandbox.text, session->process.text, (int)signal, err) < 0)
        return -1;
    return acknowledge(peer, "control_accepted", sequence, err);
}

static int on_heartbeat(Peer *peer, const json_t *frame, int64_t sequence, Error *err)
{
    (void)frame;
    return acknowledge(peer, "control_accepted", sequence, err);
}

static int on_close(Peer *peer, const json_t *frame, int64_t sequence, Error *err)
{
    (void)frame, (void)sequence;
    peer->is_closing = true;
    return relay_frame(&peer->relay, "closed", json_pack("{ss}", "reason", "client_closed"), err);
}

static int on_second_attach(Peer *peer, const json_t *frame, int64_t sequence, Error *err)
{
    (void)peer, (void)frame, (void)sequence;
    return error_set(err, ERROR_INVALID, "this socket is attached already");
}

static const struct {
    const char *type;
    FrameHandler *handle;
    const char *error_code;
} FRAMES[] = {
    {"input", on_input, "input_not_supported"},       {"close_stdin", on_close_stdin, "input_not_supported"},
    {"resize", on_resize, "invalid_resize"},          {"signal", on_signal, "attach_frame_invalid"},
    {"heartbeat", on_heartbeat, "internal"},          {"close", on_close, "internal"},
    {"attach", on_second_attach, "already_attached"},
};

/* A frame that is wrong gets an error, and the stream goes on. */
static int handle_message(Peer *peer, Error *err)
{
    Error refusal;
    AUTO(json_decref) json_t *frame = json_parse_request(buffer_bytes(&peer->socket.message), &refusal);
    const char *type = json_get_text(frame, "type");

    FOR_EACH (known, FRAMES) {
        if (!text_equal(known->type, type))
            continue;
        if (known->handle(peer, frame, json_get_number(frame, "seq"), &refusal) == 0)
            return 0;
        if (forward_will_resume(peer->relay.request->exchange, &refusal)) {
            *err = refusal;
            return -1;
        }
        return relay_error(&peer->relay, refusal.errnum == ENOTTY ? "resize_not_supported" : known->error_code,
                           &refusal, err);
    }
    if (frame)
        error_set(&refusal, ERROR_INVALID,
                  "a frame's type must be input, close_stdin, resize, signal, heartbeat or close");
    return relay_error(&peer->relay, "attach_frame_invalid", &refusal, err);
}

static int receive(Peer *peer, Error *err)
{
    int kind = websocket_receive(&peer->socket, wait_for(HTTP_BODY_TIMEOUT), err);
    Error refusal;

    peer->unanswered_pings = 0;
    if (kind == WEBSOCKET_BINARY) {
        error_set(&refusal, ERROR_INVALID, "frames must be JSON text");
        return relay_error(&peer->relay, "binary_client_frames_not_supported", &refusal, err);
    }
    if (kind < 0 || (kind > 0 && handle_message(peer, err) < 0))
        return -1;
    /* Some frames get no answer. */
    note_taken(peer);
    return forward_flush(peer->relay.request->exchange, err);
}

static int deliver(Peer *peer, const Event *event, Error *err)
{
    Error refusal;

    if (event->type == EVENT_INPUT_WRITTEN)
        return acknowledge(peer, peer->acknowledgement, peer->sequence, err);
    if (event->type == EVENT_INPUT_REFUSED) {
        error_set(&refusal, ERROR_INVALID, "%s", event->text);
        return relay_error(&peer->relay, "input_not_supported", &refusal, err);
    }

    int more = relay_event(&peer->relay, event, err);

    peer->is_closing |= more == 0;
    return MIN(more, 0);
}

/* A client that has vanished must not hold the process's input for long. */
static int ping(Peer *peer, Error *err)
{
    if (!attachment_is_writing(peer->relay.attachment) && ++peer->unanswered_pings > UNANSWERED_PINGS_MAX)
        return error_set(err, ERROR_CLOSED, "the client does not answer");
    return websocket_send(&peer->socket, WEBSOCKET_PING, (Bytes){0}, wait_for(HTTP_WRITE_TIMEOUT), err);
}

static int converse(Peer *peer, Error *err)
{
    while (!peer->is_closing) {
        bool is_reading = !attachment_is_writing(peer->relay.attachment);
        bool has_input = is_reading && http_reader_has_input(peer->socket.reader);
        struct pollfd client = http_hangup(peer->relay.request->exchange);
        Event event;

        client.events |= is_reading ? POLLIN : 0;
        if (attachment_next(peer->relay.attachment, &client, wait_for(has_input ? 0 : KEEP_ALIVE_INTERVAL), &event,
                            err) < 0)
            return relay_failure(&peer->relay, NULL, err);
        if (deliver(peer, &event, err) < 0)
            return -1;
        if (client.revents && !is_reading)
            return error_set(err, ERROR_CLOSED, "the client has gone");
        if (!peer->is_closing && (has_input || client.revents ? receive(peer, err)
                                  : event.type == EVENT_NONE  ? ping(peer, err)
                                                              : 0) < 0)
            return -1;
    }
    return 0;
}

static int authenticate(Peer *peer, const char *token, Error *err)
{
    const Request *request = peer->relay.request;

    if (session_authenticate(request->caller.control, request_parameter(request, "session_id"), token, &peer->session,
                             err) < 0)
        return -1;
    return http_trust_as(request->exchange, peer->session.tenant.text, err);
}

static int read_first_frame(Peer *peer, const char **code, Error *err)
{
    Wait wait = wait_for(TOKEN_TIMEOUT);
    int64_t cursor = (int64_t)peer->options.cursor;
    const char *token = "";
    int kind;

    while ((kind = websocket_receive(&peer->socket, wait, err)) == 0)
        continue;
    *code = kind < 0 ? "attach_deadline_exceeded" : "attach_required";

    AUTO(json_decref)
    json_t *frame = kind == WEBSOCKET_TEXT ? json_parse_request(buffer_bytes(&peer->socket.message), err) : NULL;

    if (!text_equal(json_get_text(frame, "type"), "attach"))
        return error_set(err, ERROR_INVALID, "send {\"type\": \"attach\", \"token\": TOKEN} first, within %d s",
                         TOKEN_TIMEOUT / 1000);
    *code = "attach_frame_invalid";
    if (field_required_text(frame, "token", &token, err) < 0 ||
        field_number(frame, "last_event_id", 0, INT64_MAX, &cursor, err) < 0)
        return -1;
    *code = NULL;
    peer->options.cursor = (uint64_t)cursor;
    return authenticate(peer, token, err);
}

static int authenticate_by_frame(Peer *peer, Error *err)
{
    static atomic_int waiting;
    const char *code = "too_many_unauthenticated_sockets";
    int result = ++waiting > UNAUTHENTICATED_MAX ? error_set(err, ERROR_BUSY, "too many sockets have sent no token")
                                                 : read_first_frame(peer, &code, err);

    waiting--;
    if (result < 0)
        relay_failure(&peer->relay, code, err);
    return result;
}

/* A browser can set no header but this one. A protocol that ends in a token carries it; the first other one is
 * confirmed. */
static void read_protocols(char *list, const char **token, const char **confirmed)
{
    const char *carrier = NULL;
    char *position;

    for (char *name = strtok_r(list, ", \t", &position); name; name = strtok_r(NULL, ", \t", &position)) {
        if (strstr(name, TOKEN_PREFIX))
            carrier = name;
        else if (!*confirmed)
            *confirmed = name;
    }
    *confirmed = *confirmed ? *confirmed : carrier;
    *token = *token || !carrier ? *token : strstr(carrier, TOKEN_PREFIX);
}

static int serve(Peer *peer, Error *err)
{
    Request *request = peer->relay.request;
    const char *protocols = http_header(request->exchange->head, "Sec-WebSocket-Protocol");
    AUTO(free) char *list = text_duplicate(protocols ? protocols : "");
    const char *token = request_bearer(request), *protocol = NULL;

    read_protocols(list, &token, &protocol);
    /* Until it is attached, another worker could only start it afresh. */
    forward_mark(request->exchange, json_object());
    if (query_text(request, "token"))
        return error_set(err, ERROR_INVALID, "a token must not be in the URL, where logs keep it");
    if (read_cursor(http_header(request->exchange->head, "Last-Event-ID"), &peer->options, err) < 0 ||
        (token && authenticate(peer, token, err) < 0) ||
        websocket_accept(&peer->socket, request->exchange, protocol, err) < 0 ||
        (!token && authenticate_by_frame(peer, err) < 0))
        return -1;
    if (!(peer->relay.attachment = attachment_open(request->caller.control, &peer->session, &peer->options, err))) {
        relay_failure(&peer->relay, NULL, err);
        return -1;
    }
    return relay_attached(&peer->relay, err) < 0 ? -1 : converse(peer, err);
}

static int resume(Peer *peer, const json_t *mark, Error *err)
{
    HttpExchange *exchange = peer->relay.request->exchange;

    if (relay_resume(&peer->relay, &peer->session, (AttachOptions){.writes = true, .mark = mark}, err) < 0 &&
        forward_is_for_another(exchange, err))
        return -1;
    if (websocket_accept(&peer->socket, exchange, NULL, err) < 0)
        return -1;
    return peer->relay.attachment ? converse(peer, err) : relay_failure(&peer->relay, NULL, err);
}

int attach_socket(Request *request, Error *err)
{
    Peer peer = {.relay = {.request = request, .session = &peer.session, .send = send_as_message},
                 .options = {.writes = true}};
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);
    int result = json_object_size(mark) > 0 ? resume(&peer, mark, err) : serve(&peer, err);

    relay_free(&peer.relay);
    if (result < 0 && forward_will_resume(request->exchange, err))
        forward_hand_over(request->exchange);
    else if (request->exchange->state == RESPONSE_UPGRADED)
        websocket_close(&peer.socket);
    websocket_free(&peer.socket);
    session_record_free(&peer.session);
    return result;
}
