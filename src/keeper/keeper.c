#include "keeper/keeper.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "keeper/jail.h"
#include "keeper/lease.h"
#include "keeper/privilege.h"
#include "keeper/starter.h"

enum {
    REQUEST_TIMEOUT = 10 * 1000,
    LEASE_RECHECK = 200, /* while it has lapsed */
};

typedef struct {
    Jail jail;
    Starter starter;
    Descriptors memory;
    KeeperEnding ending;
    const Lease *lease; /* or null */
    bool is_fenced;
} Keeper;

static int leave_monitor(const Cgroups *cgroups, int listener, int ending_file, Error *err)
{
    int keep[2 + CGROUP_HIERARCHIES_MAX] = {listener, ending_file};

    memcpy(keep + 2, cgroups->parents, cgroups->count * sizeof(int));
    descriptors_close_except(keep, 2 + cgroups->count);
    prctl(PR_SET_NAME, "berth-keeper");
    umask(022);

    /* Whoever reads the server's output must see it end when the server does. */
    AUTO_FD int null = file_open(AT_FDCWD, "/dev/null", O_RDWR, 0, err);

    if (null < 0)
        return -1;
    if (setsid() < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 || dup2(null, STDERR_FILENO) < 0)
        return error_system(err, "leave the monitor's session");
    return 0;
}

static int open_memory(Keeper *keeper, Error *err)
{
    static const char *const names[] = {"maps", "pagemap", "mem"};

    FOR_EACH (name, names) {
        AUTO(free) char *path = text_printf("/proc/%d/%s", keeper->jail.pid, *name);
        int fd = file_open(AT_FDCWD, path, O_RDONLY, 0, err);

        if (fd < 0)
            return -1;
        keeper->memory.fds[keeper->memory.count++] = fd;
    }
    return 0;
}

static int start_gateway(Keeper *keeper, const Cgroups *cgroups, int host_network, Error *err)
{
    AUTO_GUEST_SOCKETS GuestSockets sockets = {-1, -1, -1};

    return guest_sockets_open(&sockets, err) < 0
               ? -1
               : starter_start(cgroups, host_network, &sockets, &keeper->starter, err);
}

static int start(Keeper *keeper, const MonitorRequest *request, const Cgroups *cgroups, Error *err)
{
    JailRequest jail = {
        .machine = request->machine,
        .runtime = request->runtime,
        .plan = {vmm_of_runtime(request->runtime.text), request->size, request->restores},
        .uid = UID_VMM_BASE + (uid_t)getpid(),
        .cgroups = cgroups,
    };
    AUTO_FD int host_network = file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, 0, err);

    /* The rules load while the VMM starts up. Its guest does not run before the server has heard from us. */
    if (host_network < 0 || network_create(jail.uid, err) < 0 || jail_start(&jail, &keeper->jail, err) < 0 ||
        (jail.plan.vmm->exposes_memory && open_memory(keeper, err) < 0) || network_load_rules(err) < 0 ||
        start_gateway(keeper, cgroups, host_network, err) < 0)
        return -1;
    if (lease_open_for_reading(&keeper->lease, err) < 0)
        return -1;
    if (fchdir(keeper->jail.run) < 0 || chroot(".") < 0)
        return error_system(err, "enter the VMM's " JAIL_RUN);
    return privilege_drop(UID_KEEPER, jail.uid, err);
}

/* Keeps the last of the VMM's output. False if there is none just now. */
static bool read_console(Keeper *keeper)
{
    char *text = keeper->ending.text, piece[sizeof keeper->ending.text / 2];
    ssize_t length = read(keeper->jail.console, piece, sizeof piece - 1);

    if (length == 0)
        fd_close(&keeper->jail.console);
    if (length <= 0)
        return false;
    piece[length] = '\0';

    size_t kept = strlen(text), added = strlen(piece);
    size_t dropped = kept - MIN(kept, sizeof keeper->ending.text - 1 - added);

    memmove(text, text + dropped, kept - dropped);
    memcpy(text + kept - dropped, piece, added + 1);
    return true;
}

static int answer(const Keeper *keeper, uint32_t type, Descriptors *lent, int *made, Error *err)
{
    switch (type) {
    case KEEPER_GET_PROCESS:
        *lent = (Descriptors){{keeper->jail.process}, 1};
        return 0;
    case KEEPER_GET_MEMORY:
        *lent = keeper->memory;
        return 0;
    case KEEPER_GET_GATEWAY:
        *lent = keeper->starter.server;
        return 0;
    case KEEPER_KILL_GATEWAY:
        return starter_kill_gateway(&keeper->starter, err);
    case KEEPER_CONNECT_VMM:
        *made = unix_connect(JAIL_SOCKET_NAME, SOCK_STREAM, err);
        break;
    case KEEPER_MAKE_SOCKET:
        if ((*made = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
            error_system(err, "make a socket");
        break;
    default:
        return error_errnum(err, ENOSYS, "request %u", type);
    }
    if (*made < 0)
        return -1;
    *lent = (Descriptors){{*made}, 1};
    return 0;
}

/* True if the request was to stop. That connection stays open until the keeper exits. */
static bool serve_request(const Keeper *keeper, int listener)
{
    AUTO_FD int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC), made = -1;
    KeeperReply reply = {.version = KEEPER_VERSION};
    Wait wait = wait_for(REQUEST_TIMEOUT);
    Descriptors lent = {0};
    KeeperRequest request;
    Error err;

    if (connection < 0 || packet_receive(connection, &request, sizeof request, NULL, wait, &err) < 0)
        return false;
    if (request.type == KEEPER_STOP)
        return fd_take(&connection) >= 0;
    if (answer(keeper, request.type, &lent, &made, &err) < 0)
        reply.errnum = err.errnum;
    packet_send(connection, (Bytes){&reply, sizeof reply}, &lent, wait, &err);
    return false;
}

/*
 * Without a lease the sandbox may be started elsewhere, so this copy must have no more effect on the world. A signal
 * stops it in whatever state it is, and undoes nothing that a job has begun. Gives the wait until the next look.
 */
static Wait hold_to_lease(Keeper *keeper)
{
    int64_t until = keeper->lease ? keeper->lease->until : NO_DEADLINE;
    bool has_lapsed = until <= clock_monotonic();
    Error err;

    if (has_lapsed != keeper->is_fenced) {
        pidfd_send_signal(keeper->jail.process, has_lapsed ? SIGSTOP : SIGCONT, NULL, 0);
        if (has_lapsed)
            starter_kill_gateway(&keeper->starter, &err);
        keeper->is_fenced = has_lapsed;
    }
    return has_lapsed ? wait_for(LEASE_RECHECK) : (Wait){until, -1};
}

static KeeperCause serve(Keeper *keeper, int listener)
{
    Error err;

    for (;;) {
        struct pollfd fds[] = {
            {keeper->jail.process, POLLIN, 0}, {keeper->jail.console, POLLIN, 0}, {listener, POLLIN, 0}};

        if (wait_any(fds, ARRAY_LEN(fds), hold_to_lease(keeper), &err) < 0)
            continue;
        if (fds[0].revents)
            return KEEPER_VMM_ENDED;
        if (fds[1].revents)
            read_console(keeper);
        if (fds[2].revents && serve_request(keeper, listener))
            return KEEPER_STOPPED;
    }
}

static void end_vmm(Keeper *keeper)
{
    if (keeper->jail.pid <= 0)
        return;
    pidfd_send_signal(keeper->jail.process, SIGKILL, NULL, 0);
    waitpid(keeper->jail.pid, &keeper->ending.status, 0);
    while (read_console(keeper))
        continue;
}

void keeper_run(const MonitorRequest *request, const Cgroups *cgroups, int listener, int ending_file)
{
    Keeper keeper = {.jail = {.pid = -1}, .ending = {.version = KEEPER_VERSION, .cause = KEEPER_FAILED}};
    KeeperEnding *ending = &keeper.ending;
    Error err;

    if (leave_monitor(cgroups, listener, ending_file, &err) == 0 && start(&keeper, request, cgroups, &err) == 0)
        ending->cause = serve(&keeper, listener);
    end_vmm(&keeper);
    starter_stop(&keeper.starter);
    if (ending->cause == KEEPER_FAILED) {
        size_t output = strlen(ending->text);

        /* A VMM that failed at once makes our next step fail too, and its own words say more. */
        if (output == 0 || !WIFEXITED(ending->status))
            TEXT_COPY(ending->text, err.message);
    }
    if (ending->cause == KEEPER_VMM_ENDED && cgroup_saw_oom_kill(cgroups, CGROUP_VMM))
        ending->cause = KEEPER_VMM_OUT_OF_MEMORY;
    cgroup_remove(cgroups);
    _exit(file_write_at(ending_file, (Bytes){ending, sizeof *ending}, 0, &err) < 0);
}
