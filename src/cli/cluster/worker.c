/* `berth worker`: a server whose records and snapshots are a cluster's. control/fleet.h says how they share them. */
#include <signal.h>
#include <unistd.h>

#include "api/native/api.h"
#include "api/native/metrics.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cluster/stock.h"
#include "cli/commands.h"
#include "cli/serve.h"
#include "control/fleet.h"
#include "http/forward.h"
#include "keeper/cgroup.h"
#include "keeper/monitor.h"

enum {
    SANDBOXES_MAX = 100 * 1000,
    LEASE_MIN = 3000,
    LEASE_MAX = 60 * 60 * 1000,
    PROBERS_MAX = 16,
    OUTAGE_RETRY = 2000,
};

static const Option ADVERTISE_OPTION = {"advertise", 0, "HOST:PORT", "where API pods reach this worker", NULL};
static const Option NAME_OPTION = {"name", 0, "NAME", "what people know it by (default: the host's name)", NULL};
static const Option GROUP_OPTION = {"group", 0, "NAME", "also fill the pools that are this group's", NULL};
static const Option LEASE_OPTION = {"lease", 0, "DURATION", "how long it may be silent before it counts as lost",
                                    "30s"};
static const Option MAX_SANDBOXES_OPTION = {"max-sandboxes", 0, "N", "the most VMs that it runs", "200"};
static const Option HEALTH_LISTEN_OPTION = {"health-listen", 0, "HOST:PORT",
                                            "serve /healthz, /readyz and /metrics here, in plain HTTP", NULL};

typedef struct {
    ServerSettings server;
    ClusterSettings cluster;
    FleetConfig fleet;
    char *certificates, *address;
    char host_name[HOST_NAME_MAX + 1];
    int health_listener;
    Control *_Atomic control; /* null until the cluster has answered */
} Worker;

static void worker_free(Worker *worker)
{
    server_settings_free(&worker->server);
    cluster_settings_free(&worker->cluster);
    free(worker->certificates);
    free(worker->address);
    fd_close(&worker->health_listener);
}

static void handle(void *control, HttpExchange *exchange)
{
    forward_receive(exchange);
    server_handle(control, exchange);
}

static void handle_probe(void *context, HttpExchange *exchange)
{
    Control *control = ((Worker *)context)->control;
    const char *target = exchange->head->target;
    bool asks_ready = text_equal(target, "/readyz");
    Error err;

    if (!asks_ready && !text_equal(target, "/healthz"))
        metrics_handle(control, exchange);
    else if (asks_ready && (control ? control_check_ready(control, &err)
                                    : error_set(&err, ERROR_UNAVAILABLE, "the worker has yet to join its cluster")) < 0)
        native_fail(exchange, &err);
    else
        http_respond(exchange, 200, "application/json", bytes_of_text("{\"status\":\"ok\"}\n"), &err);
}

static void refuse_probe(void *context, HttpExchange *exchange, int status, const Error *why)
{
    (void)context;
    native_refuse(NULL, exchange, status, why);
}

/* False if it is not an outage, or if the worker is told to stop meanwhile. The stop signals must be blocked. */
static bool sits_out(const Error *why)
{
    if (why->kind != ERROR_UNAVAILABLE)
        return false;
    log_warning("waiting for the cluster: %s", why->message);
    return !server_wait_for_stop(OUTAGE_RETRY);
}

/* To exit in an outage would end the container, and with it the VMs of an earlier server. */
static int work(Worker *worker, Error *err)
{
    ServerSettings *settings = &worker->server;
    HttpServerConfig probes = {worker->health_listener, NULL, PROBERS_MAX, handle_probe, refuse_probe, worker};
    HttpServer *health = NULL;
    Control *control;

    if (worker->health_listener >= 0 && !(health = http_server_start(&probes, err)))
        return -1;
    while (!(control = control_open(&settings->control, err))) {
        if (!sits_out(err))
            return -1;
    }
    worker->control = control;

    HttpServerConfig config = {settings->site.listener, settings->tls,  settings->connections_max, handle,
                               native_refuse,           worker->control};
    HttpServer *server = http_server_start(&config, err);

    if (!server)
        return -1;
    server_wait_for_stop(-1);
    log_info("handing the sandboxes over");
    fleet_leave(worker->control);
    server_stop(worker->control, server, health);
    return 0;
}

static int run_child(void *context, int monitor_fd)
{
    Worker *worker = context;
    Error err;

    server_wire(&worker->server, monitor_fd);
    if (work(worker, &err) == 0)
        return EXIT_SUCCESS;
    log_error("%s", err.message);
    _exit(EXIT_FAILURE);
}

static int prepare_child(void *context, Error *err)
{
    Worker *worker = context;

    if (server_prepare(&worker->server, err) < 0 || !(worker->fleet.lease = lease_open_for_writing(err)))
        return -1;
    return (worker->server.tls = tls_mutual_context(worker->certificates, TLS_NAME_API, err)) ? 0 : -1;
}

/* Kubernetes gives a pod's address bare, whichever kind it is. */
static int read_address(const Invocation *invocation, Worker *worker, Error *err)
{
    const char *given = option_text(invocation, &ADVERTISE_OPTION), *port = given ? strrchr(given, ':') : NULL;
    Endpoint address;

    if (!port)
        return error_set(err, ERROR_INVALID, "--advertise HOST:PORT is needed: %s", ADVERTISE_OPTION.help);

    bool is_bare = given[0] != '[' && strchr(given, ':') != port;
    AUTO(free) char *text = is_bare ? text_printf("[%.*s]%s", (int)(port - given), given, port) : text_duplicate(given);

    if (endpoint_parse(text, NULL, &address, err) < 0)
        return error_wrap(err, "--advertise");
    worker->fleet.address = worker->address = endpoint_text(&address);
    return 0;
}

static int read_fleet(const Invocation *invocation, Worker *worker, Error *err)
{
    FleetConfig *fleet = &worker->fleet;
    const char *name = option_text(invocation, &NAME_OPTION), *group = option_text(invocation, &GROUP_OPTION);

    gethostname(worker->host_name, sizeof worker->host_name - 1);
    *fleet = (FleetConfig){worker->cluster.database, name ? name : worker->host_name, .team = group ? group : ""};
    if (read_address(invocation, worker, err) < 0 ||
        option_duration(invocation, &LEASE_OPTION, &fleet->lease_length, err) < 0 ||
        option_number(invocation, &MAX_SANDBOXES_OPTION, 1, SANDBOXES_MAX, &fleet->sandboxes_max, err) < 0)
        return -1;
    if (fleet->lease_length < LEASE_MIN || fleet->lease_length > LEASE_MAX)
        return error_set(err, ERROR_INVALID, "--lease must be from 3s to 1h");
    if (!option_text(invocation, &SECRETS_KEY_OPTION))
        return error_set(err, ERROR_INVALID, "--secrets-key FILE is needed, and must be the same for every worker");
    return 0;
}

static int read_cluster(const Invocation *invocation, Worker *worker, Error *err)
{
    ClusterSettings *cluster = &worker->cluster;

    if (cluster_read_database(invocation, cluster, err) < 0 || cluster_read_s3(invocation, cluster, err) < 0 ||
        cluster_read_tls(invocation, cluster, err) < 0 ||
        option_file(invocation, &CLUSTER_TLS_OPTION, &worker->certificates, err) < 0)
        return -1;
    worker->server.control.cluster = &worker->fleet;
    worker->server.control.bucket = &cluster->s3;
    return read_fleet(invocation, worker, err);
}

static int listen_on(Endpoint *address, int *listener, EgressSettings *egress, Error *err)
{
    return (*listener = http_listen(address, err)) < 0 ? -1 : egress_protect(egress, *listener, err);
}

static int open_listeners(const Invocation *invocation, Worker *worker, Error *err)
{
    ServerSettings *settings = &worker->server;
    const char *health = option_text(invocation, &HEALTH_LISTEN_OPTION);
    Endpoint address;

    /* An API pod says with each request under which name and port its client knows the domain. */
    settings->control.domain = settings->site.domain.host;
    if (health && (endpoint_parse(health, NULL, &address, err) < 0 ||
                   listen_on(&address, &worker->health_listener, &settings->egress, err) < 0))
        return error_wrap(err, "--%s", HEALTH_LISTEN_OPTION.name);
    if (listen_on(&settings->site.address, &settings->site.listener, &settings->egress, err) < 0)
        return -1;
    log_info("listening for API pods at %s", worker->address);
    return 0;
}

/* In a pod the machine's figures say nothing of when the kernel would start killing VMs. */
static int heed_memory_limit(Error *err)
{
    int cgroup = cgroup_open_own_memory(err);

    host_bound_memory(cgroup);
    return MIN(cgroup, 0);
}

static int stock(const Worker *worker, Error *err)
{
    while (cluster_stock(&worker->cluster, worker->server.secrets_key_path, &worker->server.control.runtime, err) < 0) {
        if (!sits_out(err))
            return -1;
    }
    return 0;
}

static int run(const Invocation *invocation, Error *err)
{
    __attribute__((cleanup(worker_free))) Worker worker = {.server = SERVER_SETTINGS_NONE, .health_listener = -1};
    AUTO_CHOICE Choice choice = {0};
    AUTO_FD int lock = -1;

    if (read_cluster(invocation, &worker, err) < 0 || heed_memory_limit(err) < 0 ||
        site_read_plain(&worker.server.site, invocation, err) < 0 ||
        (lock = serve_prepare(invocation, &worker.server, &choice, err)) < 0 || stock(&worker, err) < 0 ||
        open_listeners(invocation, &worker, err) < 0)
        return -1;
    return monitor_run(&(MonitorChild){prepare_child, run_child, &worker, .restarts = true}, err);
}

const Command WORKER_COMMAND = {
    .name = "worker",
    .summary = "Run a cluster's sandboxes on this machine",
    .details = "It answers only API pods. On SIGTERM it suspends its sandboxes, and other workers wake them.",
    .options = OPTIONS(&DATA_DIR_OPTION, &LISTEN_OPTION, &ADVERTISE_OPTION, &HEALTH_LISTEN_OPTION, &DOMAIN_OPTION,
                       &NAME_OPTION, &GROUP_OPTION, &LEASE_OPTION, &MAX_SANDBOXES_OPTION, &DATABASE_OPTION, S3_OPTIONS,
                       &CLUSTER_TLS_OPTION, SERVER_OPTIONS),
    .run = run,
};
