#include "keeper/starter.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "gateway/gateway.h"
#include "gateway/protocol.h"
#include "keeper/jail.h"
#include "keeper/privilege.h"

enum {
    FD_ORDERS = GATEWAY_FD_END,
    LOG_BUFFER_SIZE = 2 * 1024 * 1024, /* some thousands of entries, for while the server restarts */
    OPEN_FILES_MAX = 3 * GATEWAY_CONNECTIONS_MAX,
    OOM_SCORE = 500,
    KILL_TIMEOUT = 10 * 1000,
    STOP_TIMEOUT = 2000,
    /* Between two starts. It grows with each crash, since every gateway of one starter has the same address layout. */
    REST_MIN = 50,
    REST_MAX = 30 * 1000,
    HEALTHY_AFTER = 60 * 1000,
};

static const CgroupLimits LIMITS = {.memory = 1024 * MIB, .tasks = GATEWAY_CONNECTIONS_MAX + 256, .cpu_percent = 200};

/* Gives the gateway's end. */
static int make_pair(int *own, Error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return error_system(err, "make a socket pair");
    *own = ends[0];
    return ends[1];
}

static int make_counters(Error *err)
{
    AUTO_FD int fd = memfd_create("counters", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0 || ftruncate(fd, sizeof(GatewayCounters)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return error_system(err, "make the gateway's counters");
    return fd_take(&fd);
}

/* Each goes to the number that is its place, by way of a higher one, so that none is overwritten first. */
static int become_starter(int *fds, int count, const CgroupEntry *cgroup, int host_network, const char *uid, Error *err)
{
    if (cgroup_join(cgroup, err) < 0)
        return -1;
    if (setns(host_network, CLONE_NEWNET) < 0)
        return error_system(err, "return to the host's network");
    for (int number = GATEWAY_FD_LOG; number < count; number++) {
        if ((fds[number] = fcntl(fds[number], F_DUPFD, count)) < 0)
            return error_system(err, "pass on a descriptor");
    }
    for (int number = GATEWAY_FD_LOG; number < count; number++)
        dup2(fds[number], number);
    close_range((unsigned)count, ~0U, 0);
    process_reset_signals();
    execve("/proc/self/exe", (char *const[]){STARTER_NAME, (char *)uid, NULL}, (char *const[]){NULL});
    return error_system(err, "run " STARTER_NAME);
}

int starter_start(const Cgroups *cgroups, int host_network, const GuestSockets *sockets, Starter *starter, Error *err)
{
    AUTO_CGROUP_ENTRY CgroupEntry cgroup;
    AUTO_FD int control = -1, log = -1, orders = -1;
    AUTO(free) char *uid = text_printf("%d", UID_GATEWAY_BASE + getpid());
    int *server = starter->server.fds;

    *starter = (Starter){.pid = -1, .orders = -1, .server = {{-1, -1, -1}, 3}};
    if (cgroup_create(cgroups, CGROUP_GATEWAY, &LIMITS, &cgroup, err) < 0 ||
        (control = make_pair(&server[0], err)) < 0 || (log = make_pair(&server[1], err)) < 0 ||
        (server[2] = make_counters(err)) < 0 || (orders = make_pair(&starter->orders, err)) < 0)
        return -1;
    socket_set_option(log, SOL_SOCKET, SO_SNDBUFFORCE, LOG_BUFFER_SIZE);
    starter->pid = process_clone(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS, cgroup.unified, NULL);
    if (starter->pid == 0) {
        int fds[] = {
            [GATEWAY_FD_LOG] = log,
            [GATEWAY_FD_CONTROL] = control,
            [GATEWAY_FD_COUNTERS] = server[2],
            [GATEWAY_FD_TCP] = sockets->tcp,
            [GATEWAY_FD_UDP] = sockets->udp,
            [GATEWAY_FD_PACKETS] = sockets->packets,
            [FD_ORDERS] = orders,
        };

        become_starter(fds, ARRAY_LEN(fds), &cgroup, host_network, uid, err);
        _exit(write(fds[GATEWAY_FD_LOG], err->message, strlen(err->message)) < 0 ? 2 : 1);
    }
    return starter->pid < 0 ? error_system(err, "start the gateway's starter") : 0;
}

int starter_kill_gateway(const Starter *starter, Error *err)
{
    static uint64_t serial;
    Wait wait = wait_for(KILL_TIMEOUT);
    uint64_t order = ++serial, done = 0;
    int result = packet_send(starter->orders, (Bytes){&order, sizeof order}, NULL, wait, err);

    while (result == 0 && done != order)
        result = packet_receive(starter->orders, &done, sizeof done, NULL, wait, err);
    /* A dead starter has taken its gateway with it. */
    return result == 0 || err->kind == ERROR_CLOSED ? 0 : error_errnum(err, ETIMEDOUT, "kill the gateway");
}

void starter_stop(Starter *starter)
{
    if (starter->pid <= 0)
        return;
    fd_close(&starter->orders);
    waitpid(starter->pid, NULL, 0);
}

static int shed_privilege(uid_t uid, Error *err)
{
    struct rlimit files;

    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max = MIN(files.rlim_max, OPEN_FILES_MAX);
    if (setrlimit(RLIMIT_NOFILE, &files) < 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0 ||
        unshare(CLONE_NEWCGROUP) < 0)
        return error_system(err, "set the gateway's limits");
    if (file_write_text(AT_FDCWD, "/proc/self/oom_score_adj", err, "%d", OOM_SCORE) < 0 ||
        jail_enter_empty_root(err) < 0 || privilege_drop(uid, uid, err) < 0)
        return -1;
    /* Whatever the host's settings, no core file is to hold a secret. */
    return prctl(PR_SET_DUMPABLE, 0) < 0 ? error_system(err, "forbid dumps") : 0;
}

static pid_t fork_gateway(void)
{
    pid_t pid = fork();

    if (pid == 0) {
        close(FD_ORDERS);
        prctl(PR_SET_NAME, "berth-gateway");
        gateway_run();
    }
    return pid;
}

/* Until the gateway has ended, by itself or on an order. False if the keeper has gone or wants no more. */
static bool watch_gateway(pid_t pid, bool *has_crashed)
{
    AUTO_FD int process = pidfd_open(pid, 0);
    struct pollfd fds[] = {{process, POLLIN, 0}, {FD_ORDERS, POLLIN, 0}};
    uint64_t order = 0;
    char ending[64];
    int status = 0;
    Error err;

    wait_any(fds, ARRAY_LEN(fds), WAIT_FOREVER, &err);
    if (fds[1].revents && packet_receive(FD_ORDERS, &order, sizeof order, NULL, wait_for(0), &err) < 0) {
        kill(pid, SIGTERM);
        wait_fd(process, POLLIN, wait_for(STOP_TIMEOUT), &err);
        return false;
    }
    kill(pid, SIGKILL);
    waitpid(pid, &status, 0);
    process_describe_end(status, ending, sizeof ending);
    log_error("the gateway %s; starting it again", order ? "was ended by its keeper" : ending);
    *has_crashed = !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL;
    return !order || packet_send(FD_ORDERS, (Bytes){&order, sizeof order}, NULL, WAIT_FOREVER, &err) == 0;
}

static int supervise(Error *err)
{
    for (int64_t rest = REST_MIN;;) {
        int64_t started_at = clock_monotonic();
        pid_t pid = fork_gateway();
        bool has_crashed = true;

        if (pid > 0 && !watch_gateway(pid, &has_crashed))
            return 0;
        rest = has_crashed && clock_monotonic() - started_at < HEALTHY_AFTER ? MIN(2 * rest, REST_MAX) : REST_MIN;
        if (wait_fd(FD_ORDERS, POLLIN, (Wait){started_at + rest, -1}, err) < 0 && err->kind != ERROR_TIMEOUT)
            return -1;
    }
}

int starter_main(int argc, char **argv)
{
    sigset_t stop;
    uint64_t uid;
    Error err;

    log_as_command(STARTER_NAME);
    if (argc != 2 || getpid() != 1 || !text_to_number(argv[1], INT32_MAX, &uid)) {
        log_error("only a keeper starts this");
        return EXIT_FAILURE;
    }
    prctl(PR_SET_NAME, STARTER_NAME);
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    if (shed_privilege((uid_t)uid, &err) < 0 || supervise(&err) < 0)
        log_error("%s", err.message);
    /* If the keeper was killed, the monitor reaps us, and clears cgroups away after a child that failed. */
    _exit(EXIT_FAILURE);
}
