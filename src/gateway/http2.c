/*
 * Two nghttp2 sessions, a server to the guest and a client to upstream, and a passage between each pair of streams.
 * A stream's window opens only as its data is passed on, so a slow reader holds up its own stream and no other.
 *
 * The two directions are the same code. A Half is one session's view of a stream: the message that arrives on it.
 */
#include <nghttp2/nghttp2.h>

#include "base/text.h"
#include "gateway/http.h"
#include "gateway/passage.h"
#include "gateway/pump.h"

enum {
    STREAMS_MAX = 100,
    STREAM_WINDOW = 1024 * 1024,
    QUEUED_FRAMES_MAX = 4096, /* for a peer that provokes them and does not read */
    CONNECTION_WINDOW = 16 * 1024 * 1024,
    WAITING_MAX = 256 * 1024 * 1024, /* in all streams of the gateway, whose windows add up to more than it has */
};

typedef struct Half {
    nghttp2_session *session;
    int32_t id; /* 0 if it is not open */
    Message *arriving;
    bool has_head, is_flooded;
    size_t unconsumed;
    struct Half *other;
    struct Stream *stream;
} Half;

typedef struct Stream {
    LIST_ENTRY(Stream) link;
    Passage passage;
    Half guest, upstream;
} Stream;

typedef struct {
    Flow *flow;
    nghttp2_session *guest, *upstream;
    LIST_HEAD(, Stream) streams;
    size_t stream_count;
    bool is_upstream_gone;
} Proxy;

DEFINE_AUTO(nghttp2_session_callbacks, nghttp2_session_callbacks_del)
DEFINE_AUTO(nghttp2_option, nghttp2_option_del)

static atomic_size_t waiting_in_all;

static void set_unconsumed(Half *half, size_t size)
{
    waiting_in_all += size - half->unconsumed;
    half->unconsumed = size;
}

static bool is_guest(const Half *half)
{
    return half == &half->stream->guest;
}

static void reset(const Half *half, uint32_t code)
{
    if (half->id)
        nghttp2_submit_rst_stream(half->session, NGHTTP2_FLAG_NONE, half->id, code);
}

/* Pseudo-headers first. The caller frees the list, which borrows the texts. */
static nghttp2_nv *list_headers(const Headers *headers)
{
    nghttp2_nv *list = allocate((headers->count + 1) * sizeof *list);
    size_t count = 0;

    for (int is_plain = 0; is_plain <= 1; is_plain++) {
        EACH_HEADER (header, headers) {
            if ((header->name[0] != ':') == is_plain)
                list[count++] = (nghttp2_nv){(uint8_t *)header->name, (uint8_t *)header->value, strlen(header->name),
                                             strlen(header->value), NGHTTP2_NV_FLAG_NONE};
        }
    }
    return list;
}

/* Sends what arrived on the source, on the other half. */
static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *out, size_t most, uint32_t *flags,
                       nghttp2_data_source *source, void *proxy)
{
    Half *from = source->ptr;
    Message *message = from->arriving;
    Body *body = &message->body;

    (void)proxy;
    if (!body_advance(body)) {
        error_set(&from->stream->passage.failure, ERROR_PROTOCOL, "the response's body cannot be decoded");
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }

    size_t size = MIN(most, body->ready.size), waiting = MIN(from->unconsumed, body->received.size);

    if (from->id)
        nghttp2_session_consume_stream(from->session, from->id, from->unconsumed - waiting);
    set_unconsumed(from, waiting);
    if (size > 0)
        memcpy(out, body->ready.data, size);
    buffer_drop(&body->ready, size);
    /* An idle stream is not to keep a window's worth of memory. */
    if (body->ready.size == 0 && body->ready.capacity > SIDE_BUFFER_SIZE)
        buffer_free(&body->ready);
    if (!body->is_done || body->ready.size > 0)
        return size > 0 ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;

    AUTO(free) nghttp2_nv *trailers = list_headers(&message->trailers);

    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (message->trailers.count > 0 && nghttp2_submit_trailer(session, id, trailers, message->trailers.count) == 0)
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return (ssize_t)size;
}

static void answer(Stream *stream)
{
    Message *response = &stream->passage.response;
    bool has_body = !response->body.has_ended || response->body.received.size > 0;
    char status[16];

    TEXT_FORMAT(status, "%03d", stream->passage.status);
    headers_set(&response->headers, ":status", status);

    AUTO(free) nghttp2_nv *list = list_headers(&response->headers);

    if (stream->guest.id)
        nghttp2_submit_response(stream->guest.session, stream->guest.id, list, response->headers.count,
                                has_body ? &(nghttp2_data_provider){{.ptr = &stream->upstream}, provide} : NULL);
}

/* The stream stays open until its reset is sent, but nothing that still arrives on it is wanted. */
static void abandon(Half *half, uint32_t code)
{
    reset(half, code);
    half->arriving->body.has_ended = true;
}

static void begin_request(Proxy *proxy, Stream *stream)
{
    Passage *passage = &stream->passage;
    Headers *headers = &passage->request.headers;
    const char *path = headers_get(headers, ":path");

    if (!passage_open(passage, proxy->flow, headers_get(headers, ":method"), headers_get(headers, ":authority"),
                      path ? path : "")) {
        answer(stream);
        return;
    }
    headers_set(headers, ":authority", passage->authority);
    headers_set(headers, ":scheme", proxy->flow->upstream.tls ? "https" : "http");

    AUTO(free) nghttp2_nv *list = list_headers(headers);
    int32_t id = proxy->is_upstream_gone
                     ? -1
                     : nghttp2_submit_request(proxy->upstream, NULL, list, headers->count,
                                              passage->request.body.has_ended
                                                  ? NULL
                                                  : &(nghttp2_data_provider){{.ptr = &stream->guest}, provide},
                                              &stream->upstream);

    stream->upstream.id = MAX(id, 0);
    if (id < 0)
        reset(&stream->guest, NGHTTP2_REFUSED_STREAM);
}

static void begin_response(Stream *stream)
{
    Passage *passage = &stream->passage;
    Message *response = &passage->response;
    uint64_t status = 0;

    text_to_number(headers_get(&response->headers, ":status"), 999, &status);
    passage->status = (int)status;
    if (status / 100 == 1) {
        passage_redact(passage, &response->headers);

        AUTO(free) nghttp2_nv *list = list_headers(&response->headers);

        if (stream->guest.id && nghttp2_session_get_outbound_queue_size(stream->guest.session) < STREAMS_MAX)
            nghttp2_submit_headers(stream->guest.session, NGHTTP2_FLAG_NONE, stream->guest.id, NULL, list,
                                   response->headers.count, NULL);
        headers_free(&response->headers);
        stream->upstream.has_head = false;
        return;
    }
    if (!passage_begin_response(passage, !response->body.has_ended))
        abandon(&stream->upstream, NGHTTP2_CANCEL);
    answer(stream);
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Proxy *proxy = context;

    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    /* Streams that the guest has reset count until upstream has been told. */
    if (proxy->stream_count >= 2 * (size_t)STREAMS_MAX)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;

    Stream *stream = allocate(sizeof *stream);

    stream->guest =
        (Half){session, frame->hd.stream_id, &stream->passage.request, .other = &stream->upstream, .stream = stream};
    stream->upstream = (Half){proxy->upstream, 0, &stream->passage.response, .other = &stream->guest, .stream = stream};
    LIST_INSERT_HEAD(&proxy->streams, stream, link);
    proxy->stream_count++;
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, &stream->guest);
}

/* Null if nothing more is wanted on that stream. */
static Half *listening_half(nghttp2_session *session, int32_t id)
{
    Half *half = nghttp2_session_get_stream_user_data(session, id);

    return half && !half->arriving->body.has_ended && !half->is_flooded ? half : NULL;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *proxy)
{
    Half *half = listening_half(session, frame->hd.stream_id);

    (void)flags, (void)proxy;
    if (half && !headers_accept(half->has_head ? &half->arriving->trailers : &half->arriving->headers,
                                (Bytes){name, name_size}, (Bytes){value, value_size}))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t size, void *proxy)
{
    Half *half = listening_half(session, id);

    (void)flags, (void)proxy;
    nghttp2_session_consume_connection(session, size);
    if (half && half->other->id && half->unconsumed > 0 && waiting_in_all > WAITING_MAX) {
        error_set(&half->stream->passage.failure, ERROR_BUSY, "too much of the sandbox's data is waiting to be read");
        reset(half, NGHTTP2_ENHANCE_YOUR_CALM);
        reset(half->other, NGHTTP2_ENHANCE_YOUR_CALM);
        half->is_flooded = true;
    } else if (half && half->other->id) {
        buffer_append(&half->arriving->body.received, data, size);
        half->arriving->size += size;
        set_unconsumed(half, half->unconsumed + size);
    }
    return 0;
}

static void go_away(Proxy *proxy)
{
    nghttp2_submit_goaway(proxy->guest, NGHTTP2_FLAG_NONE, nghttp2_session_get_last_proc_stream_id(proxy->guest),
                          NGHTTP2_NO_ERROR, NULL, 0);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Proxy *proxy = context;
    Half *half = listening_half(session, frame->hd.stream_id);

    if (frame->hd.type == NGHTTP2_GOAWAY && session == proxy->upstream)
        go_away(proxy);
    /* Between an interim response and the final one, nghttp2 lets data through if it is empty. */
    if (!half || (frame->hd.type != NGHTTP2_HEADERS && !(frame->hd.type == NGHTTP2_DATA && half->has_head)))
        return 0;
    half->arriving->body.has_ended = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (!half->has_head) {
        half->has_head = true;
        if (is_guest(half))
            begin_request(proxy, half->stream);
        else
            begin_response(half->stream);
        return 0;
    }
    if (is_guest(half))
        passage_screen(&half->arriving->trailers);
    else
        passage_redact(&half->stream->passage, &half->arriving->trailers);
    if (half->other->id)
        nghttp2_session_resume_data(half->other->session, half->other->id);
    return 0;
}

/* Once the guest has its whole response, the rest of a request that upstream does not want is of no use. */
static int on_sent(nghttp2_session *session, const nghttp2_frame *frame, void *proxy)
{
    Half *half = listening_half(session, frame->hd.stream_id);

    (void)proxy;
    if (half && is_guest(half) && !half->other->id && nghttp2_session_get_stream_local_close(session, half->id) == 1)
        abandon(half, NGHTTP2_NO_ERROR);
    return 0;
}

static void stream_free(Proxy *proxy, Stream *stream)
{
    LIST_REMOVE(stream, link);
    proxy->stream_count--;
    set_unconsumed(&stream->guest, 0);
    set_unconsumed(&stream->upstream, 0);
    passage_close(&stream->passage);
    free(stream);
}

static void close_half(Proxy *proxy, Half *half, uint32_t code)
{
    Stream *stream = half->stream;
    bool is_whole = half->arriving->body.has_ended;

    half->id = 0;
    if (!half->other->id) {
        stream_free(proxy, stream);
    } else if (is_guest(half)) {
        if (!is_whole || !stream->passage.response.body.has_ended)
            reset(half->other, NGHTTP2_CANCEL);
    } else if (!is_whole) {
        error_set(&stream->passage.failure, ERROR_CLOSED, "upstream ended the stream: %s",
                  nghttp2_http2_strerror(code));
        reset(half->other, code == NGHTTP2_NO_ERROR ? NGHTTP2_INTERNAL_ERROR : code);
    } else if (nghttp2_session_get_stream_local_close(proxy->guest, stream->guest.id) == 1) {
        abandon(half->other, NGHTTP2_NO_ERROR);
    }
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *proxy)
{
    Half *half = nghttp2_session_get_stream_user_data(session, id);

    if (half)
        close_half(proxy, half, code);
    return 0;
}

static nghttp2_session *open_session(Proxy *proxy, bool is_server)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
        {is_server ? NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS : NGHTTP2_SETTINGS_ENABLE_PUSH,
         is_server ? STREAMS_MAX : 0},
    };
    AUTO(nghttp2_session_callbacks_del) nghttp2_session_callbacks *callbacks = NULL;
    AUTO(nghttp2_option_del) nghttp2_option *options = NULL;
    nghttp2_session *session;

    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        abort();
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    nghttp2_option_set_max_send_header_block_length(options, MIB);
    if ((is_server ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(&session, callbacks, proxy, options) !=
        0)
        abort();
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, ARRAY_LEN(settings));
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
    return session;
}

/* Gives 1 if anything moved, or -1 if the session has failed. */
static int exchange(nghttp2_session *session, Side *side)
{
    ssize_t size = side->in.size ? nghttp2_session_mem_recv(session, (const uint8_t *)side->in.data, side->in.size) : 0;
    bool has_moved = size > 0;
    const uint8_t *data;

    side->in.size = 0;
    while (size >= 0 && side_has_room(side) && (size = nghttp2_session_mem_send(session, &data)) > 0) {
        buffer_append(&side->out, data, (size_t)size);
        has_moved = true;
    }
    return size < 0 || nghttp2_session_get_outbound_queue_size(session) > QUEUED_FRAMES_MAX ? -1 : has_moved;
}

static bool is_finished(nghttp2_session *session)
{
    return !nghttp2_session_want_read(session) && !nghttp2_session_want_write(session);
}

/* Responses that have arrived whole are still delivered. That session is not run again. */
static void lose_upstream(Proxy *proxy)
{
    proxy->is_upstream_gone = true;
    proxy->flow->upstream.has_ended = true;
    for (Stream *stream = LIST_FIRST(&proxy->streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        if (stream->upstream.id)
            close_half(proxy, &stream->upstream, NGHTTP2_INTERNAL_ERROR);
    }
    go_away(proxy);
}

static StepResult step(Flow *flow, void *state)
{
    Proxy *proxy = state;
    int down = exchange(proxy->guest, &flow->guest), up = 0;

    if (down < 0)
        return STEP_BROKEN;
    if (flow->upstream.fd >= 0 && !proxy->is_upstream_gone &&
        ((up = exchange(proxy->upstream, &flow->upstream)) < 0 || flow->upstream.has_ended ||
         is_finished(proxy->upstream))) {
        lose_upstream(proxy);
        return STEP_MOVED;
    }
    if (down || up)
        return STEP_MOVED;
    return flow->guest.has_ended || is_finished(proxy->guest) ? STEP_DONE : STEP_IDLE;
}

void proxy_http2(Flow *flow)
{
    Proxy proxy = {.flow = flow};

    proxy.guest = open_session(&proxy, true);
    proxy.upstream = open_session(&proxy, false);
    pump(flow, step, &proxy);
    nghttp2_session_del(proxy.guest);
    nghttp2_session_del(proxy.upstream);
    for (Stream *stream = LIST_FIRST(&proxy.streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        stream_free(&proxy, stream);
    }
}
