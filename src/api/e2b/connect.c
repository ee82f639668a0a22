#include "api/e2b/connect.h"

#include "base/text.h"
#include "base/thread.h"
#include "http/forward.h"

#define STREAM_TYPE "application/connect+json"

enum {
    PING_SECONDS_DEFAULT = 90,
    PING_SECONDS_MAX = 3600,
    SMALL_MESSAGE_MAX = 2 * 1024 * 1024,
    LARGE_MESSAGES_MAX = 12, /* in memory at once */
    LARGE_MESSAGES_PER_TENANT_MAX = 3,
    INPUT_SILENCE_MAX = 10 * 60 * 1000, /* of a client that streams; they send a keepalive every minute */
};

#define TIMEOUT_MAX 9999999999ULL /* the protocol allows ten digits */

static struct {
    pthread_mutex_t lock;
    Strings tenants; /* one for each */
} large_messages = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool take_place(const Id *tenant)
{
    LOCK(&large_messages.lock);
    size_t own = 0;

    for (size_t i = 0; i < large_messages.tenants.count; i++)
        own += text_equal(large_messages.tenants.items[i], tenant->text);
    if (own == LARGE_MESSAGES_PER_TENANT_MAX || large_messages.tenants.count == LARGE_MESSAGES_MAX)
        return false;
    strings_add(&large_messages.tenants, tenant->text);
    return true;
}

/* For a request that has gathered this much of a message. */
static int make_room(E2bRequest *request, size_t size, Error *err)
{
    if (size > CONNECT_MESSAGE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the message is larger than %d bytes", CONNECT_MESSAGE_MAX);
    if (size <= SMALL_MESSAGE_MAX || request->holds_large_message)
        return 0;
    if (!take_place(&request->caller.tenant))
        return error_set(err, ERROR_BUSY, "too many large messages at once: send input in smaller pieces");
    request->holds_large_message = true;
    return 0;
}

void connect_release(E2bRequest *request)
{
    if (!request->holds_large_message)
        return;

    LOCK(&large_messages.lock);

    strings_remove(&large_messages.tenants, request->caller.tenant.text);
    request->holds_large_message = false;
}

int connect_receive(E2bRequest *request, EnvelopeReader *reader, json_t **message, Error *err)
{
    Wait patience = wait_for(request->route->body == E2B_CLIENT_STREAM ? INPUT_SILENCE_MAX : 0);
    Bytes bytes;
    int found;

    /* The client's last message is done with. */
    if (request->route->body == E2B_CLIENT_STREAM && request->holds_large_message) {
        envelope_reader_shrink(reader);
        connect_release(request);
    }
    while ((found = envelope_next(reader, &bytes, err)) == 0) {
        if (make_room(request, reader->input.size - reader->taken, err) < 0)
            return -1;

        int more = http_receive(request->exchange, &bytes, err);

        if (more > 0)
            envelope_feed(reader, bytes);
        else if (more == 0)
            return envelope_finish(reader, err);
        else if (err->kind != ERROR_TIMEOUT || wait_is_over(patience))
            return -1;
    }
    return found > 0 && (*message = http_parse_object(bytes, err)) ? 1 : -1;
}

static int read_only_message(E2bRequest *request, Error *err)
{
    AUTO_ENVELOPE_READER EnvelopeReader reader = {.limit = CONNECT_MESSAGE_MAX};
    AUTO(json_decref) json_t *extra = NULL;
    int first = connect_receive(request, &reader, &request->body, err);
    int second = first > 0 ? connect_receive(request, &reader, &extra, err) : first;

    if (second < 0)
        return -1;
    return first == 0 || second > 0 ? error_set(err, ERROR_INVALID, "this call takes exactly one message") : 0;
}

static int read_unary(E2bRequest *request, Error *err)
{
    AUTO_BUFFER Buffer text = {0};
    Bytes piece;
    int more;

    while ((more = http_receive(request->exchange, &piece, err)) > 0) {
        if (make_room(request, text.size + piece.size, err) < 0)
            return -1;
        buffer_append(&text, piece.data, piece.size);
    }
    return more == 0 && (request->body = http_parse_object(buffer_bytes(&text), err)) ? 0 : -1;
}

int connect_read_request(E2bRequest *request, Error *err)
{
    E2bBody kind = request->route->body;
    const char *type = kind == E2B_UNARY ? "application/json" : STREAM_TYPE;

    if (!http_header_lists(request->exchange->head, "Content-Type", type))
        return error_set(err, ERROR_MEDIA_TYPE, "send this call as %s: Berth does not support binary protobuf", type);
    if (kind == E2B_UNARY)
        return read_unary(request, err);
    return kind == E2B_SERVER_STREAM ? read_only_message(request, err) : 0;
}

static int read_header_number(const E2bRequest *request, const char *name, uint64_t max, uint64_t *value, Error *err)
{
    const char *text = http_header(request->exchange->head, name);

    if (text && !text_to_number(text, max, value))
        return error_set(err, ERROR_INVALID, "%s must be a whole number, at most %ju", name, (uintmax_t)max);
    return 0;
}

int connect_stream_init(ConnectStream *stream, E2bRequest *request, Error *err)
{
    uint64_t timeout = 0, ping = 0;
    int64_t now = clock_monotonic();

    if (read_header_number(request, "Connect-Timeout-Ms", TIMEOUT_MAX, &timeout, err) < 0 ||
        read_header_number(request, "Keepalive-Ping-Interval", PING_SECONDS_MAX, &ping, err) < 0)
        return -1;
    *stream = (ConnectStream){.request = request,
                              .timeout = (int64_t)timeout,
                              .deadline = timeout ? now + (int64_t)timeout : NO_DEADLINE,
                              .ping_interval = SECONDS(ping ? ping : PING_SECONDS_DEFAULT),
                              .sent_at = now};
    return 0;
}

int connect_stream_resume(ConnectStream *stream, E2bRequest *request, const json_t *mark, Error *err)
{
    if (connect_stream_init(stream, request, err) < 0)
        return -1;
    if (stream->timeout)
        stream->deadline = clock_monotonic() + json_get_number(mark, "left");
    return 0;
}

void connect_mark(const ConnectStream *stream, json_t *mark)
{
    if (mark && stream->timeout)
        json_set(mark, "left", json_integer(stream->deadline - clock_monotonic()));
    forward_mark(stream->request->exchange, mark);
}

void connect_stream_free(ConnectStream *stream)
{
    buffer_free(&stream->out);
}

static void queue(ConnectStream *stream, uint8_t flags, json_t *message)
{
    size_t start = envelope_open(&stream->out, flags);

    json_append(&stream->out, message);
    envelope_close(&stream->out, start);
    json_decref(message);
}

void connect_queue(ConnectStream *stream, json_t *message)
{
    queue(stream, ENVELOPE_MESSAGE, message);
}

int connect_flush(ConnectStream *stream, Error *err)
{
    HttpExchange *exchange = stream->request->exchange;

    if (stream->out.size == 0)
        return 0;
    if (exchange->state == RESPONSE_NONE) {
        /* This tells nginx, should it stand in front, not to hold messages back. */
        http_add_header(exchange, "X-Accel-Buffering", "no");
        if (http_stream_begin(exchange, 200, STREAM_TYPE, err) < 0)
            return -1;
    }

    int result = http_stream_write(exchange, buffer_bytes(&stream->out), err);

    /* The client may have part of a message, so nothing can follow. */
    if (result < 0)
        exchange->state = RESPONSE_COMPLETE;
    stream->out.size = 0;
    stream->sent_at = clock_monotonic();
    return result;
}

Wait connect_wait(const ConnectStream *stream)
{
    return (Wait){MIN(stream->deadline, stream->sent_at + stream->ping_interval), -1};
}

int connect_keep_up(ConnectStream *stream, const char *ping, Error *err)
{
    if (stream->out.size == 0 && clock_monotonic() >= stream->sent_at + stream->ping_interval) {
        size_t start = envelope_open(&stream->out, ENVELOPE_MESSAGE);

        buffer_append_text(&stream->out, ping);
        envelope_close(&stream->out, start);
    }
    if (connect_flush(stream, err) < 0)
        return -1;
    return clock_monotonic() < stream->deadline ? 0 : error_set(err, ERROR_TIMEOUT, "the call's time is up");
}

static int end_with(ConnectStream *stream, json_t *message, Error *err)
{
    queue(stream, ENVELOPE_END, message);
    return connect_flush(stream, err) < 0 ? -1 : http_stream_end(stream->request->exchange, err);
}

int connect_end(ConnectStream *stream, Error *err)
{
    return end_with(stream, json_object(), err);
}

static int status_of(const char *code)
{
    static const struct {
        const char *code;
        int status;
    } statuses[] = {
        {"invalid_argument", 400},   {"failed_precondition", 400}, {"unauthenticated", 401},
        {"permission_denied", 403},  {"not_found", 404},           {"already_exists", 409},
        {"resource_exhausted", 429}, {"unimplemented", 501},       {"unavailable", 503},
        {"deadline_exceeded", 504},
    };

    FOR_EACH (entry, statuses) {
        if (text_equal(entry->code, code))
            return entry->status;
    }
    return 500;
}

void connect_fail(E2bRequest *request, const char *code, const char *message)
{
    AUTO_CONNECT_STREAM ConnectStream stream = {.request = request};
    Error unsent;

    if (request->exchange->state == RESPONSE_COMPLETE)
        return;

    json_t *error = json_pack("{ss so}", "code", code, "message", json_text(message));

    if (request->route->body == E2B_UNARY)
        e2b_reply(request, status_of(code), error, &unsent);
    else
        end_with(&stream, json_pack("{so}", "error", error), &unsent);
}
