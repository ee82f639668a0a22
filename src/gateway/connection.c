/*
 * Under a policy of addresses alone, what a connection carries cannot matter, so it is relayed at once and unread.
 * Otherwise the guest's first bytes decide: TLS and HTTP go where their names lead, and the rest where its address
 * does. Inside TLS that has been opened the same question is asked again.
 */
#include "gateway/connection.h"

#include <sys/socket.h>

#include "gateway/dns.h"
#include "gateway/gateway.h"
#include "gateway/http.h"
#include "gateway/relay.h"
#include "gateway/route.h"
#include "gateway/tls.h"

enum {
    /* How long a silent guest is waited for before its server may speak first, as in SMTP or MySQL. */
    SILENCE = 200,
    SILENCE_ON_WEB_PORT = 10 * 1000,
    /* How long a connection that is to be denied gets to ask for the reason, by a request. */
    LAST_WORDS = 250,
    LAST_WORDS_ON_WEB_PORT = 1000,
    HELLO_TIMEOUT = 60 * 1000,
    ACCEPT_PAUSE = 10,
};

static bool is_web_port(const Flow *flow)
{
    return flow->aim.port == PORT_HTTP || flow->aim.port == PORT_HTTPS;
}

/* Waits for more from the guest. False if none can come, or if upstream has something to say first. */
static bool read_more(Flow *flow, Wait wait)
{
    Error err;

    while (!side_fill(&flow->guest)) {
        side_fill(&flow->upstream);

        struct pollfd fds[] = {side_poll(&flow->guest), side_poll(&flow->upstream)};

        if (fds[0].fd < 0 || flow->upstream.in.size > 0 || flow->upstream.has_ended ||
            wait_any(fds, ARRAY_LEN(fds), wait, &err) < 0)
            return false;
    }
    return true;
}

static Sniffed identify(Flow *flow, int64_t patience)
{
    Wait wait = wait_for(patience);
    Sniffed sniffed;

    while ((sniffed = sniff(buffer_bytes(&flow->guest.in))) == SNIFFED_TOO_LITTLE && read_more(flow, wait)) {
        if (flow->guest.in.size > 0 && !is_web_port(flow))
            wait = wait_at_most(wait, SILENCE);
    }
    return sniffed;
}

static void relay(Flow *flow, bool is_watched)
{
    flow_announce(flow);
    pump(flow, relay_step, &(Relay){.watch = is_watched ? &(Watch){.seen = 0} : NULL});
}

/* Without an upstream, these refuse each request with the reason. */
static bool serve_http(Flow *flow, Sniffed sniffed)
{
    if (sniffed != SNIFFED_HTTP1 && sniffed != SNIFFED_HTTP2)
        return false;
    if (!flow->guest.tls)
        flow->protocol = "http";
    (sniffed == SNIFFED_HTTP1 ? proxy_http1 : proxy_http2)(flow);
    return true;
}

static Content content_of(Sniffed sniffed)
{
    return sniffed == SNIFFED_SSH ? CONTENT_SSH : CONTENT_OTHER;
}

static void serve_inside_tls(Flow *flow, bool may_be_other)
{
    Sniffed sniffed = tls_chose(&flow->guest, "h2") ? SNIFFED_HTTP2
                      : tls_chose(&flow->guest, "http/1.1")
                          ? SNIFFED_HTTP1
                          : identify(flow, may_be_other && !is_web_port(flow) ? HELLO_TIMEOUT : HOURS(1));

    if (serve_http(flow, sniffed))
        return;
    if (flow->guest.in.size == 0 && flow->upstream.in.size == 0 && (flow->guest.has_ended || !may_be_other))
        pump_finish(flow, false);
    else if (flow->is_granted && flow_regrant(flow, content_of(sniffed)))
        relay(flow, true);
    else
        pump_finish(flow, true);
}

/* If upstream cannot be reached or verified, the guest still gets its handshake, so that it can be told why. */
static void open_tls(Flow *flow, Hello *hello)
{
    AUTO(config_unref) Config *config = flows_config();
    Attempt other = flow->attempt;
    Error err;

    other.content = CONTENT_OTHER;

    bool may_be_other = policy_decide(config->policy, &config->perimeter, &other).is_allowed;

    if (!may_be_other)
        hello_keep_http(hello);
    if (flow->is_granted && tls_connect(flow, hello, &flow->failure) < 0)
        flow_hang_up(flow);
    if (tls_accept(flow, &err) < 0) {
        flow->failure = *flow->failure.message ? flow->failure : err;
        pump_finish(flow, false);
        return;
    }
    if (flow->is_granted)
        flow_announce(flow);
    serve_inside_tls(flow, may_be_other);
}

static void serve_tls(Flow *flow)
{
    AUTO(config_unref) Config *config = flows_config();
    Wait wait = wait_for(HELLO_TIMEOUT);
    Hello hello = {0};
    int result;

    flow->protocol = "tls";
    while ((result = tls_read_hello(buffer_bytes(&flow->guest.in), &hello)) == 0 && read_more(flow, wait))
        continue;
    if (result <= 0)
        flow->verdict = verdict_of_platform("malformed_tls");
    else
        route_by_name(flow, *hello.name.text ? hello.name.text : NULL, CONTENT_TLS);
    if (flow->is_granted && flow->attempt.content == CONTENT_TLS) {
        relay(flow, false);
    } else if (flow->is_granted || (flow->verdict.is_allowed && policy_opens_tls(config->policy, &flow->attempt))) {
        open_tls(flow, &hello);
    } else {
        tls_deny(flow);
        pump_finish(flow, false);
    }
    buffer_free(&hello.protocols);
}

/* A client may be slow to begin TLS, so a dial for a server that might speak first is undone if it does. */
static Sniffed identify_or_listen(Flow *flow)
{
    Sniffed sniffed = identify(flow, is_web_port(flow) ? SILENCE_ON_WEB_PORT : SILENCE);

    if (flow->guest.in.size > 0 || flow->guest.has_ended)
        return sniffed;
    if (route_by_address(flow, CONTENT_OTHER))
        flow_announce(flow);
    else if (flow->verdict.is_allowed)
        return SNIFFED_OTHER;

    bool may_be_web = flow->is_granted || route_consider_address(flow, CONTENT_HTTP);

    sniffed = identify(flow, may_be_web ? HELLO_TIMEOUT : LAST_WORDS_ON_WEB_PORT);
    if (flow->upstream.in.size > 0)
        return SNIFFED_OTHER;
    if (sniffed == SNIFFED_TLS || sniffed == SNIFFED_HTTP1 || sniffed == SNIFFED_HTTP2)
        flow_hang_up(flow);
    return sniffed;
}

static void serve_inspected(Flow *flow)
{
    Sniffed sniffed = identify_or_listen(flow);

    if (sniffed == SNIFFED_TLS)
        serve_tls(flow);
    else if (serve_http(flow, sniffed))
        return;
    else if (flow->is_granted || (!*flow->failure.message && route_by_address(flow, content_of(sniffed))))
        relay(flow, true);
    else
        pump_finish(flow, true);
}

static void serve_unread(Flow *flow)
{
    if (route_by_address(flow, CONTENT_OTHER)) {
        relay(flow, true);
        return;
    }

    Sniffed sniffed = flow->verdict.is_allowed
                          ? SNIFFED_OTHER
                          : identify(flow, is_web_port(flow) ? LAST_WORDS_ON_WEB_PORT : LAST_WORDS);

    if (sniffed == SNIFFED_TLS)
        tls_deny(flow);
    if (!serve_http(flow, sniffed))
        pump_finish(flow, sniffed != SNIFFED_TLS);
}

static bool is_inspected(void)
{
    AUTO(config_unref) Config *config = flows_config();

    return policy_inspects(config->policy);
}

static void *serve(void *argument)
{
    AUTO(flow_close) Flow *flow = argument;

    if (flow->aim.port == DNS_PORT) {
        flow->is_explained = true;
        dns_serve_stream(flow->guest.fd);
    } else if (is_inspected()) {
        serve_inspected(flow);
    } else {
        serve_unread(flow);
    }
    return NULL;
}

void *connections_serve(void *unused)
{
    (void)unused;
    for (;;) {
        struct sockaddr_in aim = {0};
        Error err;

        wait_fd(GATEWAY_FD_TCP, POLLIN, WAIT_FOREVER, &err);

        AUTO_FD int fd = accept4(GATEWAY_FD_TCP, NULL, NULL, SOCK_NONBLOCK);

        /* The socket is transparent: its own address is the one that the guest asked for. */
        if (fd < 0 || getsockname(fd, (struct sockaddr *)&aim, &(socklen_t){sizeof aim}) < 0) {
            wait_pause(ACCEPT_PAUSE, WAIT_FOREVER, &err);
            continue;
        }

        Flow *flow = flow_open(fd_take(&fd), &(Peer){address_of_ipv4(aim.sin_addr), ntohs(aim.sin_port)});

        if (flow && thread_start(NULL, serve, flow, &flow->failure) < 0)
            flow_close(flow);
    }
}
