/* `berth controller`: its options and its probe. It needs no privilege; kube/controller.h says how it works. */
#include "kube/controller.h"

#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "api/native/api.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/cluster/settings.h"
#include "cli/commands.h"
#include "cli/monitoring.h"

#define LABEL_CHARACTERS TEXT_LOWER TEXT_DIGITS "-"

enum {
    LABEL_MAX = 63,
    RELEASE_MAX = 30,
    LEASE_MIN = 2 * 1000,
    LEASE_MAX = 60 * 60 * 1000,
    WORKERS_MAX = 100000,
    PROBES_MAX = 16,
    STOP_TIMEOUT = 2 * 1000,
};

static const Option KUBERNETES_OPTION = {"kubernetes", 0, "URL", "the API server, if not that of this pod", NULL};
static const Option ACCOUNT_OPTION = {"service-account", 0, "DIR", "has token, ca.crt and namespace",
                                      "/var/run/secrets/kubernetes.io/serviceaccount"};
static const Option IDENTITY_OPTION = {"name", 0, "NAME", "its own in the election, if not the host's", NULL};
static const Option RELEASE_OPTION = {"release", 0, "NAME", "what the names of the chart's objects start with",
                                      "berth"};
static const Option NAMESPACE_OPTION = {"namespace", 0, "NAME", "whose resources count; repeat it for more", NULL};
static const Option DEFAULT_NAMESPACE_OPTION = {"default-namespace", 0, "NAME",
                                                "the one that is the tenant \"default\"", "default"};
static const Option GRANT_OPTION = {"grant", 0, "NAME=NAMESPACE/SECRET/KEY",
                                    "make a Kubernetes Secret a secret of its tenant; repeat it for more", NULL};
static const Option MAX_WORKERS_OPTION = {"max-workers", 0, "N", "for the pools of one namespace", "8"};
static const Option MAX_WORKER_MEMORY_OPTION = {"max-worker-memory", 0, "SIZE", "that a pool's worker may request",
                                                "64G"};
static const Option LEADER_LEASE_OPTION = {"lease", 0, "DURATION", "how long a lost leader is waited for", "15s"};
static const Option PROBE_OPTION = {"health-listen", 0, "HOST:PORT", "serve /healthz here, in plain HTTP", NULL};

typedef struct {
    ControllerConfig config;
    ClusterSettings cluster;
    char home[2 * LABEL_MAX], host[256];
} Settings;

static void settings_free(Settings *settings)
{
    ControllerConfig *config = &settings->config;

    free(config->kubernetes.url);
    free(config->kubernetes.token_path);
    free(config->kubernetes.authority_path);
    SSL_CTX_free(config->tls);
    strings_free(&config->namespaces);
    cluster_settings_free(&settings->cluster);
    free(settings);
}

DEFINE_AUTO(Settings, settings_free)

static int check_label(const Option *option, const char *text, size_t length_max, Error *err)
{
    if (text && text_consists_of(text, LABEL_CHARACTERS) && strlen(text) <= length_max)
        return 0;
    return error_set(err, ERROR_INVALID, "--%s: \"%.100s\" is not 1 to %zu small letters, digits and \"-\"",
                     option->name, text ? text : "", length_max);
}

static int find_server(const Invocation *invocation, KubeAccess *access, Error *err)
{
    const char *given = option_text(invocation, &KUBERNETES_OPTION);
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    Origin origin = {.is_tls = true};

    if (!given && (!host || !port))
        return error_set(err, ERROR_INVALID, "this is not a pod: give --kubernetes and --service-account");
    if (given && origin_parse(given, &origin, err) < 0)
        return error_wrap(err, "--%s", KUBERNETES_OPTION.name);
    if (!origin.is_tls)
        return error_set(err, ERROR_INVALID, "--%s must start with https://", KUBERNETES_OPTION.name);
    if (!given) {
        TEXT_COPY(origin.endpoint.host, host);
        TEXT_COPY(origin.endpoint.port, port);
    }

    AUTO(free) char *address = endpoint_text(&origin.endpoint);

    access->url = text_printf("https://%s", address);
    return 0;
}

static int read_account(const Invocation *invocation, Settings *settings, Error *err)
{
    const char *given = option_text(invocation, &ACCOUNT_OPTION), *directory = given ? given : ACCOUNT_OPTION.fallback;
    AUTO(free) char *path = text_printf("%s/namespace", directory);
    KubeAccess *kubernetes = &settings->config.kubernetes;
    const char *files[] = {kubernetes->token_path = text_printf("%s/token", directory),
                           kubernetes->authority_path = text_printf("%s/ca.crt", directory)};

    FOR_EACH (file, files) {
        if (access(*file, R_OK) < 0)
            return error_system(err, "--%s: %s", ACCOUNT_OPTION.name, *file);
    }
    if (file_read_text(AT_FDCWD, path, settings->home, sizeof settings->home, err) < 0)
        return error_wrap(err, "--%s", ACCOUNT_OPTION.name);
    settings->config.home = text_trim(settings->home);
    return check_label(&ACCOUNT_OPTION, settings->config.home, LABEL_MAX, err);
}

static int read_namespaces(const Invocation *invocation, ControllerConfig *config, Error *err)
{
    AUTO_STRINGS Strings given = {0};

    option_list(invocation, &NAMESPACE_OPTION, &given);
    for (size_t i = 0; i < given.count; i++) {
        if (check_label(&NAMESPACE_OPTION, given.items[i], LABEL_MAX, err) < 0)
            return -1;
        if (!strings_contain(&config->namespaces, given.items[i]))
            strings_add(&config->namespaces, given.items[i]);
    }
    if (config->namespaces.count > NAMESPACES_MAX)
        return error_set(err, ERROR_INVALID, "--%s: there can be at most %d", NAMESPACE_OPTION.name, NAMESPACES_MAX);
    config->default_namespace = option_text(invocation, &DEFAULT_NAMESPACE_OPTION);
    if (strings_contain(&config->namespaces, DEFAULT_TENANT) && config->default_namespace &&
        !text_equal(config->default_namespace, DEFAULT_TENANT))
        return error_set(err, ERROR_INVALID, "the namespaces \"default\" and \"%.63s\" would be one tenant",
                         config->default_namespace);
    return 0;
}

static bool parse_grant(const char *text, Grant *grant)
{
    int length = 0;

    sscanf(text, "%128[a-z0-9_-]=%63[a-z0-9-]/%253[a-z0-9.-]/%253[A-Za-z0-9._-]%n", grant->name, grant->namespace,
           grant->secret, grant->key, &length);
    return length > 0 && text[length] == '\0';
}

static int add_grant(ControllerConfig *config, const char *text, Error *err)
{
    Grant grant;

    if (!parse_grant(text, &grant))
        return error_set(err, ERROR_INVALID, "it is not %s, with a NAME of small letters, digits, \"_\" and \"-\"",
                         GRANT_OPTION.value);
    if (!strings_contain(&config->namespaces, grant.namespace))
        return error_set(err, ERROR_INVALID, "its namespace is not among those of --%s", NAMESPACE_OPTION.name);
    for (const Grant *other = config->grants; other < config->grants + config->grant_count; other++) {
        if (text_equal(other->name, grant.name) && text_equal(other->namespace, grant.namespace))
            return error_set(err, ERROR_INVALID, "its namespace has a grant of that name already");
    }
    if (config->grant_count == GRANTS_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d", GRANTS_MAX);
    config->grants[config->grant_count++] = grant;
    return 0;
}

static int read_grants(const Invocation *invocation, ControllerConfig *config, Error *err)
{
    AUTO_STRINGS Strings given = {0};

    option_list(invocation, &GRANT_OPTION, &given);
    for (size_t i = 0; i < given.count; i++) {
        if (add_grant(config, given.items[i], err) < 0)
            return error_wrap(err, "--%s %.300s", GRANT_OPTION.name, given.items[i]);
    }
    return 0;
}

static int read_election(const Invocation *invocation, Settings *settings, Error *err)
{
    ControllerConfig *config = &settings->config;

    gethostname(settings->host, sizeof settings->host - 1);
    config->identity = option_text(invocation, &IDENTITY_OPTION);
    config->identity = config->identity ? config->identity : settings->host;
    config->release = option_text(invocation, &RELEASE_OPTION);
    if (!text_consists_of(config->identity, TEXT_ALNUM "._-"))
        return error_set(err, ERROR_INVALID, "--%s takes letters, digits, \".\", \"_\" and \"-\"",
                         IDENTITY_OPTION.name);
    if (check_label(&RELEASE_OPTION, config->release, RELEASE_MAX, err) < 0 ||
        option_duration(invocation, &LEADER_LEASE_OPTION, &config->lease_length, err) < 0)
        return -1;
    if (config->lease_length < LEASE_MIN || config->lease_length > LEASE_MAX)
        return error_set(err, ERROR_INVALID, "--%s must be from 2s to 1h", LEADER_LEASE_OPTION.name);
    return 0;
}

static int read_settings(const Invocation *invocation, Settings *settings, Error *err)
{
    ControllerConfig *config = &settings->config;

    if (monitoring_configure_log(invocation, err) < 0 || read_election(invocation, settings, err) < 0 ||
        read_namespaces(invocation, config, err) < 0 || read_grants(invocation, config, err) < 0 ||
        option_number(invocation, &MAX_WORKERS_OPTION, 0, WORKERS_MAX, &config->workers_max, err) < 0 ||
        option_mib(invocation, &MAX_WORKER_MEMORY_OPTION, &config->worker_memory_max_mib, err) < 0 ||
        find_server(invocation, &config->kubernetes, err) < 0 || read_account(invocation, settings, err) < 0 ||
        cluster_read_database(invocation, &settings->cluster, err) < 0 ||
        cluster_read_tls(invocation, &settings->cluster, err) < 0)
        return -1;
    config->database = settings->cluster.database;
    config->tls = tls_mutual_context(option_text(invocation, &CLUSTER_TLS_OPTION), TLS_NAME_WORKER, err);
    return config->tls ? 0 : -1;
}

/* A restart would cure no outage, and one that does not lead is healthy too. */
static void answer_probe(void *context, HttpExchange *exchange)
{
    bool is_known = text_equal(exchange->head->target, "/healthz");

    (void)context;
    http_respond(exchange, is_known ? 200 : 404, "text/plain",
                 bytes_of_text(is_known ? "ok\n" : "only /healthz is served here\n"), &(Error){0});
}

static int serve(const ControllerConfig *config, const char *probe_address, int stop_fd, Error *err)
{
    AUTO_FD int listener = -1;
    HttpServer *probes = NULL;
    Endpoint address;

    if (probe_address &&
        (endpoint_parse(probe_address, NULL, &address, err) < 0 || (listener = http_listen(&address, err)) < 0 ||
         !(probes = http_server_start(
               &(HttpServerConfig){listener, NULL, PROBES_MAX, answer_probe, native_refuse, NULL}, err))))
        return error_wrap(err, "--%s", PROBE_OPTION.name);
    log_as_service();
    log_info("standing for election in %s", config->home);

    int result = controller_run(config, stop_fd, err);

    monitoring_stop(probes, wait_for(STOP_TIMEOUT), &(Error){0});
    return result;
}

static int run(const Invocation *invocation, Error *err)
{
    AUTO(settings_free) Settings *settings = allocate(sizeof *settings);
    sigset_t stop;

    /* Before any thread starts, so that all have them blocked. */
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigaddset(&stop, SIGINT);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    json_object_seed(0);

    AUTO_FD int stop_fd = signalfd(-1, &stop, SFD_CLOEXEC);

    if (stop_fd < 0)
        return error_system(err, "make a signalfd");
    if (read_settings(invocation, settings, err) < 0)
        return -1;
    return serve(&settings->config, option_text(invocation, &PROBE_OPTION), stop_fd, err);
}

const Command CONTROLLER_COMMAND = {
    .name = "controller",
    .summary = "Carry out a cluster's Templates and WarmPools",
    .details = "One leads, and the others wait for its Lease. No sandbox depends on it.",
    .options =
        OPTIONS(&NAMESPACE_OPTION, &DEFAULT_NAMESPACE_OPTION, &GRANT_OPTION, &MAX_WORKERS_OPTION,
                &MAX_WORKER_MEMORY_OPTION, &RELEASE_OPTION, &IDENTITY_OPTION, &LEADER_LEASE_OPTION, &KUBERNETES_OPTION,
                &ACCOUNT_OPTION, &DATABASE_OPTION, &CLUSTER_TLS_OPTION, &PROBE_OPTION, LOG_OPTIONS),
    .run = run,
};
