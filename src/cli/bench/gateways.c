/* The gateway beside nginx. The client is ours, in the sandbox's network namespace, so that no guest slows it down. */
#include <sched.h>

#include "base/link.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/bench/bench.h"
#include "cli/bench/calls.h"
#include "cli/bench/outside.h"
#include "cli/client/interrupt.h"
#include "keeper/network.h"
#include "vmm/vmm.h"
#include "wire/hardware.h"

#define SECRET_NAME "origin"

enum {
    CONNECTIONS = 4,
};

typedef struct {
    const char *name, *title;
    bool opens_tls;
    uint16_t nginx_port;
} Job;

/* A way to the origin. */
typedef struct {
    const Scale *scale;
    const Job *job;
    int network;
    uint16_t port;
    SSL_CTX *tls;
    Client *client; /* of the server that keeps the way's log, if one does */
    Id sandbox;
} Way;

#define AUTO_WAY __attribute__((cleanup(way_close)))

static void way_close(Way *way)
{
    fd_close(&way->network);
    SSL_CTX_free(way->tls);
}

static int fetch(const Way *way, const char *file, uint32_t times, size_t size, Error *err)
{
    AUTO(free) char *target = text_printf("/%s/%s", way->job->opens_tls ? "guarded" : "open", file);
    Wait wait = interruptible(PATIENCE);
    int fd = namespace_connect(way->network, OUTSIDE_ADDRESS, way->port, wait, err);
    AUTO(http_client_free) HttpClient *connection = fd < 0 ? NULL : http_client_adopt(fd, OUTSIDE_NAME);

    if (!connection || stream_connect_tls(&connection->stream, way->tls, OUTSIDE_NAME, wait, err) < 0)
        return -1;
    for (uint32_t i = 0; i < times; i++) {
        ssize_t received;

        if (http_client_send(connection, &(HttpRequest){.method = "GET", .target = target}, wait, err) < 0 ||
            http_read_head(&connection->reader, wait, err) < 0 || (received = body_discard(connection, err)) < 0)
            return -1;
        if (connection->reader.head.status != 200 || (size_t)received < size)
            return error_set(err, ERROR_INTERNAL, "%s came with status %d and %zd bytes", target,
                             connection->reader.head.status, received);
    }
    return 0;
}

static int rate_bytes(void *context, double *rate, Error *err)
{
    const Way *way = context;
    int64_t start = clock_monotonic_ns();
    int result = fetch(way, "large", CONNECTIONS, way->scale->transfer_mib * MIB, err);

    *rate = per_second(CONNECTIONS * way->scale->transfer_mib, milliseconds_since(start));
    return result;
}

static int fetch_small_ones(void *context, size_t index, Error *err)
{
    const Way *way = context;

    (void)index;
    return fetch(way, "small", way->scale->requests / CONNECTIONS, 1, err);
}

static int rate_requests(void *context, double *rate, Error *err)
{
    const Way *way = context;
    int64_t start = clock_monotonic_ns();
    double unlogged;

    if (at_once(fetch_small_ones, context, CONNECTIONS, start, &unlogged, err) < 0)
        return -1;
    /* Reading the log waits for the entries that are still on their way to it. */
    if (way->client && client_discard(client_call(way->client, "GET", NULL, err, "/v1/sandboxes/%s/egress-log?limit=1",
                                                  way->sandbox.text)) < 0)
        return -1;
    *rate = per_second(way->scale->requests, milliseconds_since(start));
    return 0;
}

static json_t *policy_for(const Job *job)
{
    json_t *policy = json_pack("{ss s{ss s[{ss}]}}", "tls_interception", job->opens_tls ? "on" : "off", "egress",
                               "default_action", "deny", "allow", "domain", OUTSIDE_NAME);

    if (job->opens_tls)
        json_set(policy, "network_credential_rules",
                 json_pack("[{ss s{ss} s[{ss ss ss}]}]", "rule_id", "bench", "destination", "exact_host", OUTSIDE_NAME,
                           "credential_header_bindings", "header_name", "Authorization", "credential_reference_id",
                           SECRET_NAME, "format", "Bearer {}"));
    return json_pack("{so}", "network_policy", policy);
}

/* In this one sandbox, what comes over the loopback goes to the gateway too. */
static int admit_client(int network, Error *err)
{
    AUTO(free)
    char *rules = text_printf("insert rule ip berth arriving iifname lo accept\n"
                              "insert rule ip berth arriving iifname lo tcp dport %d tproxy to %s:%d accept\n",
                              PORT_ORIGIN, WORKLOAD_LINK.host.address, GATEWAY_PORT);
    AUTO_RETURN int home = namespace_open(err);
    AUTO_BUFFER Buffer output = {0};

    if (home < 0)
        return -1;
    if (setns(network, CLONE_NEWNET) < 0)
        return error_system(err, "enter the sandbox's network");
    return link_up("lo", err) < 0 ? -1
                                  : program_run(&(Program){ARGV("nft", "-f", "-"), bytes_of_text(rules), &output}, err);
}

static int open_ways(Bench *bench, const Job *job, Way *gateway, Way *nginx, Error *err)
{
    const char *authority = job->opens_tls ? DIR_RIG "/" FILE_AUTHORITY : FILE_OUTSIDE_AUTHORITY;

    if (api_create(gateway->client, policy_for(job), &gateway->sandbox, err) < 0 ||
        (gateway->network = rig_open_network(&bench->rig, err)) < 0 || admit_client(gateway->network, err) < 0 ||
        !(gateway->tls = tls_client_context(authority, err)) || (nginx->network = namespace_open(err)) < 0)
        return -1;
    return (nginx->tls = tls_client_context(FILE_OUTSIDE_AUTHORITY, err)) ? 0 : -1;
}

static int compare(Bench *bench, const Job *job, Error *err)
{
    static const struct {
        const char *name, *unit;
        Trial *trial;
    } loads[] = {{"bytes", "MiB/s", rate_bytes}, {"requests", "1/s", rate_requests}};
    AUTO_WAY Way gateway = {&bench->scale, job, -1, PORT_ORIGIN, .client = &bench->rig.client};
    AUTO_WAY Way nginx = {&bench->scale, job, -1, job->nginx_port, .client = NULL};

    if (open_ways(bench, job, &gateway, &nginx, err) < 0)
        return -1;
    FOR_EACH (load, loads) {
        AUTO(free) char *name = text_printf("%s_%s", job->name, load->name);
        AUTO(free) char *measure = text_printf("%s, %s", job->title, load->name);
        Contender pair[] = {{.trial = load->trial, .context = &gateway}, {.trial = load->trial, .context = &nginx}};

        if (take_turns(bench, bench->scale.heavy_rounds, pair, ARRAY_LEN(pair), err) < 0)
            return error_wrap(err, "%s", measure);
        report(bench, &(Row){name, measure, "nginx", load->unit, .at_least = 1, .is_rate = true}, &pair[0], &pair[1]);
    }
    return rig_clear(&bench->rig, err);
}

int measure_gateway(Bench *bench, Error *err)
{
    static const Job jobs[] = {{"relay", "gateway relay", false, PORT_RELAYING},
                               {"opened", "gateway with injection", true, PORT_OPENING}};
    AUTO(json_decref) json_t *secret = json_pack("{ss ss}", "name", SECRET_NAME, "value", OUTSIDE_SECRET);
    AUTO_OUTSIDE Outside outside = {0};

    if (!bench->nginx) {
        report_skipped(bench, "gateway", "it needs nginx with its stream module (--nginx)");
        return 0;
    }
    if (outside_servers_open(&outside, bench->nginx, bench->scale.transfer_mib * MIB, err) < 0 ||
        client_discard(client_call(&bench->rig.client, "POST", secret, err, "/v1/credential-references")) < 0)
        return -1;
    FOR_EACH (job, jobs) {
        if (compare(bench, job, err) < 0)
            return -1;
    }
    return 0;
}
