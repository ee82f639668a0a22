#include "cli/client/private.h"

#include <signal.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/choice.h"
#include "cli/client/interrupt.h"

#define FILE_PRIVATE_LOG "private.log"

enum {
    START_TIMEOUT = 5 * 60 * 1000,
    LEAVE_TIMEOUT = 2 * 60 * 1000,
    POLL_PAUSE = 5,
    LOG_SIZE_MAX = 1024 * 1024,
    LOG_LINES_SHOWN = 8,
};

static int take_lock(int fd, int kind, int64_t timeout, Error *err)
{
    Wait wait = interruptible(timeout);

    while (flock(fd, kind | LOCK_NB) < 0) {
        if (wait_pause(POLL_PAUSE, wait, err) < 0)
            return error_wrap(err, "wait for another \"berth run\" and its server");
    }
    return 0;
}

static char *own_program(Error *err)
{
    char *path = realpath("/proc/self/exe", NULL);

    if (!path)
        error_system(err, "find the berth program");
    return path;
}

/* Only the names are on the command line, which every user of the machine can read. */
static void add_preserved_variables(Strings *argv, const Strings *variables)
{
    for (char **entry = environ; *entry; entry++) {
        AUTO(free) char *name = text_printf("%.*s", (int)strcspn(*entry, "="), *entry);

        if (text_after(name, "BERTH_") || strings_contain(variables, name))
            strings_printf(argv, "--preserve-env=%s", name);
    }
}

static int run_again_as_root(const Invocation *invocation, const Strings *variables, Error *err)
{
    AUTO(free) char *program = own_program(err);
    AUTO_STRINGS Strings argv = {0};

    if (!program || interrupt_check(err) < 0)
        return -1;
    strings_add(&argv, "sudo");
    add_preserved_variables(&argv, variables);
    STRINGS_ADD(&argv, "--", program);
    strings_add_all(&argv, (const char *const *)invocation->argv + 1);
    log_info("no server is running, and starting one takes root: trying sudo");
    execvp(argv.items[0], argv.items);
    return error_system(err, "run this as root, or set BERTH_URL to a server: cannot run sudo");
}

/* The server has its own session and none of our descriptors, since it may outlive us, our terminal and our pipes. */
static int spawn_detached(char **argv, int log, pid_t *child, Error *err)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;

    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    int failure = posix_spawn(child, argv[0], &actions, &attributes, argv, environ);

    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return failure ? error_errnum(err, failure, "run %s", argv[0]) : 0;
}

static int spawn_server(PrivateServer *own, const Invocation *invocation, Error *err)
{
    const Option *const passed[] = {&DATA_DIR_OPTION, &VMM_OPTION, &REQUIRE_KVM_OPTION, &FIRECRACKER_OPTION};
    AUTO_FD int log = file_open(own->data_dir, FILE_PRIVATE_LOG, O_WRONLY | O_TRUNC | O_APPEND | O_NOFOLLOW, 0, err);
    AUTO(free) char *program = log < 0 ? NULL : own_program(err);
    AUTO_STRINGS Strings argv = {0};

    if (!program || tree_remove(own->data_dir, FILE_SERVER, err) < 0)
        return -1;
    STRINGS_ADD(&argv, program, "serve", "--private");
    FOR_EACH (option, passed) {
        if (option_text(invocation, *option))
            strings_printf(&argv, "--%s=%s", (*option)->name, option_text(invocation, *option));
    }
    return spawn_detached(argv.items, log, &own->child, err);
}

static int show_why_it_failed(const PrivateServer *own, const Invocation *invocation, Error *err)
{
    AUTO_BUFFER Buffer log = {0};
    AUTO_STRINGS Strings lines = {0};
    char *position;

    if (interrupt_check(err) < 0)
        return -1;
    file_read(own->data_dir, FILE_PRIVATE_LOG, LOG_SIZE_MAX, &log, err);
    for (char *line = strtok_r(buffer_text(&log), "\n", &position); line; line = strtok_r(NULL, "\n", &position))
        strings_add(&lines, line);
    for (size_t i = lines.count - MIN(lines.count, LOG_LINES_SHOWN); i < lines.count; i++)
        log_info("server: %s", lines.items[i]);
    return error_set(err, ERROR_UNAVAILABLE, "the private server did not start; its log is %s/" FILE_PRIVATE_LOG,
                     option_text(invocation, &DATA_DIR_OPTION));
}

static int wait_for_announcement(PrivateServer *own, LocalServer *server, Error *err)
{
    Wait wait = interruptible(START_TIMEOUT);

    while (!*(*server = local_server_probe(own->data_dir)).url) {
        if (waitpid(own->child, NULL, WNOHANG) != 0) {
            own->child = 0;
            return -1;
        }
        if (wait_pause(POLL_PAUSE, wait, err) < 0)
            return -1;
    }
    return 0;
}

static int find_or_start(PrivateServer *own, const Invocation *invocation, LocalServer *server, Error *err)
{
    own->turn_lock = file_open(own->data_dir, FILE_PRIVATE_LOG, O_RDONLY | O_CREAT | O_NOFOLLOW, 0600, err);
    if (own->turn_lock < 0 || take_lock(own->turn_lock, LOCK_EX, START_TIMEOUT, err) < 0 ||
        local_server_find(own->data_dir, server, err) < 0)
        return -1;
    own->is_used = server->presence != SERVER_PUBLIC;
    if (server->presence == SERVER_NONE) {
        if (spawn_server(own, invocation, err) < 0)
            return -1;
        if (wait_for_announcement(own, server, err) < 0)
            return show_why_it_failed(own, invocation, err);
    }
    flock(own->turn_lock, LOCK_UN);
    return 0;
}

/* What was asked of a private server is asked of any that stands in for it. */
static int check_vmm(Client *client, const PrivateServer *own, const Invocation *invocation, Error *err)
{
    AUTO_CHOICE Choice choice = {0};

    if (choice_read_options(&choice, invocation, err) < 0)
        return -1;
    if (!own->is_used && !choice.wanted && !choice.requires_kvm)
        return 0;

    AUTO(json_decref) json_t *info = client_call(client, "GET", NULL, err, "/v1/info");
    const json_t *vmm = json_object_get(info, "vmm");
    const char *name = json_get_text(vmm, "name"), *warning = json_get_text(vmm, "warning");

    if (!info)
        return own->is_used ? show_why_it_failed(own, invocation, err) : -1;
    if (choice.requires_kvm && !json_is_true(json_object_get(vmm, "hardware_isolation")))
        return error_set(err, ERROR_PRECONDITION, "--require-kvm: the server at %s emulates its guests", client->url);
    if (choice.wanted && !text_equal(choice.wanted, name))
        return error_set(err, ERROR_PRECONDITION, "--vmm %s: the server at %s uses another", choice.wanted,
                         client->url);
    if (own->is_used && name)
        log_info("using a private server with %s%s%s", name, warning ? ": " : " on KVM", warning ? warning : "");
    return 0;
}

static int open_on_this_machine(Client *client, PrivateServer *own, const Invocation *invocation,
                                const Strings *variables, Error *err)
{
    LocalServer server;

    if ((own->data_dir = data_dir_open(invocation, err)) < 0 ||
        (own->clients_lock = file_open(own->data_dir, FILE_CLIENTS_LOCK, O_RDONLY, 0, err)) < 0 ||
        take_lock(own->clients_lock, LOCK_SH, LEAVE_TIMEOUT, err) < 0 ||
        local_server_find(own->data_dir, &server, err) < 0)
        return -1;
    if (server.presence != SERVER_PUBLIC) {
        if (geteuid() != 0)
            return run_again_as_root(invocation, variables, err);
        if (find_or_start(own, invocation, &server, err) < 0)
            return -1;
    }
    if (!own->is_used)
        fd_close(&own->clients_lock);
    return client_open_local(client, invocation, own->data_dir, &server, err);
}

int client_open_or_serve(Client *client, PrivateServer *own, const Invocation *invocation, const Strings *variables,
                         Error *err)
{
    int result = option_text(invocation, &URL_OPTION) ? client_open(client, invocation, err)
                                                      : open_on_this_machine(client, own, invocation, variables, err);

    return result < 0 ? -1 : check_vmm(client, own, invocation, err);
}

static bool could_lock(int fd, int kind)
{
    return flock(fd, kind | LOCK_NB) == 0 && flock(fd, LOCK_UN) == 0;
}

/* Ours may not even have taken its lock yet. */
static bool has_gone(PrivateServer *own)
{
    if (own->child && waitpid(own->child, NULL, WNOHANG) != 0)
        own->child = 0;

    ServerPresence presence = local_server_probe(own->data_dir).presence;

    return !own->child && (presence == SERVER_NONE || presence == SERVER_PUBLIC);
}

static int wait_if_last(PrivateServer *own, Error *err)
{
    Wait wait = interruptible(LEAVE_TIMEOUT);

    if (take_lock(own->turn_lock, LOCK_EX, LEAVE_TIMEOUT, err) < 0)
        return -1;
    flock(own->clients_lock, LOCK_UN);
    /* The lock is free, or shared by other clients, or held by the server on its way out. */
    for (;;) {
        bool is_free = could_lock(own->clients_lock, LOCK_EX);

        if (is_free ? has_gone(own) : could_lock(own->clients_lock, LOCK_SH) && !could_lock(own->clients_lock, LOCK_EX))
            return 0;
        if (wait_pause(POLL_PAUSE, wait, err) < 0)
            return -1;
    }
}

void private_server_leave(PrivateServer *own)
{
    Error err;

    interrupts_heed(HEED_IF_REPEATED);
    if (own->is_used && wait_if_last(own, &err) < 0)
        log_warning("the private server has not stopped yet");
    fd_close(&own->turn_lock);
    fd_close(&own->clients_lock);
    fd_close(&own->data_dir);
}
