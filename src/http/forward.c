#include "http/forward.h"

#include <strings.h>

#include "base/log.h"
#include "base/text.h"

#define PEER FORWARD_PREFIX "Peer"
#define SCHEME FORWARD_PREFIX "Scheme"
#define DOMAIN FORWARD_PREFIX "Domain"

enum {
    RECORD_LINE_MAX = HTTP_MARK_MAX + 48,
};

bool forward_is_private(const char *header_name)
{
    return strncasecmp(header_name, FORWARD_PREFIX, strlen(FORWARD_PREFIX)) == 0;
}

void forward_describe(const HttpExchange *exchange, const char *domain, Buffer *lines)
{
    buffer_printf(lines, PEER ": %ju\r\n" SCHEME ": %s\r\n" DOMAIN ": %s\r\n", (uintmax_t)exchange->peer,
                  exchange->is_tls ? "https" : "http", domain);
    buffer_printf(lines, FORWARD_REQUEST ": %s\r\n", log_context()->request);
}

/* Gives the size of the record that the bytes start with, or 0 if it is not whole yet. */
static ssize_t read_record(RecordReader *reader, Bytes bytes, Buffer *out, Error *err)
{
    const char *start = bytes.data, *end = memchr(start, '\n', MIN(bytes.size, RECORD_LINE_MAX));
    char line[RECORD_LINE_MAX], *mark = line;
    uint64_t size, taken, is_last;

    if (!end)
        return bytes.size < RECORD_LINE_MAX ? 0 : error_set(err, ERROR_PROTOCOL, "a record has no end to its mark");
    TEXT_FORMAT(line, "%.*s", (int)(end - start), start);

    const char *size_text = strsep(&mark, " "), *taken_text = strsep(&mark, " "), *last_text = strsep(&mark, " ");

    if (!mark || strlen(mark) >= HTTP_MARK_MAX || !text_to_number(size_text, FORWARD_RECORD_MAX, &size) ||
        !text_to_number(taken_text, UINT64_MAX, &taken) || !text_to_number(last_text, 1, &is_last))
        return error_set(err, ERROR_PROTOCOL, "a record is malformed");

    size_t total = (size_t)(end + 1 - start) + size;

    if (bytes.size < total)
        return 0;
    reader->taken = taken;
    reader->was_last = is_last;
    text_flatten(mark);
    TEXT_COPY(reader->mark, mark);
    buffer_append(out, end + 1, size);
    return (ssize_t)total;
}

void forward_restart_records(RecordReader *reader)
{
    reader->input.size = 0;
    reader->taken = 0;
    reader->was_last = false;
}

int forward_read_records(RecordReader *reader, Bytes piece, Buffer *out, Error *err)
{
    Buffer *input = &reader->input;
    size_t taken = 0;
    ssize_t size = 0;

    buffer_append(input, piece.data, piece.size);
    while (taken < input->size &&
           (size = read_record(reader, (Bytes){input->data + taken, input->size - taken}, out, err)) > 0)
        taken += (size_t)size;
    buffer_drop(input, taken);
    return size < 0 ? -1 : 0;
}

static const char *resumed_text(const HttpExchange *exchange)
{
    return exchange->is_forwarded ? http_header(exchange->head, FORWARD_RESUME) : NULL;
}

/* The controller is a client of its own, and describes no other. */
void forward_receive(HttpExchange *exchange)
{
    const char *peer = http_header(exchange->head, PEER);

    exchange->is_forwarded = peer && text_to_number(peer, UINT64_MAX, &exchange->peer);
    if (!exchange->is_forwarded)
        return;
    exchange->is_tls = text_equal(http_header(exchange->head, SCHEME), "https");
    if (resumed_text(exchange))
        exchange->has_records = TEXT_COPY(exchange->mark, resumed_text(exchange));
}

void forward_append_record(const HttpExchange *exchange, Bytes piece, Buffer *out)
{
    buffer_printf(out, "%zu %ju %d %s\n", piece.size, (uintmax_t)exchange->taken, exchange->is_handed_over,
                  exchange->mark);
    buffer_append(out, piece.data, piece.size);
}

const char *forward_domain(const HttpExchange *exchange, const char *own)
{
    const char *domain = exchange->is_forwarded ? http_header(exchange->head, DOMAIN) : NULL;

    return domain ? domain : own;
}

/* The client of a stream that is under way cannot be told to come back later, so it is the API pod that does. */
bool forward_is_for_another(const HttpExchange *exchange, const Error *why)
{
    if (!exchange->is_forwarded)
        return false;
    return why->kind == ERROR_ELSEWHERE || (exchange->state == RESPONSE_NONE && resumed_text(exchange) &&
                                            (why->kind == ERROR_UNAVAILABLE || why->kind == ERROR_CAPACITY));
}

void forward_refuse(HttpExchange *exchange, const Error *why)
{
    /* An error that names an operation came after the request had been accepted. */
    if (!exchange->is_forwarded || exchange->state != RESPONSE_NONE || error_detail(why, "operation"))
        return;
    if (forward_is_for_another(exchange, why))
        http_add_header(exchange, FORWARD_REFUSAL, REFUSAL_ELSEWHERE);
    else if (why->kind == ERROR_CAPACITY)
        http_add_header(exchange, FORWARD_REFUSAL, REFUSAL_FULL);
}

void forward_mark(HttpExchange *exchange, json_t *mark)
{
    AUTO(json_decref) json_t *owned = mark;

    if (!exchange->is_forwarded)
        return;

    size_t size = owned ? json_dumpb(owned, exchange->mark, HTTP_MARK_MAX, JSON_COMPACT | JSON_ENSURE_ASCII) : 0;

    exchange->mark[size < HTTP_MARK_MAX ? size : 0] = '\0';
    exchange->has_records |= exchange->state == RESPONSE_NONE;
}

void forward_take(HttpExchange *exchange, uint64_t count)
{
    exchange->taken = count;
}

int forward_flush(HttpExchange *exchange, Error *err)
{
    AUTO_BUFFER Buffer record = {0};

    if (!exchange->has_records)
        return 0;
    forward_append_record(exchange, (Bytes){0}, &record);
    return stream_write(exchange->reader->stream, buffer_bytes(&record), wait_for(HTTP_WRITE_TIMEOUT), err);
}

void forward_hand_over(HttpExchange *exchange)
{
    exchange->is_handed_over = true;
    forward_flush(exchange, &(Error){0});
}

json_t *forward_resumed(const HttpExchange *exchange)
{
    const char *text = resumed_text(exchange);
    json_t *mark = text ? json_parse(bytes_of_text(text), &(Error){0}) : NULL;

    /* One that cannot be read must not pass for none, or the request would act twice. */
    return text && !mark ? json_object() : mark;
}

bool forward_will_resume(const HttpExchange *exchange, const Error *why)
{
    return why->kind == ERROR_ELSEWHERE && exchange->state != RESPONSE_NONE && exchange->has_records &&
           exchange->mark[0];
}
