/*
 * One request at a time: the next is not read before this one's response has ended. Both directions of one request move
 * at once, since an upstream may answer before it has heard everything. Heads and framing are written afresh from what
 * was parsed, so upstream cannot see a request where the gateway saw none.
 */
#include <strings.h>

#include "base/text.h"
#include "gateway/http.h"
#include "gateway/parser.h"
#include "gateway/relay.h"

typedef struct {
    Parser parser;
    bool is_head_sent, is_chunked, is_sent;
} Direction;

typedef struct {
    Passage passage;
    Direction up, down;
    bool is_http_1_0, wants_websocket, is_last, is_upgraded;
} Proxy;

static void remove_hop_headers(Headers *headers)
{
    static const char *const names[] = {"connection",       "http2-settings",    "keep-alive",
                                        "proxy-connection", "transfer-encoding", "upgrade"};

    FOR_EACH (name, names)
        headers_remove(headers, *name);
}

static void write_headers(const Headers *headers, Buffer *out)
{
    EACH_HEADER (header, headers)
        buffer_printf(out, "%s: %s\r\n", header->name, header->value);
    buffer_append_text(out, "\r\n");
}

static void set_websocket(Headers *headers)
{
    headers_set(headers, "Connection", "Upgrade");
    headers_set(headers, "Upgrade", "websocket");
}

static bool is_websocket(const Parser *parser)
{
    const char *protocol = headers_get(&parser->message->headers, "upgrade");

    return parser->llhttp.upgrade && protocol && strcasecmp(protocol, "websocket") == 0;
}

static void send_response_head(Proxy *proxy, Flow *flow, const char *reason, bool has_body)
{
    Headers *headers = &proxy->passage.response.headers;
    bool has_no_length = has_body && !headers_get(headers, "content-length");

    remove_hop_headers(headers);
    /* A body that only the connection's end delimits must not come to look whole. */
    proxy->down.is_chunked =
        has_no_length && !proxy->is_http_1_0 && !llhttp_message_needs_eof(&proxy->down.parser.llhttp);
    if (proxy->down.is_chunked)
        headers_set(headers, "Transfer-Encoding", "chunked");
    if (proxy->is_upgraded)
        set_websocket(headers);
    else if (proxy->is_last)
        headers_set(headers, "Connection", "close");
    buffer_printf(&flow->guest.out, "HTTP/1.1 %03d %s\r\n", proxy->passage.status, reason);
    write_headers(headers, &flow->guest.out);
    proxy->down.is_head_sent = true;
}

/* The passage's response is a refusal. What the guest has yet to send is not read, so the connection ends. */
static StepResult send_refusal(Proxy *proxy, Flow *flow)
{
    int status = proxy->passage.status;

    proxy->is_last = true;
    proxy->is_upgraded = false;
    send_response_head(proxy, flow, status == 403 ? "Forbidden" : status == 400 ? "Bad Request" : "Bad Gateway", true);
    buffer_move(&proxy->passage.response.body.received, &flow->guest.out);
    return STEP_DONE;
}

static StepResult fail(Proxy *proxy, Flow *flow, int status, const Error *why)
{
    proxy->passage.failure = *why;
    if (!proxy->passage.flow) {
        flow->verdict = verdict_of_platform("malformed_request");
        flow->failure = *why;
        flow->is_explained = false;
    }
    if (proxy->down.is_head_sent)
        return STEP_BROKEN;
    passage_refuse(&proxy->passage, status);
    return send_refusal(proxy, flow);
}

/* A target is a path, or a whole URL. Gives the path, and for a URL the authority. */
static const char *split_target(const char *target, char **authority)
{
    const char *rest = strstr(target, "://");

    if (target[0] == '/' || !rest)
        return target;
    rest += strlen("://");
    *authority = text_printf("%.*s", (int)strcspn(rest, "/"), rest);
    return strchr(rest, '/') ? strchr(rest, '/') : "/";
}

static StepResult begin_request(Proxy *proxy, Flow *flow)
{
    Parser *parser = &proxy->up.parser;
    Passage *passage = &proxy->passage;
    Headers *headers = &passage->request.headers;
    AUTO(free) char *authority = NULL;
    const char *path = split_target(buffer_text(&parser->line), &authority);

    proxy->is_http_1_0 = parser->llhttp.http_minor == 0;
    proxy->is_last = proxy->is_http_1_0 || !llhttp_should_keep_alive(&parser->llhttp);
    proxy->wants_websocket =
        is_websocket(parser) && !(parser->llhttp.flags & F_CHUNKED) && !parser->llhttp.content_length;
    proxy->up.is_chunked = parser->llhttp.flags & F_CHUNKED;
    remove_hop_headers(headers);
    if (!passage_open(passage, flow, llhttp_method_name(parser->llhttp.method), authority, path))
        return send_refusal(proxy, flow);
    if (proxy->up.is_chunked)
        headers_set(headers, "Transfer-Encoding", "chunked");
    if (proxy->wants_websocket)
        set_websocket(headers);
    else if (proxy->is_last)
        headers_set(headers, "Connection", "close");
    buffer_printf(&flow->upstream.out, "%s %s HTTP/1.1\r\nHost: %s\r\n", passage->method, path, passage->authority);
    write_headers(headers, &flow->upstream.out);
    proxy->up.is_head_sent = true;
    return STEP_MOVED;
}

static StepResult pass_interim(Proxy *proxy, Flow *flow, const char *reason)
{
    Message *response = &proxy->passage.response;

    remove_hop_headers(&response->headers);
    passage_redact(&proxy->passage, &response->headers);
    if (!proxy->is_http_1_0) {
        buffer_printf(&flow->guest.out, "HTTP/1.1 %03d %s\r\n", proxy->passage.status, reason);
        write_headers(&response->headers, &flow->guest.out);
    }
    headers_free(&response->headers);
    parser_start(&proxy->down.parser, HTTP_RESPONSE, response);
    return STEP_MOVED;
}

static StepResult begin_response(Proxy *proxy, Flow *flow)
{
    Parser *parser = &proxy->down.parser;
    Passage *passage = &proxy->passage;
    int status = passage->status = parser->llhttp.status_code;
    bool has_body = status >= 200 && status != 204 && status != 304 && !text_equal(passage->method, "HEAD");
    char *reason = buffer_text(&parser->line);
    Error err;

    passage_redact_text(passage, reason);
    text_flatten(reason);
    if (status == 101 && !(proxy->is_upgraded = proxy->wants_websocket && is_websocket(parser))) {
        error_set(&err, ERROR_PROTOCOL, "upstream switched to a protocol that was not asked for");
        return fail(proxy, flow, 502, &err);
    }
    if (status / 100 == 1 && !proxy->is_upgraded)
        return pass_interim(proxy, flow, reason);
    if (!has_body)
        parser->llhttp.flags |= F_SKIPBODY;
    proxy->is_last |= !llhttp_should_keep_alive(&parser->llhttp);
    if (!passage_begin_response(passage, has_body || proxy->is_upgraded))
        return send_refusal(proxy, flow);
    if (!has_body)
        parser->is_done = true;
    send_response_head(proxy, flow, reason, has_body);
    return STEP_MOVED;
}

/* Gives 1 if anything moved, or -1. */
static int pass_body(const Passage *passage, Direction *direction, Side *from, Side *to, Error *err)
{
    Message *message = direction->parser.message;
    Body *body = &message->body;

    if (direction->is_sent || !side_has_room(to))
        return 0;

    int has_moved = body->received.size < SIDE_BUFFER_SIZE ? parser_run(&direction->parser, from, err) : 0;

    if (has_moved < 0)
        return -1;
    body->has_ended = direction->parser.is_done;
    if (!body_advance(body))
        return error_set(err, ERROR_PROTOCOL, "the response's body cannot be decoded");
    has_moved |= body->ready.size > 0 || body->is_done;
    if (body->ready.size > 0 && direction->is_chunked) {
        buffer_printf(&to->out, "%zx\r\n", body->ready.size);
        buffer_append_text(&body->ready, "\r\n");
    }
    buffer_move(&body->ready, &to->out);
    if ((direction->is_sent = body->is_done) && direction->is_chunked) {
        remove_hop_headers(&message->trailers);
        if (message == &passage->request)
            passage_screen(&message->trailers);
        else
            passage_redact(passage, &message->trailers);
        buffer_append_text(&to->out, "0\r\n");
        write_headers(&message->trailers, &to->out);
    }
    return has_moved;
}

static void proxy_reset(Proxy *proxy)
{
    passage_close(&proxy->passage);
    parser_free(&proxy->up.parser);
    parser_free(&proxy->down.parser);
    *proxy = (Proxy){0};
    parser_start(&proxy->up.parser, HTTP_REQUEST, &proxy->passage.request);
    parser_start(&proxy->down.parser, HTTP_RESPONSE, &proxy->passage.response);
}

/* An upstream that speaks or closes unasked is done with. The guest sees that as it would have without us. */
static StepResult await_request(Proxy *proxy, Flow *flow)
{
    Error err;

    if (flow->upstream.in.size > 0 || flow->upstream.has_ended ||
        (side_is_exhausted(&flow->guest) && !proxy->up.parser.has_begun))
        return STEP_DONE;

    int result = side_has_room(&flow->guest) ? parser_run(&proxy->up.parser, &flow->guest, &err) : 0;

    if (result < 0)
        return fail(proxy, flow, 400, &err);
    return proxy->up.parser.has_head ? begin_request(proxy, flow) : result ? STEP_MOVED : STEP_IDLE;
}

/* False while the rest of the request is wanted, as by a server that accepts an upload before it has read it. */
static bool end_response(Proxy *proxy, Flow *flow, StepResult *result)
{
    const Side *upstream = &flow->upstream;
    bool is_wanted = !upstream->has_ended && !upstream->is_shut && (!proxy->is_last || proxy->passage.status < 300);

    if (is_wanted && (!proxy->up.is_sent || upstream->out.size > 0)) {
        flow->guest.is_ending = proxy->is_last;
        return false;
    }
    *result = proxy->is_last || !proxy->up.is_sent ? STEP_DONE : STEP_MOVED;
    proxy_reset(proxy);
    return true;
}

static StepResult step(Flow *flow, void *state)
{
    Proxy *proxy = state;
    Passage *passage = &proxy->passage;
    StepResult result;
    int up, down = 0;
    Error err;

    if (proxy->is_upgraded)
        return relay_step(flow, &(Relay){.downstream = &passage->response.body});
    if (!proxy->up.is_head_sent)
        return await_request(proxy, flow);
    if ((up = pass_body(passage, &proxy->up, &flow->guest, &flow->upstream, &err)) < 0)
        return fail(proxy, flow, 400, &err);
    if (proxy->up.is_sent && side_is_exhausted(&flow->guest) && !flow->upstream.is_ending)
        up = flow->upstream.is_ending = true;
    if (proxy->down.is_head_sent)
        down = pass_body(passage, &proxy->down, &flow->upstream, &flow->guest, &err);
    else if (side_has_room(&flow->guest) && (down = parser_run(&proxy->down.parser, &flow->upstream, &err)) > 0 &&
             proxy->down.parser.has_head)
        return begin_response(proxy, flow);
    if (down < 0)
        return fail(proxy, flow, 502, &err);
    if (proxy->down.is_sent && end_response(proxy, flow, &result))
        return result;
    return up || down ? STEP_MOVED : STEP_IDLE;
}

/* A request is logged before the guest can have the end of its response. */
static StepResult step_and_log(Flow *flow, void *proxy)
{
    StepResult result = step(flow, proxy);

    if (result >= STEP_DONE)
        proxy_reset(proxy);
    return result;
}

void proxy_http1(Flow *flow)
{
    Proxy proxy = {0};

    proxy_reset(&proxy);
    pump(flow, step_and_log, &proxy);
    proxy_reset(&proxy);
}
