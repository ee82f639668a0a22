#include "http/proxy.h"

#include "base/text.h"
#include "http/duplex.h"
#include "http/forward.h"
#include "http/tunnel.h"

enum {
    INTERIM_RESPONSES_MAX = 16,
};

/* Beside those of one connection: what we write ourselves, and what would tell a client about our own listener. */
static const char *const UNFORWARDED[] = {
    "Alt-Svc", "Content-Length", "Expect", "Host", "HTTP2-Settings", "Proxy-Authenticate", "Proxy-Authorization", NULL,
};

typedef struct {
    HttpExchange *exchange;
    const Proxy *proxy;
    bool is_chunked, is_upgrade;
    Duplex duplex;
    bool upload_failed;
    Error upload_error;
} Passage;

static void copy_headers(const HttpHead *head, HeaderFilter *filter, void *context, Buffer *out)
{
    for (HttpHeader header = {0}; http_next_header(head, &header);) {
        if (http_is_hop_header(header.name) || http_name_is_in(header.name, UNFORWARDED) ||
            http_header_lists(head, "Connection", header.name) || forward_is_private(header.name))
            continue;

        const char *value = filter ? filter(context, header.name, header.value) : header.value;

        if (value)
            buffer_printf(out, "%s: %s\r\n", header.name, value);
    }
}

static int upstream_failed(Error *err)
{
    if (err->kind == ERROR_TIMEOUT)
        return error_set(err, ERROR_UNAVAILABLE, "it does not read the request");
    return err->kind == ERROR_TOO_LARGE ? error_as(err, ERROR_PROTOCOL) : -1;
}

static int send_head(const Passage *passage, Error *err)
{
    const HttpHead *head = passage->exchange->head;
    const Proxy *proxy = passage->proxy;
    AUTO_BUFFER Buffer out = {0};

    buffer_printf(&out, "%s %s HTTP/1.1\r\nHost: %s\r\n", head->method, proxy->target, proxy->upstream->host);
    copy_headers(head, proxy->filter_request, proxy->context, &out);
    if (passage->is_chunked)
        buffer_append_text(&out, "Transfer-Encoding: chunked\r\n");
    else if (head->content_length >= 0)
        buffer_printf(&out, "Content-Length: %jd\r\n", (intmax_t)head->content_length);
    buffer_printf(&out, "%sConnection: %s\r\n\r\n", proxy->headers ? proxy->headers : "",
                  passage->is_upgrade ? "Upgrade\r\nUpgrade: websocket" : "close");
    return stream_write(&proxy->upstream->stream, buffer_bytes(&out),
                        wait_at_most(passage->duplex.wait, HTTP_WRITE_TIMEOUT), err) < 0
               ? upstream_failed(err)
               : 0;
}

static int send_piece(const Passage *passage, Bytes piece, Error *err)
{
    HttpClient *upstream = passage->proxy->upstream;
    Wait wait = wait_at_most(passage->duplex.wait, HTTP_WRITE_TIMEOUT);

    return passage->is_chunked ? http_client_send_chunk(upstream, piece, wait, err)
                               : stream_write(&upstream->stream, piece, wait, err);
}

/* An upstream that stops taking the body may well have answered, so that is left for the other thread to find. */
static void *upload(void *argument)
{
    Passage *passage = argument;
    Error *err = &passage->upload_error;
    Bytes piece;
    int more;

    do {
        more = http_read_body(passage->exchange->reader, &piece, wait_at_most(passage->duplex.wait, HTTP_WRITE_TIMEOUT),
                              err);
    } while (more >= 0 && send_piece(passage, piece, err) == 0 && more > 0);
    if (more < 0 && err->kind != ERROR_CLOSED) {
        passage->upload_failed = true;
        duplex_abort(&passage->duplex);
    }
    return NULL;
}

static int receive_head(const Passage *passage, Error *err)
{
    HttpReader *reader = &passage->proxy->upstream->reader;

    for (int i = 0; i < INTERIM_RESPONSES_MAX; i++) {
        if (http_read_head(reader, passage->duplex.wait, err) < 0)
            return upstream_failed(err);

        int status = reader->head.status;
        bool agrees = passage->is_upgrade && http_header_lists(&reader->head, "Upgrade", "websocket");

        if (status < 100 || status > 599 || (status == 101 && !agrees))
            return error_set(err, ERROR_PROTOCOL, "its status %d does not fit the request", status);
        if (status == 101 || status >= 200)
            return 0;
    }
    return error_set(err, ERROR_PROTOCOL, "it sent more than %d interim responses", INTERIM_RESPONSES_MAX);
}

static int download(const Passage *passage, Error *err)
{
    HttpExchange *exchange = passage->exchange;
    HttpReader *reader = &passage->proxy->upstream->reader;
    Bytes piece;
    int more = 0;

    if (http_stream_begin_sized(exchange, reader->head.status, NULL, reader->head.content_length, err) < 0)
        return -1;
    while (exchange->framing != FRAMING_NO_BODY &&
           (more = http_read_body(reader, &piece, passage->duplex.wait, err)) > 0) {
        if (http_stream_write(exchange, piece, err) < 0)
            return -1;
    }
    return more < 0 ? -1 : http_stream_end(exchange, err);
}

static int upgrade(Passage *passage, Error *err)
{
    HttpExchange *exchange = passage->exchange;

    /* From here on a client's half-close is something to pass on. */
    duplex_close(&passage->duplex);
    http_add_header(exchange, "Connection", "Upgrade");
    http_add_header(exchange, "Upgrade", "websocket");
    if (http_switch_protocols(exchange, err) < 0)
        return -1;
    return tunnel_run((TunnelEnd){exchange->reader, NULL}, (TunnelEnd){&passage->proxy->upstream->reader, NULL},
                      passage->proxy->lifeline, err);
}

static int pass(Passage *passage, Error *err)
{
    HttpExchange *exchange = passage->exchange;
    const Proxy *proxy = passage->proxy;
    Duplex *duplex = &passage->duplex;

    if (duplex_open(duplex, err) < 0 || duplex_watch(duplex, http_hangup(exchange), err) < 0 ||
        duplex_watch(duplex, (struct pollfd){.fd = proxy->lifeline, .events = POLLIN}, err) < 0 ||
        send_head(passage, err) < 0)
        return -1;
    if (!exchange->reader->done &&
        (http_allow_body(exchange, err) < 0 || duplex_start(duplex, upload, passage, err) < 0))
        return -1;
    if (receive_head(passage, err) < 0)
        return -1;
    copy_headers(&proxy->upstream->reader.head, proxy->filter_response, proxy->context, &exchange->headers);
    return proxy->upstream->reader.head.status == 101 ? upgrade(passage, err) : download(passage, err);
}

int proxy_exchange(HttpExchange *exchange, const Proxy *proxy, Error *err)
{
    const HttpHead *head = exchange->head;
    Passage passage = {
        .exchange = exchange,
        .proxy = proxy,
        .is_chunked = http_header(head, "Transfer-Encoding") != NULL,
        .is_upgrade = text_equal(head->method, "GET") && websocket_check(exchange, err) == 0,
        .duplex = DUPLEX_NONE,
    };

    if (text_equal(head->method, "CONNECT") || proxy->target[0] != '/')
        return error_set(err, ERROR_INVALID, "the request's target must be a path");

    int result = pass(&passage, err);

    duplex_close(&passage.duplex);
    if (result < 0 && passage.upload_failed)
        return error_set(err, ERROR_INVALID, "the request's body: %s", passage.upload_error.message);
    return result;
}
