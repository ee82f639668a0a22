#include "gateway/flow.h"

#include <netinet/tcp.h>

#include "base/socket.h"
#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/host.h"
#include "gateway/resolver.h"

enum {
    KEEPALIVE_SECONDS = 60,
};

static struct {
    pthread_mutex_t lock;
    Config *config;
    LIST_HEAD(, Flow) all;
    size_t count;
    Notifier closed;
} flows = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool is_udp(const Flow *flow)
{
    return flow->guest.fd < 0;
}

static _Atomic uint64_t *gauge_of(const Flow *flow)
{
    return is_udp(flow) ? &audit_counters()->open_udp_flows : &audit_counters()->open_connections;
}

static void write_entry(const Flow *flow, const char *phase, const Verdict *verdict, const char *reason)
{
    audit_write(&(Entry){
        .type = "connection",
        .protocol = flow->protocol,
        .attempt = &flow->attempt,
        .verdict = verdict,
        .bytes_sent = flow->upstream.bytes_written,
        .bytes_received = flow->upstream.bytes_read,
        .reason = reason,
        .phase = phase,
        .connection = flow->number,
    });
}

static bool enlist(Flow *flow)
{
    LOCK(&flows.lock);

    if (flows.count >= flows.config->connections_max)
        return false;
    LIST_INSERT_HEAD(&flows.all, flow, link);
    flows.count++;
    return true;
}

/* If this process dies, nothing that is queued may leave, and no peer may take the end for an orderly one. */
static void reset_on_close(int fd, bool is_on)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){is_on, 0}, sizeof(struct linger));
}

static void tune(int fd)
{
    reset_on_close(fd, true);
    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

Flow *flow_open(int guest_fd, const Peer *aim)
{
    AUTO(free) Flow *flow = allocate(sizeof *flow);

    *flow = (Flow){
        .number = ++audit_counters()->connections,
        .aim = *aim,
        .protocol = guest_fd < 0 ? "udp" : "tcp",
        .guest = {.fd = guest_fd},
        .upstream = SIDE_NONE,
        .verdict = verdict_of_platform("connection_limit"),
        .address = aim->address,
        .attempt = {.address = &flow->address, .port = aim->port},
    };
    if (!enlist(flow)) {
        side_reset(&flow->guest);
        write_entry(flow, NULL, &flow->verdict, NULL);
        side_close(&flow->guest);
        return NULL;
    }
    ++*gauge_of(flow);
    return TAKE(flow);
}

void flow_announce(Flow *flow)
{
    if (!flow->is_logged)
        write_entry(flow, "open", &flow->verdict, NULL);
    flow->is_logged = true;
}

void flow_close(Flow *flow)
{
    const char *phase = flow->is_logged ? "close" : NULL;

    if (flow->is_cut)
        write_entry(flow, phase, &flow->cut_by, "it was cut while open");
    else if (flow->is_logged || !flow->is_explained)
        write_entry(flow, phase, &flow->verdict, *flow->failure.message ? flow->failure.message : NULL);
    --*gauge_of(flow);

    LOCK(&flows.lock);

    LIST_REMOVE(flow, link);
    flows.count--;
    reset_on_close(flow->guest.fd, false);
    reset_on_close(flow->upstream.fd, false);
    side_close(&flow->guest);
    side_close(&flow->upstream);
    free(flow);
    notifier_notify(&flows.closed);
}

static Verdict judge_locked(const Attempt *attempt)
{
    return policy_decide(flows.config->policy, &flows.config->perimeter, attempt);
}

static void aim_locked(Flow *flow, const Attempt *attempt)
{
    if (attempt->name != flow->name.text)
        TEXT_COPY(flow->name.text, attempt->name ? attempt->name : "");
    flow->address = *attempt->address;
    flow->attempt = *attempt;
    flow->attempt.name = attempt->name ? flow->name.text : NULL;
    flow->attempt.address = &flow->address;
    flow->attempt.port = flow->aim.port;
}

bool flow_consider(Flow *flow, const char *name, Content content)
{
    Attempt attempt = {name, &flow->aim.address, host_has_address(&flow->aim.address), .content = content};

    LOCK(&flows.lock);

    aim_locked(flow, &attempt);
    flow->verdict = judge_locked(&flow->attempt);
    return flow->verdict.is_allowed;
}

static bool grant_locked(Flow *flow)
{
    flow->verdict = flow->is_cut ? flow->cut_by : judge_locked(&flow->attempt);
    return flow->is_granted = flow->verdict.is_allowed;
}

/* Even the first packet leaves under the lock, so none follows a change that denies it. */
static int begin_dial(Flow *flow, Attempt attempt, Error *err)
{
    attempt.is_own = host_has_address(attempt.address);

    LOCK(&flows.lock);

    aim_locked(flow, &attempt);
    if (attempt.content == CONTENT_TLS && policy_opens_tls(flows.config->policy, &flow->attempt))
        flow->attempt.content = CONTENT_HTTP;
    if (!grant_locked(flow))
        return error_set(err, ERROR_FORBIDDEN, "denied by %s", flow->verdict.rule);
    flow->upstream.fd =
        host_begin_connection(&(Peer){flow->address, flow->aim.port}, is_udp(flow) ? SOCK_DGRAM : SOCK_STREAM, err);
    return flow->upstream.fd < 0 ? -1 : 0;
}

int flow_dial(Flow *flow, const Attempt *attempt, Wait wait, Error *err)
{
    if (begin_dial(flow, *attempt, err) < 0 || host_finish_connection(flow->upstream.fd, wait, err) < 0) {
        flow_hang_up(flow);
        return -1;
    }
    if (!is_udp(flow)) {
        tune(flow->guest.fd);
        tune(flow->upstream.fd);
    }
    return 0;
}

void flow_hang_up(Flow *flow)
{
    LOCK(&flows.lock);

    side_close(&flow->upstream);
    flow->is_granted = false;
}

bool flow_regrant(Flow *flow, Content content)
{
    LOCK(&flows.lock);

    flow->attempt.content = content;
    return grant_locked(flow);
}

bool flow_admit_unread(Flow *flow)
{
    LOCK(&flows.lock);

    flow->hides_hosts = true;
    if (policy_inspects(flows.config->policy))
        flow->verdict = verdict_of_platform("unchecked_host");
    return flow->verdict.is_allowed;
}

static size_t count_secrets_locked(const Attempt *attempt)
{
    Injection injections[INJECTIONS_MAX];
    size_t count = policy_injections(flows.config->policy, attempt, injections), secrets = 0;

    for (size_t i = 0; i < count; i++)
        secrets += injections[i].reference && json_object_get(flows.config->secrets, injections[i].reference);
    return secrets;
}

Config *flow_grant_request(Flow *flow, Grant *grant, Verdict *verdict)
{
    LOCK(&flows.lock);

    *verdict = flow->is_cut ? flow->cut_by : judge_locked(&grant->attempt);
    if (!verdict->is_allowed)
        return NULL;
    grant->secret_count = flow->upstream.tls ? count_secrets_locked(&grant->attempt) : 0;
    LIST_INSERT_HEAD(&flow->requests, grant, link);
    return config_ref(flows.config);
}

void flow_end_request(Grant *grant)
{
    LOCK(&flows.lock);

    LIST_REMOVE(grant, link);
}

static Verdict judge_again_locked(const Flow *flow)
{
    const Policy *policy = flows.config->policy;
    Verdict verdict = judge_locked(&flow->attempt);
    const Grant *request;

    if (verdict.is_allowed && ((flow->hides_hosts && policy_inspects(policy)) ||
                               (flow->attempt.content == CONTENT_TLS && policy_opens_tls(policy, &flow->attempt))))
        return verdict_of_platform("unchecked_host");
    LIST_FOREACH(request, &flow->requests, link)
    {
        if (verdict.is_allowed)
            verdict = judge_locked(&request->attempt);
        if (verdict.is_allowed && count_secrets_locked(&request->attempt) < request->secret_count)
            verdict = verdict_of_platform("secret_withdrawn");
    }
    return verdict;
}

static void cut_locked(Flow *flow, Verdict verdict)
{
    if (!flow->is_cut && flow->is_granted) {
        flow->cut_by = verdict;
        flow->is_cut = true;
    }
    side_reset(&flow->upstream);
    side_reset(&flow->guest);
}

Config *flows_config(void)
{
    LOCK(&flows.lock);

    return config_ref(flows.config);
}

void flows_reconfigure(Config *config)
{
    LOCK(&flows.lock);
    AUTO(config_unref) __attribute__((unused)) Config *old = flows.config;
    Flow *flow;

    flows.config = config;
    resolver_expire();
    LIST_FOREACH(flow, &flows.all, link)
    {
        Verdict verdict = judge_again_locked(flow);

        if (flow->is_granted && !verdict.is_allowed)
            cut_locked(flow, verdict);
    }
}

/* Gives how many are left. */
static size_t reset_all(void)
{
    LOCK(&flows.lock);
    Flow *flow;

    if (flows.config)
        flows.config->connections_max = 0;
    LIST_FOREACH(flow, &flows.all, link)
    {
        side_reset(&flow->upstream);
        side_reset(&flow->guest);
        /* Only this wakes a reader of UDP. */
        shutdown(flow->upstream.fd, SHUT_RDWR);
    }
    return flows.count;
}

void flows_stop(Wait wait)
{
    AUTO_LISTENER Listener listener = {0};
    Error err;

    if (listener_open(&listener, &flows.closed, &err) < 0)
        return;
    while (reset_all() > 0 && listener_wait(&listener, wait, &err) == 0)
        continue;
}
