#include "gateway/udp.h"

#include <sys/socket.h>

#include "gateway/audit.h"
#include "gateway/dns.h"
#include "gateway/gateway.h"
#include "gateway/packet.h"
#include "gateway/pump.h"
#include "gateway/route.h"

enum {
    DATAGRAM_MAX = 65507,
    QUERIES_MAX = 64,
    EXCHANGES_MAX = 128,
    IDLE_TIMEOUT = 60 * 1000,
    LOOK_INTERVAL = 1000, /* a cut does not wake a UDP socket's reader */
};

typedef struct {
    Ends ends;
    Buffer text;
} Query;

/* The datagrams between one socket of the guest's and one peer. */
typedef struct {
    Ends ends;
    Flow *flow; /* null if the slot is free */
    int64_t used_at;
} Exchange;

static atomic_int query_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Exchange exchanges[EXCHANGES_MAX];

static void query_free(Query *query)
{
    buffer_free(&query->text);
    free(query);
    query_count--;
}

static void *answer_query(void *argument)
{
    Query *query = argument;
    AUTO_BUFFER Buffer reply = {0};

    if (dns_answer(buffer_bytes(&query->text), true, &reply))
        packet_reply(&query->ends, buffer_bytes(&reply));
    query_free(query);
    return NULL;
}

/* With too many under way it is answered here, and later datagrams wait. */
static void take_query(const Ends *ends, Bytes datagram)
{
    Query *query = allocate(sizeof *query);
    Error err;

    query->ends = *ends;
    buffer_append(&query->text, datagram.data, MIN(datagram.size, DNS_QUERY_MAX));
    if (++query_count > QUERIES_MAX || thread_start(NULL, answer_query, query, &err) < 0)
        answer_query(query);
}

/* Gives the flow once it is over, and frees the slot. */
static Flow *end_if_over(Exchange *exchange, bool has_failed)
{
    LOCK(&lock);

    return has_failed || exchange->flow->is_cut || clock_monotonic() - exchange->used_at > IDLE_TIMEOUT
               ? TAKE(exchange->flow)
               : NULL;
}

static void *pass_replies(void *argument)
{
    Exchange *exchange = argument;
    Side *upstream = &exchange->flow->upstream;
    AUTO(free) char *reply = allocate(DATAGRAM_MAX);
    AUTO(flow_close) Flow *ended = NULL;

    while (!ended) {
        struct pollfd ready = {upstream->fd, POLLIN, 0};
        Error err;

        wait_any(&ready, 1, wait_for(LOOK_INTERVAL), &err);

        ssize_t size = ready.revents == POLLIN ? recv(upstream->fd, reply, DATAGRAM_MAX, 0) : -1;

        if (ready.revents & POLLERR)
            packet_refuse(&exchange->ends);
        if (size >= 0 && !exchange->flow->is_cut) {
            packet_reply(&exchange->ends, (Bytes){reply, (size_t)size});
            upstream->bytes_read += (size_t)size;
            pump_charge(0, (size_t)size);
        }
        ended = end_if_over(exchange, ready.revents & ~POLLIN);
    }
    return NULL;
}

/* A socket that has been cut has no peer, so nothing can be sent on it. */
static bool send_known(const Ends *ends, Bytes datagram)
{
    LOCK(&lock);

    FOR_EACH (exchange, exchanges) {
        if (exchange->flow && !exchange->flow->is_cut && memcmp(&exchange->ends, ends, sizeof *ends) == 0) {
            exchange->used_at = clock_monotonic();
            if (send(exchange->flow->upstream.fd, datagram.data, datagram.size, MSG_NOSIGNAL) >= 0)
                exchange->flow->upstream.bytes_written += datagram.size;
            return true;
        }
    }
    return false;
}

static bool add_exchange(const Ends *ends, Flow *flow)
{
    LOCK(&lock);

    FOR_EACH (exchange, exchanges) {
        if (exchange->flow)
            continue;
        *exchange = (Exchange){*ends, flow, clock_monotonic()};
        if (thread_start(NULL, pass_replies, exchange, &flow->failure) < 0)
            exchange->flow = NULL;
        return exchange->flow;
    }
    flow->verdict = verdict_of_platform("connection_limit");
    return false;
}

static bool begin_exchange(const Ends *ends)
{
    Flow *flow = flow_open(-1, &(Peer){address_of_ipv4(ends->peer.sin_addr), ntohs(ends->peer.sin_port)});

    if (!flow)
        return false;
    if (route_by_address(flow, CONTENT_UDP)) {
        flow_announce(flow);
        if (add_exchange(ends, flow))
            return true;
    }
    flow_close(flow);
    return false;
}

static ssize_t receive(void *datagram, Ends *ends)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof ends->peer)];
    } original = {.space = {0}};
    struct msghdr message = {
        &ends->guest, sizeof ends->guest, &(struct iovec){datagram, DATAGRAM_MAX}, 1, &original, sizeof original, 0};
    ssize_t size = recvmsg(GATEWAY_FD_UDP, &message, 0);

    memcpy(&ends->peer, original.space + CMSG_LEN(0), sizeof ends->peer);
    return original.header.cmsg_type == IP_ORIGDSTADDR ? size : -1;
}

void *udp_serve(void *unused)
{
    static char data[DATAGRAM_MAX];

    (void)unused;
    for (;;) {
        Ends ends = {0};
        Error err;

        wait_fd(GATEWAY_FD_UDP, POLLIN, WAIT_FOREVER, &err);

        ssize_t size = receive(data, &ends);
        Bytes datagram = {data, (size_t)size};

        if (size < 0)
            continue;
        if (ntohs(ends.peer.sin_port) == DNS_PORT)
            take_query(&ends, datagram);
        else if (send_known(&ends, datagram) || (begin_exchange(&ends) && send_known(&ends, datagram)))
            pump_charge(datagram.size, 0);
        else
            packet_refuse(&ends);
    }
}
