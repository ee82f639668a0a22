#include "http/exchange.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "http/forward.h"

enum {
    HEADER_VALUE_MAX = 1024,
};

static const char *reason_phrase(int status)
{
    static const struct {
        int status;
        const char *phrase;
    } phrases[] = {
        {101, "Switching Protocols"},
        {200, "OK"},
        {201, "Created"},
        {202, "Accepted"},
        {204, "No Content"},
        {206, "Partial Content"},
        {301, "Moved Permanently"},
        {302, "Found"},
        {304, "Not Modified"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {403, "Forbidden"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {409, "Conflict"},
        {412, "Precondition Failed"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {422, "Unprocessable Content"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {500, "Internal Server Error"},
        {501, "Not Implemented"},
        {502, "Bad Gateway"},
        {503, "Service Unavailable"},
    };

    FOR_EACH (entry, phrases) {
        if (entry->status == status)
            return entry->phrase;
    }
    return "";
}

static int flush(HttpExchange *exchange, Error *err)
{
    int result =
        stream_write(exchange->reader->stream, buffer_bytes(&exchange->out), wait_for(HTTP_WRITE_TIMEOUT), err);

    exchange->out.size = 0;
    if (result < 0) {
        exchange->keep_alive = false;
        return error_as(err, ERROR_CLOSED);
    }
    return 0;
}

int http_trust_as(HttpExchange *exchange, const char *party, Error *err)
{
    if (!exchange->keep_place(exchange->connection, party))
        return error_set(err, ERROR_BUSY, "the server is nearly full, and %s has its share of the connections", party);
    if (exchange->is_forwarded && exchange->state == RESPONSE_NONE) {
        buffer_printf(&exchange->out, "HTTP/1.1 %d Processing\r\n\r\n", FORWARD_TRUSTED);
        flush(exchange, &(Error){0});
    }
    return 0;
}

void http_trust(HttpExchange *exchange)
{
    http_trust_as(exchange, NULL, &(Error){0});
}

int http_allow_body(HttpExchange *exchange, Error *err)
{
    if (exchange->continued || exchange->head->is_http_1_0 ||
        !http_header_lists(exchange->head, "Expect", "100-continue"))
        return 0;
    exchange->continued = true;
    buffer_append_text(&exchange->out, "HTTP/1.1 100 Continue\r\n\r\n");
    return flush(exchange, err);
}

/* Whatever goes wrong with a request's body is the client's doing. */
static int body_failed(Error *err)
{
    if (err->kind == ERROR_TIMEOUT)
        return error_set(err, ERROR_TIMEOUT, "the request's body did not arrive within %d s", HTTP_BODY_TIMEOUT / 1000);
    return err->kind == ERROR_TOO_LARGE ? -1 : error_as(err, ERROR_INVALID);
}

int http_receive(HttpExchange *exchange, Bytes *piece, Error *err)
{
    if (http_allow_body(exchange, err) < 0)
        return -1;

    int more = http_read_body(exchange->reader, piece, wait_for(HTTP_BODY_TIMEOUT), err);

    return more < 0 ? body_failed(err) : more;
}

int http_receive_all(HttpExchange *exchange, size_t limit, Buffer *body, Error *err)
{
    if (exchange->head->content_length > (int64_t)limit)
        return error_set(err, ERROR_TOO_LARGE, "the body is larger than %zu bytes", limit);
    if (http_allow_body(exchange, err) < 0)
        return -1;
    return http_read_whole_body(exchange->reader, limit, body, wait_for(HTTP_BODY_TIMEOUT), err) < 0 ? body_failed(err)
                                                                                                     : 0;
}

void http_add_header(HttpExchange *exchange, const char *name, const char *format, ...)
{
    char value[HEADER_VALUE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    text_flatten(value);
    buffer_printf(&exchange->headers, "%s: %s\r\n", name, value);
}

static void write_head(HttpExchange *exchange, int status, const char *content_type, ResponseState state)
{
    /* With some of the request unread, there is no telling where the next one starts. */
    exchange->keep_alive &= exchange->reader->done;
    exchange->state = state;
    exchange->status = status;
    exchange->answered_at_ns = clock_monotonic_ns();
    if (content_type)
        http_add_header(exchange, "Content-Type", "%s", content_type);
    if (exchange->has_records && state != RESPONSE_COMPLETE)
        http_add_header(exchange, FORWARD_RECORDS, "1");
    if (!exchange->keep_alive && state != RESPONSE_UPGRADED)
        http_add_header(exchange, "Connection", "close");
    buffer_printf(&exchange->out, "HTTP/1.1 %d %s\r\n%s\r\n", status, reason_phrase(status),
                  buffer_text(&exchange->headers));
}

static void choose_framing(HttpExchange *exchange, int status, int64_t size)
{
    if (status == 204 || status == 304 || text_equal(exchange->head->method, "HEAD"))
        exchange->framing = FRAMING_NO_BODY;
    else
        exchange->framing = size < 0 && !exchange->head->is_http_1_0 ? FRAMING_CHUNKED : FRAMING_PLAIN;
    if (exchange->framing == FRAMING_CHUNKED)
        http_add_header(exchange, "Transfer-Encoding", "chunked");
    else if (size >= 0 && status != 204 && status != 304)
        http_add_header(exchange, "Content-Length", "%jd", (intmax_t)size);
}

static int write_chunk(HttpExchange *exchange, Bytes piece, Error *err)
{
    if (exchange->framing == FRAMING_CHUNKED)
        buffer_printf(&exchange->out, "%zx\r\n", piece.size);
    if (exchange->framing != FRAMING_NO_BODY)
        buffer_append(&exchange->out, piece.data, piece.size);
    if (exchange->framing == FRAMING_CHUNKED)
        buffer_append_text(&exchange->out, "\r\n");
    return flush(exchange, err);
}

int http_respond(HttpExchange *exchange, int status, const char *content_type, Bytes body, Error *err)
{
    choose_framing(exchange, status, (int64_t)body.size);
    write_head(exchange, status, content_type, RESPONSE_COMPLETE);
    return write_chunk(exchange, body, err);
}

int http_stream_begin_sized(HttpExchange *exchange, int status, const char *content_type, int64_t size, Error *err)
{
    choose_framing(exchange, status, size);
    write_head(exchange, status, content_type, RESPONSE_STREAMING);
    return flush(exchange, err);
}

int http_stream_begin(HttpExchange *exchange, int status, const char *content_type, Error *err)
{
    return http_stream_begin_sized(exchange, status, content_type, -1, err);
}

int http_stream_write(HttpExchange *exchange, Bytes piece, Error *err)
{
    AUTO_BUFFER Buffer record = {0};

    if (piece.size == 0)
        return 0;
    if (exchange->has_records)
        forward_append_record(exchange, piece, &record);
    return write_chunk(exchange, exchange->has_records ? buffer_bytes(&record) : piece, err);
}

int http_stream_end(HttpExchange *exchange, Error *err)
{
    exchange->state = RESPONSE_COMPLETE;
    return write_chunk(exchange, (Bytes){0}, err);
}

int http_switch_protocols(HttpExchange *exchange, Error *err)
{
    write_head(exchange, 101, NULL, RESPONSE_UPGRADED);
    return flush(exchange, err);
}

struct pollfd http_hangup(const HttpExchange *exchange)
{
    return (struct pollfd){.fd = exchange->reader->stream->fd, .events = POLLRDHUP};
}
