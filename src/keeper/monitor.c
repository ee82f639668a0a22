#include "keeper/monitor.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/text.h"
#include "keeper/home.h"
#include "keeper/keeper.h"
#include "keeper/privilege.h"
#include "keeper/unpacking.h"

enum {
    RESTART_INTERVAL = 1000, /* at least, between two starts of the child */
};

typedef struct {
    const MonitorChild *child;
    Cgroups cgroups;
    Home home;
    int signals, requests;
    int renewal; /* the connection that waits for the child to stop, or -1 */
    pid_t server;
    int64_t started_at;
    bool is_stopping;
} Monitor;

typedef void RequestHandler(const Monitor *monitor, const MonitorRequest *request, const Descriptors *fds);

/* A request that is dropped closes the keeper's socket, which is how the server learns of it. */
static void start_keeper(const Monitor *monitor, const MonitorRequest *request, const Descriptors *fds)
{
    const MachineSize *size = &request->size;

    if (fds->count != 2 || !id_is_valid(request->machine.text, "") || !id_is_valid(request->runtime.text, "") ||
        !vmm_of_runtime(request->runtime.text) || size->vcpus == 0 || size->vcpus > VCPUS_MAX ||
        size->memory_mib == 0) {
        log_error("the monitor refused a malformed request for a keeper");
        return;
    }

    pid_t keeper = home_fork(&monitor->home);

    if (keeper == 0)
        keeper_run(request, &monitor->cgroups, fds->fds[0], fds->fds[1]);
    if (keeper < 0)
        log_error("cannot start a keeper: %s", strerror(errno));
}

static void start_unpacker(const Monitor *monitor, const MonitorRequest *request, const Descriptors *fds)
{
    pid_t child = fds->count == 1 ? fork() : -1;

    if (child == 0)
        unpacking_run(&monitor->cgroups, fds->fds[0], request->size.disk_mib * MIB);
    if (child < 0)
        log_error("cannot start an unpacker: %s", fds->count == 1 ? strerror(errno) : "the request is malformed");
}

static RequestHandler *const HANDLERS[] = {
    [MONITOR_START_KEEPER] = start_keeper,
    [MONITOR_START_UNPACKER] = start_unpacker,
};

static void serve_request(Monitor *monitor)
{
    AUTO_DESCRIPTORS Descriptors fds = {0};
    MonitorRequest request;
    Error err;

    if (packet_receive(monitor->requests, &request, sizeof request, &fds, wait_for(0), &err) < 0) {
        if (err.kind == ERROR_CLOSED)
            fd_close(&monitor->requests);
    } else if (request.type < ARRAY_LEN(HANDLERS)) {
        HANDLERS[request.type](monitor, &request, &fds);
    }
}

static int become_server(Monitor *monitor, int requests, pid_t parent)
{
    const MonitorChild *child = monitor->child;
    Error err;

    fd_close(&monitor->signals);
    fd_close(&monitor->requests);
    for (size_t i = 0; i < monitor->cgroups.count; i++)
        fd_close(&monitor->cgroups.parents[i]);
    home_close(&monitor->home);
    if (child->renew)
        close(child->renewals);
    /* Without a controlling terminal it cannot type into root's. */
    setsid();
    umask(077);
    prctl(PR_SET_NAME, "berth-server");
    if ((child->prepare && child->prepare(child->context, &err) < 0) ||
        privilege_drop(UID_SERVER, UID_SERVER, &err) < 0) {
        log_error("%s", err.message);
        return EXIT_FAILURE;
    }
#ifdef __SANITIZE_ADDRESS__
    /* The leak checker traces its own process. */
    prctl(PR_SET_DUMPABLE, 1);
#endif
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent)
        return EXIT_FAILURE;
    return child->run(child->context, requests);
}

static int start_server(Monitor *monitor, Error *err)
{
    pid_t self = getpid();
    int ends[2];

    fd_close(&monitor->requests);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_system(err, "make a socket pair");

    AUTO_FD int servers_end = ends[1];

    monitor->requests = ends[0];
    monitor->started_at = clock_monotonic();
    fflush(NULL);
    monitor->server = fork();
    if (monitor->server == 0)
        exit(become_server(monitor, servers_end, self));
    return monitor->server < 0 ? error_system(err, "start the server") : 0;
}

/* True, with its status, if the server was among them. */
static bool reap_children(const Monitor *monitor, int *server_status)
{
    bool found = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == monitor->server) {
            *server_status = status;
            found = true;
        } else if (status != 0) {
            cgroups_sweep(&monitor->cgroups);
        }
    }
    return found;
}

static void handle_signals(Monitor *monitor)
{
    struct signalfd_siginfo signal;

    while (read(monitor->signals, &signal, sizeof signal) > 0) {
        if (signal.ssi_signo != SIGCHLD) {
            kill(monitor->server, monitor->is_stopping ? SIGKILL : SIGTERM);
            monitor->is_stopping = true;
        }
    }
}

static void begin_renewal(Monitor *monitor)
{
    const MonitorChild *child = monitor->child;
    AUTO_FD int connection = accept4(child->renewals, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (connection < 0 || monitor->renewal >= 0 || !child->renew(child->context, connection))
        return;
    monitor->renewal = fd_take(&connection);
    kill(monitor->server, SIGTERM);
}

static int supervise(Monitor *monitor, Error *err)
{
    for (;;) {
        struct pollfd fds[] = {{monitor->signals, POLLIN, 0},
                               {monitor->requests, POLLIN, 0},
                               {monitor->child->renew ? monitor->child->renewals : -1, POLLIN, 0}};
        char ending[64];
        int status = 0;

        if (wait_any(fds, ARRAY_LEN(fds), WAIT_FOREVER, err) < 0)
            return -1;
        if (fds[1].revents)
            serve_request(monitor);
        if (fds[2].revents && monitor->child->renew)
            begin_renewal(monitor);
        if (!fds[0].revents)
            continue;
        handle_signals(monitor);
        if (!reap_children(monitor, &status))
            continue;
        if (monitor->renewal >= 0 && !monitor->is_stopping) {
            fd_close(&monitor->renewal);
            if (start_server(monitor, err) < 0)
                return -1;
            continue;
        }
        if (WIFEXITED(status))
            return WEXITSTATUS(status);
        process_describe_end(status, ending, sizeof ending);
        if (!monitor->child->restarts || monitor->is_stopping)
            return error_set(err, ERROR_INTERNAL, "the server %s", ending);
        log_error("the server %s; starting it again", ending);
        wait_any(NULL, 0, (Wait){monitor->started_at + RESTART_INTERVAL, -1}, err);
        if (start_server(monitor, err) < 0)
            return -1;
    }
}

/* Two monitors of one installation, as when it is set up while it serves, must not remove each other's directory. */
static int name_cgroup(const MonitorChild *child, char *name, size_t size, Error *err)
{
    struct stat data;

    if (stat(".", &data) < 0)
        return error_system(err, "stat the data directory");
    text_format(name, size, "berth-%s%jx-%jx", child->restarts ? "" : "setup-", (uintmax_t)data.st_dev,
                (uintmax_t)data.st_ino);
    return 0;
}

int monitor_run(const MonitorChild *child, Error *err)
{
    Monitor monitor = {.child = child, .signals = -1, .requests = -1, .renewal = -1};
    sigset_t handled, before;
    char name[64];

    if (name_cgroup(child, name, sizeof name, err) < 0 || cgroups_open(&monitor.cgroups, child->home, name, err) < 0 ||
        (child->home && home_open(&monitor.home, child->home, err) < 0))
        return -1;
    cgroups_sweep(&monitor.cgroups);
    sigemptyset(&handled);
    sigaddset(&handled, SIGCHLD);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGHUP);
    sigprocmask(SIG_BLOCK, &handled, &before);
    /* The VMM of a killed keeper comes to us, so that we know when its cgroup is empty. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    monitor.signals = signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK);

    int result = monitor.signals < 0 ? error_system(err, "watch for signals") : start_server(&monitor, err);

    if (result == 0)
        result = supervise(&monitor, err);
    fd_close(&monitor.signals);
    fd_close(&monitor.requests);
    fd_close(&monitor.renewal);
    home_close(&monitor.home);
    cgroups_close(&monitor.cgroups, name);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (monitor.is_stopping && !child->restarts)
        return error_set(err, ERROR_CLOSED, "interrupted");
    return result;
}
