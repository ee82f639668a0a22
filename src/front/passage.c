#include "front/passage.h"

#include <strings.h>

#include "base/text.h"
#include "front/conversation.h"
#include "http/duplex.h"
#include "http/tunnel.h"

enum {
    COLLECTED_MAX = 4 * 1024 * 1024,
};

typedef struct {
    Passage *passage;
    Link *link;
    Duplex duplex;
    bool is_chunked, is_upgrade;
    bool is_body_held; /* until the worker asks for it */
    bool has_sent_all, has_bad_body;
    Error body_error;
} Attempt;

void passage_free(Passage *passage)
{
    buffer_free(&passage->body);
    buffer_free(&passage->records.input);
    buffer_free(&passage->untaken);
}

int passage_read_ahead(Passage *passage, bool even_if_large, Error *err)
{
    HttpExchange *exchange = passage->exchange;
    int64_t size = exchange->head->content_length;
    Wait wait = wait_for(HTTP_BODY_TIMEOUT);

    /* A client that asks first may be spared its body. */
    if (!even_if_large && (size < 0 || size > BODY_AHEAD_MAX || http_header(exchange->head, "Expect")))
        return 0;
    while (!exchange->reader->done && passage->body.size <= BODY_AHEAD_MAX) {
        Bytes piece;

        if (wait_is_over(wait))
            return error_set(err, ERROR_TIMEOUT, "the request's body did not arrive within %d s",
                             HTTP_BODY_TIMEOUT / 1000);
        if (http_receive(exchange, &piece, err) < 0)
            return -1;
        buffer_append(&passage->body, piece.data, piece.size);
    }
    return 0;
}

bool passage_is_repeatable(const Passage *passage)
{
    const HttpExchange *exchange = passage->exchange;

    if (exchange->state != RESPONSE_NONE)
        return passage->records.mark[0] != '\0';
    return text_equal(exchange->head->method, "GET") || text_equal(exchange->head->method, "HEAD");
}

static void copy_headers(const HttpHead *head, Buffer *out)
{
    static const char *const rewritten[] = {"Content-Length", "Expect", NULL};

    for (HttpHeader header = {0}; http_next_header(head, &header);) {
        /* The worker must see the Host by which the request was routed. */
        bool is_of_hop = strcasecmp(header.name, "Host") != 0 &&
                         (http_is_hop_header(header.name) || http_header_lists(head, "Connection", header.name));

        if (!is_of_hop && !http_name_is_in(header.name, rewritten) && !forward_is_private(header.name))
            buffer_printf(out, "%s: %s\r\n", header.name, header.value);
    }
}

static Wait write_wait(const Attempt *attempt)
{
    return wait_at_most(attempt->duplex.wait, HTTP_WRITE_TIMEOUT);
}

/* With the body, if that is all here. */
static int send_head(Attempt *attempt, Error *err)
{
    const Passage *passage = attempt->passage;
    const HttpHead *head = passage->exchange->head;
    const Buffer *body = &passage->body;
    AUTO_BUFFER Buffer out = {0};

    buffer_printf(&out, "%s %s HTTP/1.1\r\n", head->method, head->target);
    copy_headers(head, &out);
    forward_describe(passage->exchange, passage->domain, &out);
    if (passage->exchange->state != RESPONSE_NONE)
        buffer_printf(&out, FORWARD_RESUME ": %s\r\n", passage->records.mark);
    if (attempt->is_upgrade)
        buffer_append_text(&out, "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    if (attempt->is_chunked)
        buffer_append_text(&out, "Transfer-Encoding: chunked\r\n");
    else if (head->content_length >= 0)
        buffer_printf(&out, "Content-Length: %jd\r\n", (intmax_t)head->content_length);
    buffer_append_text(&out, attempt->is_body_held ? "Expect: 100-continue\r\n\r\n" : "\r\n");
    if (!attempt->is_body_held && attempt->is_chunked && body->size > 0)
        buffer_printf(&out, "%zx\r\n", body->size);
    if (!attempt->is_body_held)
        buffer_append(&out, body->data, body->size);
    if (!attempt->is_body_held && attempt->is_chunked)
        buffer_append_text(&out, body->size > 0 ? "\r\n0\r\n\r\n" : "0\r\n\r\n");
    if (stream_write(&attempt->link->client->stream, buffer_bytes(&out), write_wait(attempt), err) < 0)
        return -1;
    attempt->has_sent_all = !attempt->is_body_held;
    return 0;
}

/* An empty piece ends the body. */
static int send_piece(const Attempt *attempt, Bytes piece, Error *err)
{
    HttpClient *client = attempt->link->client;

    return attempt->is_chunked ? http_client_send_chunk(client, piece, write_wait(attempt), err)
                               : stream_write(&client->stream, piece, write_wait(attempt), err);
}

static void keep(Passage *passage, Bytes piece)
{
    passage->has_spilled |= passage->body.size + piece.size > BODY_KEPT_MAX;
    if (passage->has_spilled)
        buffer_free(&passage->body);
    else
        buffer_append(&passage->body, piece.data, piece.size);
}

/* A worker that stops taking the body may well have answered, so that is left for the other thread to find. */
static void *upload(void *argument)
{
    Attempt *attempt = argument;
    Passage *passage = attempt->passage;
    Error *err = &attempt->body_error;
    Bytes piece = buffer_bytes(&passage->body);
    int more, sent = piece.size > 0 ? send_piece(attempt, piece, err) : 0;

    for (more = 1; more > 0 && sent == 0;) {
        if ((more = http_read_body(passage->exchange->reader, &piece, write_wait(attempt), err)) < 0)
            break;
        keep(passage, piece);
        sent = send_piece(attempt, piece, err);
    }
    attempt->has_sent_all = more == 0 && sent == 0;
    if (more < 0 && err->kind != ERROR_CLOSED) {
        attempt->has_bad_body = true;
        duplex_abort(&attempt->duplex);
    }
    return NULL;
}

static int release_body(Attempt *attempt, Error *err)
{
    HttpExchange *exchange = attempt->passage->exchange;

    attempt->is_body_held = false;
    return http_allow_body(exchange, err) < 0 ? -1 : duplex_start(&attempt->duplex, upload, attempt, err);
}

static int receive_head(Attempt *attempt, Error *err)
{
    HttpReader *reader = &attempt->link->client->reader;

    while (http_read_head(reader, attempt->duplex.wait, err) == 0) {
        int status = reader->head.status;

        if (status == FORWARD_TRUSTED)
            http_trust(attempt->passage->exchange);
        else if (status >= 200 || (status == 101 && attempt->is_upgrade))
            return 0;
        else if (status != 100 || !attempt->is_body_held)
            return error_set(err, ERROR_PROTOCOL, "its status %d does not fit the request", status);
        else if (release_body(attempt, err) < 0)
            return -1;
    }
    return -1;
}

static bool has_client_gone(const Passage *passage)
{
    struct pollfd hangup = http_hangup(passage->exchange);

    return wait_any(&hangup, 1, wait_for(0), &(Error){0}) == 0;
}

/* After the connection to the worker has failed, or every wait on it was ended. */
static PassageResult broken(Attempt *attempt, bool may_have_acted, Error *err)
{
    const Passage *passage = attempt->passage;

    duplex_close(&attempt->duplex);
    if (attempt->has_bad_body) {
        error_set(err, ERROR_INVALID, "the request's body: %s", attempt->body_error.message);
        return PASSAGE_FAILED;
    }
    if (has_client_gone(passage))
        return PASSAGE_OVER;
    if (!passage->has_spilled && (!may_have_acted || passage_is_repeatable(passage)))
        return PASSAGE_BROKEN;
    error_set(err, ERROR_UNAVAILABLE, "the worker was lost during the request, which may have taken effect");
    return PASSAGE_FAILED;
}

static PassageResult upgrade(Attempt *attempt, Error *err)
{
    Passage *passage = attempt->passage;
    HttpExchange *exchange = passage->exchange;
    Link *link = attempt->link;
    HttpReader *reader = &link->client->reader;

    /* From here on a client's half-close is something to pass on. */
    duplex_close(&attempt->duplex);
    if (exchange->state == RESPONSE_NONE) {
        copy_headers(&reader->head, &exchange->headers);
        http_add_header(exchange, "Connection", "Upgrade");
        http_add_header(exchange, "Upgrade", "websocket");
        if (http_switch_protocols(exchange, err) < 0)
            return PASSAGE_OVER;
    }
    if (!http_header(&reader->head, FORWARD_RECORDS))
        tunnel_run((TunnelEnd){exchange->reader, NULL}, (TunnelEnd){reader, NULL}, link->lifeline, err);
    else if (conversation_carry(exchange, link, &passage->records, &passage->untaken, err))
        return broken(attempt, true, err);
    return PASSAGE_OVER;
}

/* For a response that has been read to its end. */
static void finish(Attempt *attempt)
{
    const HttpReader *reader = &attempt->link->client->reader;

    duplex_close(&attempt->duplex);
    attempt->link->is_reusable = attempt->has_sent_all && reader->head.keep_alive && !http_reader_has_input(reader);
}

static PassageResult download(Attempt *attempt, Error *err)
{
    Passage *passage = attempt->passage;
    HttpExchange *exchange = passage->exchange;
    HttpReader *reader = &attempt->link->client->reader;
    bool has_records = http_header(&reader->head, FORWARD_RECORDS) != NULL;
    AUTO_BUFFER Buffer out = {0};
    Bytes piece;
    int more = 0;

    if (exchange->state == RESPONSE_NONE) {
        copy_headers(&reader->head, &exchange->headers);
        if (http_stream_begin_sized(exchange, reader->head.status, NULL, reader->head.content_length, err) < 0)
            return PASSAGE_OVER;
    } else if (!has_records) {
        return PASSAGE_OVER;
    }
    forward_restart_records(&passage->records);
    while (exchange->framing != FRAMING_NO_BODY &&
           (more = http_read_body(reader, &piece, attempt->duplex.wait, err)) > 0) {
        out.size = 0;
        if ((has_records && forward_read_records(&passage->records, piece, &out, err) < 0) ||
            http_stream_write(exchange, has_records ? buffer_bytes(&out) : piece, err) < 0)
            return PASSAGE_OVER;
    }
    if (more < 0)
        return broken(attempt, true, err);
    finish(attempt);
    http_stream_end(exchange, err);
    return PASSAGE_OVER;
}

/* Reads a response that is not for the client. */
static int collect(Attempt *attempt, Buffer *body, Error *err)
{
    if (!text_equal(attempt->passage->exchange->head->method, "HEAD") &&
        http_read_whole_body(&attempt->link->client->reader, COLLECTED_MAX, body, attempt->duplex.wait, err) < 0)
        return -1;
    finish(attempt);
    return 0;
}

static PassageResult refused(Attempt *attempt, PassageResult result, Error *err)
{
    AUTO_BUFFER Buffer unwanted = {0};

    collect(attempt, &unwanted, err);
    duplex_close(&attempt->duplex);
    if (result == PASSAGE_REFUSED)
        error_set(err, ERROR_CAPACITY, "no worker has room: try again");
    else
        error_set(err, ERROR_UNAVAILABLE, "the sandbox is moving to another worker: try again");
    return attempt->passage->has_spilled ? PASSAGE_FAILED : result;
}

static PassageResult respond(Attempt *attempt, Error *err)
{
    const Passage *passage = attempt->passage;
    const HttpHead *head = &attempt->link->client->reader.head;
    const char *refusal = http_header(head, FORWARD_REFUSAL);

    if (text_equal(refusal, REFUSAL_ELSEWHERE))
        return refused(attempt, PASSAGE_ELSEWHERE, err);
    /* A stream that is under way cannot be told to come back later, so it is we who do. */
    if (passage->exchange->state != RESPONSE_NONE && head->status == 503)
        return refused(attempt, PASSAGE_ELSEWHERE, err);
    if ((refusal && !passage->passes_full) || head->status == passage->withheld_status)
        return refused(attempt, PASSAGE_REFUSED, err);
    if (passage->collected && head->status / 100 == 2)
        return collect(attempt, passage->collected, err) < 0 ? broken(attempt, true, err) : PASSAGE_COLLECTED;
    return head->status == 101 ? upgrade(attempt, err) : download(attempt, err);
}

static PassageResult pass(Attempt *attempt, Error *err)
{
    Duplex *duplex = &attempt->duplex;

    if (duplex_open(duplex, err) < 0 || duplex_watch(duplex, http_hangup(attempt->passage->exchange), err) < 0 ||
        duplex_watch(duplex, (struct pollfd){.fd = attempt->link->lifeline, .events = POLLIN}, err) < 0)
        return PASSAGE_FAILED;
    if (send_head(attempt, err) < 0)
        return broken(attempt, false, err);
    if (receive_head(attempt, err) < 0)
        return broken(attempt, !attempt->is_body_held, err);
    return respond(attempt, err);
}

PassageResult passage_try(Passage *passage, Link *link, Error *err)
{
    const HttpExchange *exchange = passage->exchange;
    Attempt attempt = {
        .passage = passage,
        .link = link,
        .duplex = DUPLEX_NONE,
        .is_chunked = http_header(exchange->head, "Transfer-Encoding") != NULL,
        .is_upgrade = text_equal(exchange->head->method, "GET") && websocket_check(exchange, err) == 0,
        .is_body_held = !exchange->reader->done,
    };
    PassageResult result = pass(&attempt, err);

    duplex_close(&attempt.duplex);
    return result;
}
