/* `berth api`: a cluster's way in. It needs no privilege and no data directory; front/front.h says how it works. */
#include <signal.h>
#include <unistd.h>

#include "api/e2b/api.h"
#include "api/native/api.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cluster/settings.h"
#include "cli/commands.h"
#include "cli/serve.h"
#include "control/keys.h"
#include "front/front.h"
#include "http/server.h"
#include "ingress/host.h"

enum {
    CONNECTIONS_MAX = 64 * 1024,
    DRAIN_TIMEOUT = 20 * 1000,
    STOP_TIMEOUT = 5 * 1000,
};

typedef struct {
    Site site;
    uint32_t connections_max;
    int metrics_listener;
    SSL_CTX *tls;
    FrontConfig front;
} ApiSettings;

static void api_settings_free(ApiSettings *settings)
{
    site_free(&settings->site);
    fd_close(&settings->metrics_listener);
    SSL_CTX_free(settings->tls);
    SSL_CTX_free(settings->front.tls);
    if (settings->front.store)
        database_close(settings->front.store);
}

/* Chooses the API as a worker does. */
static void fail(HttpExchange *exchange, const char *domain, const Error *why)
{
    PortHost host = {0};
    bool names_port = port_host_parse(http_header(exchange->head, "Host"), domain, &host);
    Error error = *why;

    /* On a port's name, ERROR_UNAVAILABLE would blame the guest's service. */
    if (error.kind == ERROR_UNAVAILABLE)
        error.kind = ERROR_ELSEWHERE;
    if (names_port && !e2b_claims_port(host.port))
        ingress_refuse(exchange, &host.sandbox, host.port, &error);
    else if (names_port || e2b_claims(exchange->head))
        e2b_fail(exchange, names_port ? host.port : 0, &error);
    else
        native_fail(exchange, &error);
}

static void refuse(void *front, HttpExchange *exchange, int status, const Error *why)
{
    (void)front;
    native_refuse(NULL, exchange, status, why);
}

static int prepare(const Invocation *invocation, ApiSettings *settings, Error *err)
{
    AUTO_CLUSTER_SETTINGS ClusterSettings cluster = {0};
    const char *certificates = option_text(invocation, &CLUSTER_TLS_OPTION);
    AUTO(free) char *key = text_duplicate(getenv("BERTH_API_KEY"));
    const Site *site = &settings->site;

    if (monitoring_configure_log(invocation, err) < 0 || cluster_read_database(invocation, &cluster, err) < 0 ||
        cluster_read_tls(invocation, &cluster, err) < 0 || site_read(&settings->site, invocation, false, err) < 0 ||
        option_number(invocation, &MAX_CONNECTIONS_OPTION, 1, CONNECTIONS_MAX, &settings->connections_max, err) < 0)
        return -1;
    if (site->is_self_signed)
        return error_set(err, ERROR_INVALID, "API pods share one certificate: give it as --tls-cert and --tls-key");
    if (key && *text_trim(key))
        settings->front.operator_key = key_digest(text_trim(key));
    if ((site->certificate_path &&
         !(settings->tls = tls_server_context(site->certificate_path, site->key_path, err))) ||
        !(settings->front.tls = tls_mutual_context(certificates, TLS_NAME_WORKER, err)))
        return -1;
    return (settings->front.store = store_connect(cluster.database, err)) ? 0 : -1;
}

static int serve(ApiSettings *settings, const sigset_t *stop, Error *err)
{
    Front *front = front_open(&settings->front, err);
    HttpServerConfig config = {
        settings->site.listener, settings->tls, settings->connections_max, front_handle, refuse, front};
    HttpServer *server = front ? http_server_start(&config, err) : NULL;
    HttpServer *metrics = NULL;
    int signal;

    if (front && !server)
        front_close(front);
    if (!server)
        return -1;
    if (monitoring_start(settings->metrics_listener, NULL, &metrics, err) < 0) {
        log_error("%s", err->message);
        _exit(EXIT_FAILURE);
    }
    while ((signal = sigwaitinfo(stop, NULL)) < 0)
        continue;
    log_info("stopping; sandboxes run on");
    front_drain(front, wait_for(signal == SIGTERM ? DRAIN_TIMEOUT : 0));
    if (http_server_stop(server, wait_for(STOP_TIMEOUT), err) < 0 ||
        monitoring_stop(metrics, wait_for(STOP_TIMEOUT), err) < 0) {
        log_warning("%s", err->message);
        _exit(EXIT_SUCCESS);
    }
    front_close(front);
    return 0;
}

static int run(const Invocation *invocation, Error *err)
{
    __attribute__((cleanup(api_settings_free)))
    ApiSettings settings = {.site = SITE_NONE, .metrics_listener = -1, .front.fail = fail};
    sigset_t stop;

    /* Before any thread starts, so that all have them blocked. */
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    json_object_seed(0);
    if (prepare(invocation, &settings, err) < 0)
        return -1;
    log_as_service();
    serve_fit_descriptors(&settings.connections_max);

    AUTO(json_decref) json_t *opened = site_open(&settings.site, err);

    settings.front.domain = settings.site.public_domain;
    if (!opened || monitoring_listen(invocation, NULL, &settings.metrics_listener, err) < 0)
        return -1;
    return serve(&settings, &stop, err);
}

const Command API_COMMAND = {
    .name = "api",
    .summary = "Serve the HTTP API of a cluster",
    .details = "It holds nothing, and passes each request to the right worker. BERTH_API_KEY should be the workers'.\n"
               "On SIGTERM it gives requests 20 s to end.",
    .options = OPTIONS(&LISTEN_OPTION, &DOMAIN_OPTION, &TLS_CERT_OPTION, &TLS_KEY_OPTION, &MAX_CONNECTIONS_OPTION,
                       &DATABASE_OPTION, &CLUSTER_TLS_OPTION, &METRICS_LISTEN_OPTION, LOG_OPTIONS),
    .run = run,
};
