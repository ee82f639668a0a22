/* `berth serve`: reads the settings and binds the port as root, then becomes the monitor of server.c. */
#include "cli/serve.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/renewal.h"
#include "cli/systemd.h"
#include "control/keys.h"
#include "keeper/monitor.h"
#include "keeper/protocol.h"

enum {
    BOOT_TIMEOUT = 120 * 1000,
    DESCRIPTORS_PER_CONNECTION = 5, /* two for an HTTP/2 stream, and three to reach and to watch the guest */
    CONNECTIONS_MAX = 64 * 1024,
    DISK_BANDWIDTH_MAX = 1024 * 1024,
    DISK_REQUESTS_PER_MIB = 64,
};

const Option MAX_CPUS_OPTION = {"max-cpus", 0, "N", "the most vCPUs of one sandbox", "32"};
const Option MAX_MEMORY_OPTION = {"max-memory", 0, "SIZE", "the most memory of one sandbox (default: the machine's)",
                                  NULL};
const Option MAX_DISK_OPTION = {"max-disk", 0, "SIZE", "the largest disk of one sandbox", "128G"};
const Option DISK_BANDWIDTH_OPTION = {
    "disk-bandwidth", 0, "MIB",
    "the most MiB a second that one sandbox reads from and writes to its disk; 0 for no limit", "512"};
const Option MAX_CONNECTIONS_OPTION = {"max-connections", 0, "N", "how many clients can be connected", "4608"};
const Option MEMORY_RESERVE_OPTION = {"memory-reserve", 0, "SIZE", "start no VM while the machine has less available",
                                      "256M"};
const Option OUTPUT_LIMIT_OPTION = {"output-limit", 0, "SIZE", "how much of each command's output is kept", "256M"};
const Option CACHE_SIZE_OPTION = {"cache-size", 0, "SIZE", "the disk for snapshots that are kept ready to restore",
                                  "4G"};
const Option EGRESS_DEFAULT_OPTION = {"egress-default", 0, "allow|deny",
                                      "whether a sandbox with no policy reaches public addresses", "allow"};
const Option EGRESS_LOG_RETENTION_OPTION = {"egress-log-retention", 0, "DURATION",
                                            "how long a deleted sandbox's egress log is kept", "7d"};
const Option SECRETS_KEY_OPTION = {"secrets-key", 0, "FILE",
                                   "what secrets are encrypted with (default: one made in the data directory)", NULL};
static const Option CGROUP_OPTION = {"cgroup", 0, "NAME",
                                     "keep sandboxes in this cgroup, as in /a/b (default: the server's)", NULL};
static const Option PRIVATE_OPTION = {"private", 0, NULL, "serve \"berth run\" only, and exit after the last one",
                                      NULL};

static int read_limits(const Invocation *invocation, ServerSettings *settings, Error *err)
{
    ControlConfig *control = &settings->control;
    uint32_t memory = (uint32_t)host_memory_total(), reserve = 0, output = 0, cache = 0, bandwidth = 0;

    control->largest.memory_mib = memory;
    if (option_number(invocation, &MAX_CPUS_OPTION, 1, VCPUS_MAX, &control->largest.vcpus, err) < 0 ||
        option_mib(invocation, &MAX_MEMORY_OPTION, &control->largest.memory_mib, err) < 0 ||
        option_mib(invocation, &MAX_DISK_OPTION, &control->largest.disk_mib, err) < 0 ||
        option_number(invocation, &DISK_BANDWIDTH_OPTION, 0, DISK_BANDWIDTH_MAX, &bandwidth, err) < 0 ||
        option_number(invocation, &MAX_CONNECTIONS_OPTION, 1, CONNECTIONS_MAX, &settings->connections_max, err) < 0 ||
        option_mib(invocation, &MEMORY_RESERVE_OPTION, &reserve, err) < 0 ||
        option_mib(invocation, &OUTPUT_LIMIT_OPTION, &output, err) < 0 ||
        option_mib(invocation, &CACHE_SIZE_OPTION, &cache, err) < 0)
        return -1;
    if (control->largest.memory_mib < MEMORY_MIB_MIN || control->largest.disk_mib < DISK_MIB_MIN)
        return error_set(err, ERROR_INVALID, "--max-memory must be at least %dM, and --max-disk at least %dM",
                         MEMORY_MIB_MIN, DISK_MIB_MIN);
    control->largest.memory_mib = MIN(control->largest.memory_mib, memory);
    control->memory_reserve_mib = reserve;
    control->node = (NodeConfig){.cache_size = cache * MIB,
                                 .output_limit = output * MIB,
                                 .disk_rate = {(int64_t)(bandwidth * MIB), (int64_t)bandwidth * DISK_REQUESTS_PER_MIB},
                                 .boot_timeout = BOOT_TIMEOUT};
    return 0;
}

static int read_policy_settings(const Invocation *invocation, ServerSettings *settings, Error *err)
{
    static const char *const actions[] = {"allow", "deny", NULL};
    int action = 0;

    if (option_choice(invocation, &EGRESS_DEFAULT_OPTION, actions, &action, err) < 0 ||
        option_duration(invocation, &EGRESS_LOG_RETENTION_OPTION, &settings->control.egress_log_retention, err) < 0)
        return -1;
    settings->control.denies_egress = text_equal(actions[action], "deny");
    return option_file(invocation, &SECRETS_KEY_OPTION, &settings->secrets_key_path, err);
}

static int read_settings(const Invocation *invocation, ServerSettings *settings, Error *err)
{
    if (monitoring_configure_log(invocation, err) < 0 || read_limits(invocation, settings, err) < 0 ||
        read_policy_settings(invocation, settings, err) < 0 ||
        image_settings_read(invocation, &settings->images, err) < 0)
        return -1;
    return egress_read_options(invocation, &settings->egress, err);
}

static int read_keys(ControlConfig *config, Error *err)
{
    AUTO(free) char *given = text_duplicate(getenv("BERTH_API_KEY"));
    Id stored;

    if (installation_api_key(&stored, err) < 0)
        return -1;
    config->operator_keys[0] = key_digest(stored.text);
    if (given && *text_trim(given))
        config->operator_keys[1] = key_digest(text_trim(given));
    return 0;
}

static int listen_and_announce(ServerSettings *settings, Error *err)
{
    AUTO(json_decref) json_t *json = site_open(&settings->site, err);

    if (!json || egress_protect(&settings->egress, settings->site.listener, err) < 0)
        return -1;
    json_set(json, "private", json_boolean(settings->is_private));
    settings->control.domain = settings->site.public_domain;

    AUTO(free) char *text = json_canonical(json);

    return file_replace(AT_FDCWD, FILE_SERVER, bytes_of_text(text), 0644, err);
}

void serve_fit_descriptors(uint32_t *connections_max)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);

    rlim_t most = limit.rlim_max * 7 / 8 / DESCRIPTORS_PER_CONNECTION;

    if (most < *connections_max) {
        *connections_max = (uint32_t)most;
        log_warning("the limit on open files allows only %u connections", *connections_max);
    }
}

static int choose_vmm(Choice *choice, ControlConfig *config, Error *err)
{
    AUTO_FD int lock = installation_lock_scratch(err);

    if (lock < 0 || choice_make(choice, err) < 0)
        return -1;
    choice_announce(choice);
    config->runtime = choice->runtime;
    config->node.has_kvm = choice->vmm->uses_kvm;
    config->node.requires_kvm = choice->requires_kvm;
    config->vmm_reason = buffer_text(&choice->reason);
    return 0;
}

int serve_prepare(const Invocation *invocation, ServerSettings *settings, Choice *choice, Error *err)
{
    AUTO_FD int lock = -1;

    if (read_settings(invocation, settings, err) < 0 || choice_read_options(choice, invocation, err) < 0 ||
        installation_enter(invocation, false, err) < 0 || (lock = installation_lock_server(err)) < 0)
        return -1;
    unlink(FILE_SERVER);
    log_as_service();
    serve_fit_descriptors(&settings->connections_max);
    if (read_keys(&settings->control, err) < 0 || choose_vmm(choice, &settings->control, err) < 0)
        return -1;
    settings->choice = choice;
    return fd_take(&lock);
}

static bool renew(void *context, int connection)
{
    ServerSettings *settings = context;

    return renewal_answer(connection, settings->choice, &settings->control.runtime);
}

/* A private server deletes its sandboxes when it stops, so it is never renewed. */
static int monitor(const Invocation *invocation, ServerSettings *settings, Error *err)
{
    AUTO_FD int renewals = -1;
    MonitorChild child = {server_prepare, server_run, settings, .restarts = true};

    if (!settings->is_private) {
        if ((renewals = renewal_listen(err)) < 0)
            return -1;
        child.home = option_text(invocation, &CGROUP_OPTION);
        child.renew = renew;
        child.renewals = renewals;
        systemd_report_started();
    }
    return monitor_run(&child, err);
}

static int serve(const Invocation *invocation, Error *err)
{
    AUTO_SERVER_SETTINGS ServerSettings settings = SERVER_SETTINGS_NONE;
    AUTO_CHOICE Choice choice = {0};
    AUTO_FD int lock = -1;

    if (option_flag(invocation, &PRIVATE_OPTION, &settings.is_private, err) < 0 ||
        site_read(&settings.site, invocation, settings.is_private, err) < 0 ||
        (lock = serve_prepare(invocation, &settings, &choice, err)) < 0)
        return -1;
    /* If a worker had the directory before, its lease would hold every VM still. */
    unlink(FILE_LEASE);
    if ((settings.is_private &&
         (settings.clients_lock = file_open(AT_FDCWD, FILE_CLIENTS_LOCK, O_RDONLY, 0, err)) < 0) ||
        (!settings.is_private &&
         monitoring_listen(invocation, &settings.egress, &settings.metrics_listener, err) < 0) ||
        listen_and_announce(&settings, err) < 0)
        return -1;

    int status = monitor(invocation, &settings, err);

    unlink(FILE_SERVER);
    unlink(FILE_RENEWAL_SOCKET);
    /* A client that was waiting for the private server to go must find the directory free. */
    fd_close(&lock);
    return status;
}

const Command SERVE_COMMAND = {
    .name = "serve",
    .summary = "Serve the HTTP API",
    .details = "It starts as root, and serves from a child that is not. Sandboxes run on when it stops, and the next\n"
               "server adopts them. BERTH_API_KEY, if set, is a valid key beside the one in the data directory.",
    .options = OPTIONS(&DATA_DIR_OPTION, SITE_OPTIONS, SERVER_OPTIONS, &METRICS_LISTEN_OPTION, &CGROUP_OPTION,
                       &PRIVATE_OPTION),
    .run = serve,
};
