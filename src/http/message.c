#include "http/message.h"

#include <strings.h>

#include "base/text.h"

enum {
    /* The buffer starts small, for the many connections that only wait, and grows for those that fill it. */
    INPUT_SIZE_MIN = 4 * 1024,
    INPUT_SIZE_MAX = 128 * 1024,
};

static int on_text(llhttp_t *parser, const char *data, size_t size)
{
    HttpReader *reader = parser->data;

    /* Trailers are not kept: they could pass for headers. */
    if (!reader->head_done)
        buffer_append(&reader->head.texts, data, size);
    return 0;
}

static int on_text_complete(llhttp_t *parser)
{
    HttpReader *reader = parser->data;
    Buffer *texts = &reader->head.texts;

    if (reader->head_done)
        return 0;
    while (texts->size > 0 && (texts->data[texts->size - 1] == ' ' || texts->data[texts->size - 1] == '\t'))
        texts->size--;
    buffer_append(texts, "", 1);
    reader->head.text_count++;
    return 0;
}

/* Some releases of llhttp take a header with no name. */
static int on_name_complete(llhttp_t *parser)
{
    const HttpReader *reader = parser->data;
    const Buffer *texts = &reader->head.texts;

    if (reader->head_done || texts->data[texts->size - 1] != '\0')
        return on_text_complete(parser);
    return HPE_INVALID_HEADER_TOKEN;
}

static int on_head_complete(llhttp_t *parser)
{
    ((HttpReader *)parser->data)->head_done = true;
    return HPE_PAUSED;
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    Bytes *piece = &((HttpReader *)parser->data)->piece;

    if (piece->size == 0)
        piece->data = data;
    else
        memmove((char *)piece->data + piece->size, data, size);
    piece->size += size;
    return 0;
}

static int on_message_complete(llhttp_t *parser)
{
    ((HttpReader *)parser->data)->done = true;
    return HPE_PAUSED;
}

static const llhttp_settings_t CALLBACKS = {
    .on_url = on_text,
    .on_url_complete = on_text_complete,
    .on_header_field = on_text,
    .on_header_field_complete = on_name_complete,
    .on_header_value = on_text,
    .on_header_value_complete = on_text_complete,
    .on_headers_complete = on_head_complete,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

void http_reader_init(HttpReader *reader, Stream *stream, llhttp_type_t type)
{
    *reader =
        (HttpReader){.stream = stream, .type = type, .input = allocate(INPUT_SIZE_MIN), .capacity = INPUT_SIZE_MIN};
}

void http_reader_free(HttpReader *reader)
{
    buffer_free(&reader->head.texts);
    free(TAKE(reader->input));
}

bool http_reader_has_input(const HttpReader *reader)
{
    return reader->start < reader->end || stream_has_input(reader->stream);
}

/* Reads if all has been parsed. Gives 0 at the end of the input. */
static int fill(HttpReader *reader, Wait wait, Error *err)
{
    if (reader->start < reader->end)
        return 1;
    /* A peer that never stops sending is never waited for, and must still meet the deadline. */
    if (wait.deadline != HTTP_NO_WAIT.deadline && wait_is_over(wait))
        return error_set(err, ERROR_TIMEOUT, "timed out");
    if (reader->end == reader->capacity && reader->capacity < INPUT_SIZE_MAX) {
        reader->capacity *= 2;
        reader->input = reallocate(reader->input, reader->capacity, 1);
    }

    ssize_t length = stream_read(reader->stream, reader->input, reader->capacity, wait, err);

    reader->start = 0;
    reader->end = (size_t)MAX(length, 0);
    return length < 0 ? -1 : length > 0;
}

static int parse(HttpReader *reader, Error *err)
{
    llhttp_errno_t result = llhttp_execute(&reader->parser, reader->input + reader->start, reader->end - reader->start);

    if (result == HPE_OK) {
        reader->start = reader->end;
    } else if (result == HPE_PAUSED) {
        reader->start = (size_t)(llhttp_get_error_pos(&reader->parser) - reader->input);
        llhttp_resume(&reader->parser);
    } else {
        return error_set(err, ERROR_PROTOCOL, "malformed HTTP: %s", llhttp_get_error_reason(&reader->parser));
    }
    return 0;
}

/* llhttp joins a folded line to the header before it, where another parser on the way might not. */
static bool has_folded_line(const char *data, size_t size, char *previous)
{
    for (size_t i = 0; i < size; *previous = data[i++]) {
        if (*previous == '\n' && (data[i] == ' ' || data[i] == '\t'))
            return true;
    }
    return false;
}

static int finish_head(HttpReader *reader, Error *err)
{
    const llhttp_t *parser = &reader->parser;
    HttpHead *head = &reader->head;

    if (parser->http_major != 1)
        return error_set(err, ERROR_PROTOCOL, "only HTTP/1.1 and HTTP/1.0 are spoken here");
    head->target = head->texts.data;
    head->method = llhttp_method_name(parser->method);
    head->status = parser->status_code;
    head->is_http_1_0 = parser->http_minor == 0;
    head->keep_alive = llhttp_should_keep_alive(parser);
    head->content_length = parser->flags & F_CONTENT_LENGTH ? (int64_t)MIN(parser->content_length, INT64_MAX) : -1;

    const char *coding = http_header(head, "Transfer-Encoding");

    /* llhttp takes off the chunks, and would hand on what another coding made as if it were the body. */
    if (coding && strcasecmp(coding, "chunked") != 0)
        return error_set(err, ERROR_PROTOCOL, "the only Transfer-Encoding spoken here is chunked");

    /* One step without input ends a message that has no body. */
    llhttp_errno_t result = llhttp_execute(&reader->parser, reader->input, 0);

    if (result != HPE_OK && result != HPE_PAUSED)
        return error_set(err, ERROR_PROTOCOL, "malformed HTTP: %s", llhttp_get_error_reason(parser));
    return 0;
}

int http_read_head(HttpReader *reader, Wait wait, Error *err)
{
    char previous = '\0';

    llhttp_init(&reader->parser, reader->type, &CALLBACKS);
    reader->parser.data = reader;
    reader->head = (HttpHead){.texts = {reader->head.texts.data, 0, reader->head.texts.capacity}};
    reader->head_done = false;
    reader->done = false;
    if (reader->type == HTTP_RESPONSE)
        on_text_complete(&reader->parser);

    for (size_t size = 0; !reader->head_done;) {
        int more = fill(reader, wait, err);
        size_t from = reader->start;

        if (more <= 0)
            return more < 0 ? -1 : error_set(err, ERROR_CLOSED, "the connection was closed");
        if (parse(reader, err) < 0)
            return -1;
        if (has_folded_line(reader->input + from, reader->start - from, &previous))
            return error_set(err, ERROR_PROTOCOL, "malformed HTTP: a header is folded over two lines");
        size += reader->start - from;
        if (size > HTTP_HEAD_MAX || reader->head.text_count / 2 > HTTP_HEADERS_MAX)
            return error_set(err, ERROR_TOO_LARGE, "the headers pass the limit of %d lines or %d bytes",
                             HTTP_HEADERS_MAX, HTTP_HEAD_MAX);
    }
    return finish_head(reader, err);
}

int http_read_body(HttpReader *reader, Bytes *piece, Wait wait, Error *err)
{
    reader->piece = (Bytes){0};
    while (!reader->done && reader->piece.size == 0) {
        int more = fill(reader, wait, err);

        if (more == 0)
            llhttp_finish(&reader->parser);
        if (more == 0 && !reader->done)
            return error_set(err, ERROR_CLOSED, "the connection was closed before the end of the body");
        if (more < 0 || (more > 0 && parse(reader, err) < 0))
            return -1;
    }
    *piece = reader->piece;
    return piece->size > 0;
}

int http_read_whole_body(HttpReader *reader, size_t limit, Buffer *body, Wait wait, Error *err)
{
    Bytes piece;
    int more;

    while ((more = http_read_body(reader, &piece, wait, err)) > 0) {
        if (body->size + piece.size > limit)
            return error_set(err, ERROR_TOO_LARGE, "the body is larger than %zu bytes", limit);
        buffer_append(body, piece.data, piece.size);
    }
    return more;
}

int http_read_some(HttpReader *reader, Bytes *piece, Wait wait, Error *err)
{
    int more = fill(reader, wait, err);

    *piece = (Bytes){reader->input + reader->start, reader->end - reader->start};
    reader->start = reader->end;
    return more;
}

int http_read_raw(HttpReader *reader, void *data, size_t size, Wait wait, Error *err)
{
    for (size_t done = 0; done < size;) {
        int more = fill(reader, wait, err);

        if (more <= 0)
            return more < 0 ? -1 : error_set(err, ERROR_CLOSED, "the connection was closed");

        size_t length = MIN(size - done, reader->end - reader->start);

        memcpy((char *)data + done, reader->input + reader->start, length);
        reader->start += length;
        done += length;
    }
    return 0;
}

bool http_next_header(const HttpHead *head, HttpHeader *header)
{
    const char *last = header->value ? header->value : head->target;

    if (!last || last + strlen(last) + 1 >= head->texts.data + head->texts.size)
        return false;
    header->name = last + strlen(last) + 1;
    header->value = header->name + strlen(header->name) + 1;
    return true;
}

/* The value of the first header with that name after the one with this value, or from the start. */
static const char *next_header(const HttpHead *head, const char *name, const char *value)
{
    for (HttpHeader header = {NULL, value}; http_next_header(head, &header);) {
        if (strcasecmp(header.name, name) == 0)
            return header.value;
    }
    return NULL;
}

const char *http_header(const HttpHead *head, const char *name)
{
    return next_header(head, name, NULL);
}

bool http_header_lists(const HttpHead *head, const char *name, const char *token)
{
    for (const char *value = http_header(head, name); value; value = next_header(head, name, value)) {
        for (const char *item = value; *item; item += strcspn(item, ",")) {
            item += strspn(item, ", \t");
            if (strcspn(item, ",; \t") == strlen(token) && strncasecmp(item, token, strlen(token)) == 0)
                return true;
        }
    }
    return false;
}

bool http_name_is_in(const char *name, const char *const *names)
{
    while (*names && strcasecmp(*names, name) != 0)
        names++;
    return *names != NULL;
}

bool http_is_hop_header(const char *name)
{
    static const char *const names[] = {
        "Connection", "Keep-Alive", "Proxy-Connection", "TE", "Trailer", "Transfer-Encoding", "Upgrade", NULL,
    };

    return http_name_is_in(name, names);
}
