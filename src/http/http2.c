/*
 * One thread serves the connection and waits for no single stream, so none can hold up another.
 *
 * A request's body is given window only as its handler takes it, which bounds what is held for it; the connection's
 * window is given back at once. A response's body is read from its handler only when nghttp2 can send it.
 */
#include "http/http2.h"

#include <nghttp2/nghttp2.h>
#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/text.h"
#include "http/bridge.h"
#include "http/exchange.h"

enum {
    STREAMS_MAX = 512,
    STREAM_WINDOW = 256 * 1024,
    CONNECTION_WINDOW = 16 * 1024 * 1024,
    SHARED_WINDOW_MIN = 1024 * 1024, /* a client's smaller window is not worth keeping a part of */
    BATCH_SIZE = 64 * 1024,
    EVENTS_MAX = 64,
    QUEUED_FRAMES_MAX = 8 * STREAMS_MAX,
    /* A client may abandon this many streams at once, and one more in each interval. */
    ABANDONED_MAX = 1000,
    ABANDON_INTERVAL = 30,
    SWEEP_INTERVAL = 5 * 1000,
};

typedef struct Channel {
    LIST_ENTRY(Channel) link;
    int32_t id;
    Bridge bridge;
    void *handle;
    int64_t deadline; /* while it is the client that we wait for */
    int32_t widest_window;
    bool has_head, is_held, is_answered;
} Channel;

typedef struct {
    Stream *stream;
    const Http2Handlers *handlers;
    nghttp2_session *session;
    int bridges; /* an epoll descriptor */
    LIST_HEAD(, Channel) channels;
    int32_t widest_window;
    int64_t idle_deadline, write_deadline, next_sweep, forgiven_at;
    Buffer out;
    size_t written;
} Peer;

DEFINE_AUTO(nghttp2_session_callbacks, nghttp2_session_callbacks_del)
DEFINE_AUTO(nghttp2_option, nghttp2_option_del)

static int choose_protocol(SSL *tls, const uint8_t **chosen, uint8_t *size, const uint8_t *offer, unsigned offer_size,
                           void *unused)
{
    (void)tls, (void)unused;
    return nghttp2_select_next_protocol((uint8_t **)chosen, size, offer, offer_size) < 0 ? SSL_TLSEXT_ERR_NOACK
                                                                                         : SSL_TLSEXT_ERR_OK;
}

void http2_offer(SSL_CTX *context)
{
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
}

bool http2_was_chosen(const Stream *stream)
{
    const uint8_t *chosen;
    unsigned size = 0;

    if (stream->tls)
        SSL_get0_alpn_selected(stream->tls, &chosen, &size);
    return size == NGHTTP2_PROTO_VERSION_ID_LEN && memcmp(chosen, NGHTTP2_PROTO_VERSION_ID, size) == 0;
}

static void reset(const Peer *peer, Channel *channel, uint32_t code)
{
    channel->has_head = true;
    channel->deadline = NO_DEADLINE;
    nghttp2_submit_rst_stream(peer->session, NGHTTP2_FLAG_NONE, channel->id, code);
}

/*
 * Some clients give each stream a window as wide as the connection's, and acknowledge only what the program reads. One
 * stream that nobody reads would then take it all. A client that reads acknowledges by the time half is used, so a
 * stream that is past that gets none of the last quarter.
 */
static bool has_had_its_share(Peer *peer, Channel *channel)
{
    int32_t shared = nghttp2_session_get_remote_window_size(peer->session);
    int32_t own = nghttp2_session_get_stream_remote_window_size(peer->session, channel->id);

    peer->widest_window = MAX(peer->widest_window, shared);
    channel->widest_window = MAX(channel->widest_window, own);

    int64_t unacknowledged = MIN((int64_t)channel->widest_window - own, (int64_t)peer->widest_window - shared);

    return peer->widest_window >= SHARED_WINDOW_MIN && unacknowledged > peer->widest_window / 2 &&
           shared < peer->widest_window / 4;
}

static ssize_t read_body(nghttp2_session *session, int32_t id, uint8_t *data, size_t size, uint32_t *flags,
                         nghttp2_data_source *source, void *peer)
{
    Channel *channel = source->ptr;
    Error err;

    (void)session, (void)id;
    channel->deadline = wait_for(HTTP_WRITE_TIMEOUT).deadline;
    if ((channel->is_held = has_had_its_share(peer, channel)))
        return NGHTTP2_ERR_DEFERRED;

    ssize_t length = bridge_read_body(&channel->bridge, data, size, &err);

    if (length < 0)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if ((channel->is_answered = bridge_response_has_ended(&channel->bridge)))
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (length > 0 || channel->is_answered)
        return length;
    channel->deadline = NO_DEADLINE;
    return NGHTTP2_ERR_DEFERRED;
}

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE};
}

static int submit_head(const Peer *peer, Channel *channel)
{
    const HttpHead *head = &channel->bridge.reader.head;
    nghttp2_data_provider body = {.source.ptr = channel, .read_callback = read_body};
    nghttp2_nv fields[1 + HTTP_HEADERS_MAX];
    size_t count = 0;
    char status[8];

    TEXT_FORMAT(status, "%d", head->status);
    fields[count++] = field(":status", status);
    for (HttpHeader header = {0}; count < ARRAY_LEN(fields) && http_next_header(head, &header);) {
        if (!http_is_hop_header(header.name))
            fields[count++] = field(header.name, header.value);
    }
    if (head->status < 200)
        return nghttp2_submit_headers(peer->session, NGHTTP2_FLAG_NONE, channel->id, NULL, fields, count, NULL);
    channel->has_head = true;
    channel->is_answered = bridge_response_has_ended(&channel->bridge);
    channel->deadline = wait_for(HTTP_WRITE_TIMEOUT).deadline;
    return nghttp2_submit_response(peer->session, channel->id, fields, count, channel->is_answered ? NULL : &body);
}

static void pass_request_on(const Peer *peer, Channel *channel)
{
    size_t passed = bridge_flush(&channel->bridge);

    if (passed > 0)
        nghttp2_session_consume_stream(peer->session, channel->id, passed);
}

static void take_response(const Peer *peer, Channel *channel)
{
    Error err;

    if (channel->has_head && nghttp2_session_resume_data(peer->session, channel->id) == 0)
        channel->deadline = MIN(channel->deadline, wait_for(HTTP_WRITE_TIMEOUT).deadline);
    for (int found; !channel->has_head && (found = bridge_read_head(&channel->bridge, &err)) != 0;) {
        if (found < 0 || submit_head(peer, channel) < 0)
            reset(peer, channel, NGHTTP2_INTERNAL_ERROR);
    }
}

static void start(const Peer *peer, Channel *channel, bool has_body)
{
    struct epoll_event interest = {EPOLLIN | EPOLLOUT | EPOLLET, {.ptr = channel}};
    int fd = peer->handlers->open(peer->handlers->context, &channel->handle);

    bridge_start(&channel->bridge, fd, has_body);
    channel->deadline = NO_DEADLINE;
    if (fd < 0 || epoll_ctl(peer->bridges, EPOLL_CTL_ADD, fd, &interest) < 0)
        reset(peer, channel, NGHTTP2_REFUSED_STREAM);
}

static bool is_request_head(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    Peer *peer = context;

    if (!is_request_head(frame))
        return 0;

    Channel *channel = allocate(sizeof *channel);

    *channel = (Channel){
        .id = frame->hd.stream_id, .bridge = BRIDGE_NONE, .deadline = wait_for(peer->handlers->head_timeout).deadline};
    LIST_INSERT_HEAD(&peer->channels, channel, link);
    return nghttp2_session_set_stream_user_data(session, channel->id, channel);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_size,
                     const uint8_t *value, size_t value_size, uint8_t flags, void *context)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);

    (void)name_size, (void)value_size, (void)flags, (void)context;
    if (channel && is_request_head(frame))
        bridge_add_header(&channel->bridge, (const char *)name, (const char *)value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t size, void *context)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, id);

    (void)flags, (void)context;
    if (channel)
        bridge_add_body(&channel->bridge, (Bytes){data, size});
    nghttp2_session_consume_connection(session, size);
    return 0;
}

static void release_held(const Peer *peer)
{
    for (const Channel *channel = LIST_FIRST(&peer->channels); channel; channel = LIST_NEXT(channel, link)) {
        if (channel->is_held)
            nghttp2_session_resume_data(peer->session, channel->id);
    }
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *peer)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    bool is_last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    if (frame->hd.type == NGHTTP2_WINDOW_UPDATE)
        release_held(peer);
    if (!channel || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (is_request_head(frame))
        start(peer, channel, !is_last);
    if (is_last)
        bridge_end_body(&channel->bridge);
    pass_request_on(peer, channel);
    return 0;
}

static void channel_free(const Peer *peer, Channel *channel)
{
    if (channel->bridge.stream.fd >= 0)
        epoll_ctl(peer->bridges, EPOLL_CTL_DEL, channel->bridge.stream.fd, NULL);
    LIST_REMOVE(channel, link);
    bridge_free(&channel->bridge);
    if (channel->handle)
        peer->handlers->close(channel->handle);
    free(channel);
}

/* A stream that is reset leaves room for the next at once, but has cost a handler all the same. */
static void count_abandoned(Peer *peer)
{
    int64_t now = clock_monotonic();

    peer->forgiven_at = MAX(peer->forgiven_at, now) + ABANDON_INTERVAL;
    if (peer->forgiven_at - now > (int64_t)ABANDONED_MAX * ABANDON_INTERVAL)
        nghttp2_session_terminate_session(peer->session, NGHTTP2_ENHANCE_YOUR_CALM);
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    Channel *channel = nghttp2_session_get_stream_user_data(session, id);
    Peer *peer = context;

    (void)code;
    if (!channel)
        return 0;
    if (!channel->is_answered)
        count_abandoned(peer);
    channel_free(peer, channel);
    peer->idle_deadline = wait_for(peer->handlers->idle_timeout).deadline;
    release_held(peer);
    return 0;
}

static int open_session(Peer *peer)
{
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, STREAMS_MAX},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW},
    };
    AUTO(nghttp2_session_callbacks_del) nghttp2_session_callbacks *callbacks = NULL;
    AUTO(nghttp2_option_del) nghttp2_option *option = NULL;

    if (nghttp2_session_callbacks_new(&callbacks) < 0 || nghttp2_option_new(&option) < 0)
        return -1;
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_option_set_no_auto_window_update(option, true);
    nghttp2_option_set_no_closed_streams(option, true);
    if (nghttp2_session_server_new2(&peer->session, callbacks, peer, option) < 0 ||
        nghttp2_submit_settings(peer->session, NGHTTP2_FLAG_NONE, settings, ARRAY_LEN(settings)) < 0)
        return -1;
    return nghttp2_session_set_local_window_size(peer->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

/* Leaves peer->out empty only if there is nothing to send. A write that has to wait is tried again unchanged. */
static int transmit(Peer *peer)
{
    Error err;

    if (peer->written == peer->out.size) {
        const uint8_t *data;
        ssize_t size = 0;

        peer->out.size = peer->written = 0;
        while (peer->out.size < BATCH_SIZE && (size = nghttp2_session_mem_send(peer->session, &data)) > 0)
            buffer_append(&peer->out, data, (size_t)size);
        if (size < 0)
            return -1;
        peer->write_deadline = peer->out.size ? wait_for(HTTP_WRITE_TIMEOUT).deadline : NO_DEADLINE;
    }
    while (peer->written < peer->out.size) {
        Bytes rest = {peer->out.data + peer->written, peer->out.size - peer->written};
        ssize_t length = stream_write_some(peer->stream, rest, HTTP_NO_WAIT, &err);

        if (length < 0)
            return err.kind == ERROR_TIMEOUT ? 0 : -1;
        peer->written += (size_t)length;
    }
    return 0;
}

static int receive(const Peer *peer)
{
    uint8_t data[SSL3_RT_MAX_PLAIN_LENGTH];
    Error err;
    ssize_t length = stream_read(peer->stream, data, sizeof data, HTTP_NO_WAIT, &err);

    if (length <= 0)
        return length < 0 && err.kind == ERROR_TIMEOUT ? 0 : -1;
    if (nghttp2_session_mem_recv(peer->session, data, (size_t)length) < 0)
        return -1;
    return nghttp2_session_get_outbound_queue_size(peer->session) > QUEUED_FRAMES_MAX ? -1 : 0;
}

/* No stream closes between here and the next read or write, so no event can name one that is gone. */
static void attend_bridges(const Peer *peer)
{
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(peer->bridges, events, EVENTS_MAX, 0);

    for (int i = 0; i < count; i++) {
        pass_request_on(peer, events[i].data.ptr);
        take_response(peer, events[i].data.ptr);
    }
}

static void sweep(Peer *peer)
{
    int64_t now = clock_monotonic();

    if (now < peer->next_sweep)
        return;
    peer->next_sweep = now + SWEEP_INTERVAL;
    if (LIST_EMPTY(&peer->channels) && peer->idle_deadline <= now)
        nghttp2_session_terminate_session(peer->session, NGHTTP2_NO_ERROR);
    for (Channel *channel = LIST_FIRST(&peer->channels); channel; channel = LIST_NEXT(channel, link)) {
        if (channel->deadline <= now)
            reset(peer, channel, channel->is_answered ? NGHTTP2_NO_ERROR : NGHTTP2_CANCEL);
    }
}

static int step(Peer *peer)
{
    if (transmit(peer) < 0 || peer->write_deadline <= clock_monotonic() ||
        (peer->out.size == 0 && !nghttp2_session_want_read(peer->session)))
        return -1;

    struct pollfd fds[] = {{peer->stream->fd, peer->out.size ? POLLIN | POLLOUT : POLLIN, 0},
                           {peer->bridges, POLLIN, 0}};
    bool has_input = stream_has_input(peer->stream);
    Error err;

    wait_any(fds, ARRAY_LEN(fds), has_input ? HTTP_NO_WAIT : (Wait){peer->next_sweep, -1}, &err);
    if ((has_input || fds[0].revents & ~POLLOUT) && receive(peer) < 0)
        return -1;
    if (fds[1].revents)
        attend_bridges(peer);
    sweep(peer);
    return 0;
}

void http2_serve(Stream *stream, const Http2Handlers *handlers)
{
    Peer peer = {.stream = stream,
                 .handlers = handlers,
                 .bridges = epoll_create1(EPOLL_CLOEXEC),
                 .idle_deadline = wait_for(handlers->head_timeout).deadline};

    if (peer.bridges >= 0 && open_session(&peer) == 0) {
        while (step(&peer) == 0)
            continue;
    }
    nghttp2_session_del(peer.session);
    for (Channel *channel = LIST_FIRST(&peer.channels), *next; channel; channel = next) {
        next = LIST_NEXT(channel, link);
        channel_free(&peer, channel);
    }
    fd_close(&peer.bridges);
    buffer_free(&peer.out);
}
