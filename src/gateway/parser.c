#include "gateway/parser.h"

#include <strings.h>

enum {
    TEXT_SIZE_MAX = 64 * 1024,
};

static int collect(Buffer *text, const char *data, size_t size)
{
    if (text->size + size > TEXT_SIZE_MAX)
        return -1;
    buffer_append(text, data, size);
    return 0;
}

static int on_begin(llhttp_t *llhttp)
{
    ((Parser *)llhttp->data)->has_begun = true;
    return 0;
}

static int on_line(llhttp_t *llhttp, const char *data, size_t size)
{
    return collect(&((Parser *)llhttp->data)->line, data, size);
}

static int on_name(llhttp_t *llhttp, const char *data, size_t size)
{
    return collect(&((Parser *)llhttp->data)->name, data, size);
}

static int on_value(llhttp_t *llhttp, const char *data, size_t size)
{
    return collect(&((Parser *)llhttp->data)->value, data, size);
}

static int on_header_complete(llhttp_t *llhttp)
{
    Parser *parser = llhttp->data;
    Message *message = parser->message;
    bool is_sound = headers_accept(parser->has_head ? &message->trailers : &message->headers,
                                   buffer_bytes(&parser->name), buffer_bytes(&parser->value));

    parser->name.size = parser->value.size = 0;
    return is_sound ? 0 : -1;
}

static int on_head_complete(llhttp_t *llhttp)
{
    ((Parser *)llhttp->data)->has_head = true;
    return HPE_PAUSED;
}

static int on_body(llhttp_t *llhttp, const char *data, size_t size)
{
    Message *message = ((Parser *)llhttp->data)->message;

    buffer_append(&message->body.received, data, size);
    message->size += size;
    return 0;
}

static int on_complete(llhttp_t *llhttp)
{
    ((Parser *)llhttp->data)->is_done = true;
    return HPE_PAUSED;
}

static const llhttp_settings_t CALLBACKS = {
    .on_message_begin = on_begin,
    .on_url = on_line,
    .on_status = on_line,
    .on_header_field = on_name,
    .on_header_value = on_value,
    .on_header_value_complete = on_header_complete,
    .on_headers_complete = on_head_complete,
    .on_body = on_body,
    .on_message_complete = on_complete,
};

void parser_free(Parser *parser)
{
    buffer_free(&parser->line);
    buffer_free(&parser->name);
    buffer_free(&parser->value);
}

void parser_start(Parser *parser, llhttp_type_t type, Message *message)
{
    parser_free(parser);
    *parser = (Parser){.message = message};
    llhttp_init(&parser->llhttp, type, &CALLBACKS);
    parser->llhttp.data = parser;
}

/* The message is written afresh, so its framing must be one that we write. */
static int check_head(const Parser *parser, Error *err)
{
    const Headers *headers = &parser->message->headers;
    size_t codings = headers_count(headers, "transfer-encoding");
    bool is_chunked = parser->llhttp.flags & F_CHUNKED;

    if (parser->llhttp.http_major != 1 || codings != is_chunked ||
        (is_chunked && strcasecmp(headers_get(headers, "transfer-encoding"), "chunked") != 0) ||
        headers_count(headers, "content-length") != !!(parser->llhttp.flags & F_CONTENT_LENGTH))
        return error_set(err, ERROR_PROTOCOL, "malformed HTTP: its version or its framing is not supported");
    return 1;
}

int parser_run(Parser *parser, Side *side, Error *err)
{
    Buffer *input = &side->in;
    const char *start = input->data ? input->data : "";
    bool had_head = parser->has_head;

    if (parser->is_done)
        return 0;

    llhttp_errno_t result = llhttp_execute(&parser->llhttp, start, input->size);
    size_t used = result == HPE_PAUSED ? (size_t)(llhttp_get_error_pos(&parser->llhttp) - start) : input->size;

    if (result != HPE_OK && result != HPE_PAUSED)
        return error_set(err, ERROR_PROTOCOL, "malformed HTTP: %s", llhttp_get_error_reason(&parser->llhttp));
    buffer_drop(input, used);
    if (result == HPE_PAUSED) {
        llhttp_resume(&parser->llhttp);
        return had_head ? 1 : check_head(parser, err);
    }
    if (used > 0 || !side->has_ended)
        return used > 0;
    if (!side->is_broken)
        llhttp_finish(&parser->llhttp);
    return parser->is_done ? 1 : error_set(err, ERROR_CLOSED, "the connection ended before the message did");
}
