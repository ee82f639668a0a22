#include "cli/server.h"

#include <malloc.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

#include "api/console/console.h"
#include "api/e2b/api.h"
#include "api/native/api.h"
#include "base/log.h"
#include "cli/installation.h"
#include "cli/monitoring.h"
#include "control/operations.h"
#include "control/sandboxes.h"
#include "http/forward.h"
#include "ingress/host.h"

enum {
    STOP_TIMEOUT = 10 * 1000,
    LEFTOVERS_MAX = 1000,
    LEFTOVER_TIMEOUT = 100 * 1000, /* a delete takes its turn behind a create, which may be booting its template */
    HEAP_BLOCK_MAX = 1024 * 1024,
};

void server_settings_free(ServerSettings *settings)
{
    registry_settings_free(&settings->images.registries);
    site_free(&settings->site);
    fd_close(&settings->clients_lock);
    fd_close(&settings->metrics_listener);
    free(settings->secrets_key_path);
    free(settings->egress.upstream_ca);
    SSL_CTX_free(settings->tls);
}

static int read_secrets_key(ServerSettings *settings, Error *err)
{
    const char *given = settings->secrets_key_path;

    if ((!given && sealing_key_ensure(FILE_SECRETS_KEY, err) < 0) ||
        sealing_key_read(given ? given : FILE_SECRETS_KEY, &settings->control.secrets_key, err) < 0)
        return error_wrap(err, "the key of the secrets");
    return 0;
}

int server_prepare(void *context, Error *err)
{
    ServerSettings *settings = context;

    if (read_secrets_key(settings, err) < 0)
        return -1;
    if (settings->site.certificate_path &&
        !(settings->tls = tls_server_context(settings->site.certificate_path, settings->site.key_path, err)))
        return -1;
    /* A fixed threshold sends large blocks back to the kernel when they are freed. */
    mallopt(M_MMAP_THRESHOLD, HEAP_BLOCK_MAX);
    mallopt(M_TRIM_THRESHOLD, 4 * HEAP_BLOCK_MAX);
    json_object_seed(0);
    return 0;
}

static void *stop_after_last_client(void *clients_lock)
{
    while (flock(*(int *)clients_lock, LOCK_EX) < 0 && errno == EINTR)
        continue;
    kill(getpid(), SIGTERM);
    return NULL;
}

/* What a `berth run` that was killed could not delete itself. */
static int delete_marked(Control *control, Error *err)
{
    AUTO(json_decref) json_t *marker = json_pack("{ss}", RUN_MARKER, "true");
    AUTO_RECORDS Records records = {0};
    Caller caller = {.control = control, .tenant = id_of(DEFAULT_TENANT)};

    if (sandbox_list(&caller, &(SandboxFilter){.metadata = marker}, &(Page){.limit = LEFTOVERS_MAX}, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        AUTO_RECORD(operation_record) OperationRecord operation = {0};

        if (sandbox_act(&caller, ((SandboxRecord *)records.items)[i].id.text, ACTION_DELETE, NULL, &operation, err) ==
                0 &&
            operation_wait(&caller, &operation, OPERATION_SUCCEEDED, LEFTOVER_TIMEOUT, err) < 0)
            return -1;
    }
    return 0;
}

/* A fork that was under way has its children only once its parent has gone. */
static int delete_leftovers(Control *control, Error *err)
{
    return delete_marked(control, err) < 0 ? -1 : delete_marked(control, err);
}

bool server_wait_for_stop(int64_t timeout)
{
    struct timespec length = {timeout / 1000, timeout % 1000 * 1000 * 1000};
    sigset_t stop;

    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGINT);
    while (sigtimedwait(&stop, NULL, timeout < 0 ? NULL : &length) < 0) {
        if (errno == EAGAIN)
            return false;
    }
    return true;
}

/* A port's name is decided first, so that nothing on a guest's origin ever reaches an API or the console. */
void server_handle(void *control, HttpExchange *exchange)
{
    PortHost host;
    bool names_port = port_host_parse(http_header(exchange->head, "Host"),
                                      forward_domain(exchange, control_config(control)->domain), &host);

    if (names_port && e2b_claims_port(host.port))
        e2b_handle_port(control, exchange, &host.sandbox, host.port);
    else if (names_port)
        ingress_serve(control, exchange, &host);
    else if (console_claims(exchange->head))
        console_handle(exchange);
    else if (e2b_claims(exchange->head))
        e2b_handle(control, exchange);
    else
        native_handle(control, exchange);
}

/* All that is unfinished is in the records, so there is no harm in not waiting for long. */
void server_stop(Control *control, HttpServer *api, HttpServer *monitoring)
{
    Wait wait = wait_for(STOP_TIMEOUT);
    Error err;

    if (control_stop(control, wait, &err) < 0 || http_server_stop(api, wait, &err) < 0 ||
        monitoring_stop(monitoring, wait, &err) < 0) {
        log_warning("%s", err.message);
        _exit(EXIT_SUCCESS);
    }
    control_close(control);
}

static int serve(ServerSettings *settings, Error *err)
{
    Control *control = control_open(&settings->control, err);
    HttpServerConfig config = {settings->site.listener, settings->tls, settings->connections_max,
                               server_handle,           native_refuse, control};
    HttpServer *server = control ? http_server_start(&config, err) : NULL;
    HttpServer *metrics = NULL;

    if (!server || monitoring_start(settings->metrics_listener, control, &metrics, err) < 0 ||
        (settings->is_private && thread_start(NULL, stop_after_last_client, &settings->clients_lock, err) < 0))
        return -1;
    server_wait_for_stop(-1);
    log_info("stopping; sandboxes run on");
    if (settings->is_private && delete_leftovers(control, err) < 0)
        log_warning("%s", err->message);
    server_stop(control, server, metrics);
    return 0;
}

void server_wire(ServerSettings *settings, int monitor_fd)
{
    settings->control.images = &settings->images;
    settings->control.node.monitor_fd = monitor_fd;
    settings->control.node.egress = &settings->egress;
}

int server_run(void *context, int monitor_fd)
{
    ServerSettings *settings = context;
    Error err;

    server_wire(settings, monitor_fd);
    if (serve(settings, &err) == 0)
        return EXIT_SUCCESS;
    log_error("%s", err.message);
    _exit(EXIT_FAILURE);
}
