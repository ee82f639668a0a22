#include "http/bridge.h"

#include <sys/socket.h>

#include "base/text.h"

enum {
    HEAD_TIMEOUT = 10 * 1000, /* a handler writes a head in one piece, so the rest of one is never far behind */
};

void bridge_free(Bridge *bridge)
{
    free(bridge->method);
    free(bridge->target);
    free(bridge->authority);
    buffer_free(&bridge->headers);
    buffer_free(&bridge->cookies);
    buffer_free(&bridge->arrived);
    buffer_free(&bridge->outgoing);
    http_reader_free(&bridge->reader);
    fd_close(&bridge->stream.fd);
}

static void keep_first(char **field, const char *value)
{
    if (!*field)
        *field = text_duplicate(value);
}

void bridge_add_header(Bridge *bridge, const char *name, const char *value)
{
    /* There is enough already for the handler's side to refuse it. */
    if (bridge->headers.size + bridge->cookies.size > HTTP_HEAD_MAX)
        return;
    bridge->has_length |= text_equal(name, "content-length");
    if (text_equal(name, ":method"))
        keep_first(&bridge->method, value);
    else if (text_equal(name, ":path"))
        keep_first(&bridge->target, value);
    else if (text_equal(name, ":authority") || text_equal(name, "host"))
        keep_first(&bridge->authority, value);
    else if (text_equal(name, "cookie"))
        buffer_printf(&bridge->cookies, "%s%s", bridge->cookies.size ? "; " : "", value);
    else if (name[0] != ':' && !http_is_hop_header(name))
        buffer_printf(&bridge->headers, "%s: %s\r\n", name, value);
}

void bridge_start(Bridge *bridge, int fd, bool has_body)
{
    Buffer *out = &bridge->outgoing;

    bridge->stream.fd = fd;
    bridge->is_chunked = has_body && !bridge->has_length;
    http_reader_init(&bridge->reader, &bridge->stream, HTTP_RESPONSE);
    buffer_printf(out, "%s %s HTTP/1.1\r\nHost: %s\r\n%s", bridge->method, bridge->target ? bridge->target : "",
                  bridge->authority ? bridge->authority : "", buffer_text(&bridge->headers));
    if (bridge->cookies.size > 0)
        buffer_printf(out, "cookie: %s\r\n", buffer_text(&bridge->cookies));
    buffer_printf(out, "%s\r\n", bridge->is_chunked ? "Transfer-Encoding: chunked\r\n" : "");
    buffer_free(&bridge->headers);
    buffer_free(&bridge->cookies);
}

void bridge_add_body(Bridge *bridge, Bytes piece)
{
    buffer_append(&bridge->arrived, piece.data, piece.size);
}

void bridge_end_body(Bridge *bridge)
{
    bridge->owes_last_chunk = bridge->is_chunked;
}

static void frame_arrived(Bridge *bridge)
{
    Buffer *out = &bridge->outgoing;
    bool is_chunk = bridge->is_chunked && bridge->arrived.size > 0;

    out->size = bridge->written = 0;
    if (is_chunk)
        buffer_printf(out, "%zx\r\n", bridge->arrived.size);
    buffer_append(out, bridge->arrived.data, bridge->arrived.size);
    buffer_printf(out, "%s%s", is_chunk ? "\r\n" : "", bridge->owes_last_chunk ? "0\r\n\r\n" : "");
    bridge->carried = bridge->arrived.size;
    bridge->arrived.size = 0;
    bridge->owes_last_chunk = false;
}

/* What a handler that has finished will never read is dropped. */
size_t bridge_flush(Bridge *bridge)
{
    Buffer *out = &bridge->outgoing;
    size_t passed = 0;

    for (;;) {
        if (bridge->written == out->size) {
            passed += bridge->carried;
            frame_arrived(bridge);
        }
        if (out->size == 0)
            return passed;

        ssize_t length =
            send(bridge->stream.fd, out->data + bridge->written, out->size - bridge->written, MSG_NOSIGNAL);

        if (length < 0 && errno == EAGAIN)
            return passed;
        bridge->written = length < 0 ? out->size : bridge->written + (size_t)length;
    }
}

int bridge_read_head(Bridge *bridge, Error *err)
{
    if (!http_reader_has_input(&bridge->reader) && wait_fd(bridge->stream.fd, POLLIN, HTTP_NO_WAIT, err) < 0)
        return 0;
    return http_read_head(&bridge->reader, wait_for(HEAD_TIMEOUT), err) < 0 ? -1 : 1;
}

ssize_t bridge_read_body(Bridge *bridge, void *data, size_t size, Error *err)
{
    Bytes *piece = &bridge->piece;

    if (piece->size == 0 && http_read_body(&bridge->reader, piece, HTTP_NO_WAIT, err) < 0)
        return err->kind == ERROR_TIMEOUT ? 0 : -1;
    if ((size = MIN(size, piece->size)) > 0) {
        memcpy(data, piece->data, size);
        *piece = (Bytes){(const char *)piece->data + size, piece->size - size};
    }
    return (ssize_t)size;
}

bool bridge_response_has_ended(const Bridge *bridge)
{
    return text_equal(bridge->method, "HEAD") || (bridge->reader.done && bridge->piece.size == 0);
}
