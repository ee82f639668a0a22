#include "cli/bench/system.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/text.h"
#include "keeper/privilege.h"

enum {
    LAST_WORDS_MAX = 400,
    LOG_SIZE_MAX = 16 * 1024 * 1024,
};

static int become_child(const ChildSpec *spec, int log, Error *err)
{
    if (setsid() < 0 || dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0 ||
        dup2(open("/dev/null", O_RDONLY), STDIN_FILENO) < 0)
        return error_system(err, "leave the benchmark's session");
    if (spec->prepare && spec->prepare(spec->context, err) < 0)
        return -1;
    descriptors_close_except(NULL, 0);
    process_reset_signals();
    prctl(PR_SET_PDEATHSIG, spec->last_signal);
    execve(spec->argv[0], spec->argv, spec->environment);
    return error_system(err, "run %s", spec->argv[0]);
}

int child_start(Child *child, const ChildSpec *spec, Error *err)
{
    AUTO_FD int log = file_open(AT_FDCWD, spec->log, O_WRONLY | O_CREAT | O_APPEND, 0600, err);

    if (log < 0)
        return -1;
    *child = (Child){.pid = fork(), .last_signal = spec->last_signal};
    if (child->pid == 0) {
        become_child(spec, log, err);
        _exit(write(STDERR_FILENO, err->message, strlen(err->message)) < 0 ? 2 : 1);
    }
    TEXT_COPY(child->log, spec->log);
    return child->pid < 0 ? error_system(err, "start %s", spec->argv[0]) : 0;
}

int child_pause(Child *child, Wait wait, Error *err)
{
    AUTO_BUFFER Buffer log = {0};
    char how[64];
    int status;

    if (waitpid(child->pid, &status, WNOHANG) <= 0)
        return wait_pause(1, wait, err);
    child->pid = 0;
    process_describe_end(status, how, sizeof how);
    file_read(AT_FDCWD, child->log, LOG_SIZE_MAX, &log, err);

    char *words = text_trim(buffer_text(&log) + log.size - MIN(log.size, LAST_WORDS_MAX));

    text_flatten(words);
    return error_set(err, ERROR_INTERNAL, "it %s: %s", how, words);
}

void child_stop(Child *child)
{
    if (child->pid <= 0)
        return;
    kill(child->pid, child->last_signal);
    while (waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    child->pid = 0;
}

static bool is_listed(const Buffer *descendants, uint64_t pid)
{
    const Descendant *all = (const void *)descendants->data;

    for (size_t i = 0; i < descendants->size / sizeof *all; i++) {
        if (all[i].pid == (pid_t)pid)
            return true;
    }
    return false;
}

static bool add_if_child(const char *name, Buffer *descendants)
{
    char path[64], status[512];
    uint64_t pid, parent;
    Error gone;

    if (!text_to_number(name, INT32_MAX, &pid) || is_listed(descendants, pid) ||
        !TEXT_FORMAT(path, "/proc/%s/status", name) ||
        file_read_text(AT_FDCWD, path, status, sizeof status, &gone) < 0 ||
        !text_find_number(status, "PPid:", &parent) || !is_listed(descendants, parent))
        return false;
    buffer_append(descendants, &(Descendant){(pid_t)pid, !text_after(status, "Name:\tberth")}, sizeof(Descendant));
    return true;
}

int descendants_list(pid_t first, Buffer *descendants, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, "/proc", &names, err) < 0)
        return -1;
    buffer_append(descendants, &(Descendant){first, false}, sizeof(Descendant));
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (size_t i = 0; i < names.count; i++)
            has_grown |= add_if_child(names.items[i], descendants);
    }
    return 0;
}

int namespace_open(Error *err)
{
    return file_open(AT_FDCWD, "/proc/thread-self/ns/net", O_RDONLY, 0, err);
}

void namespace_return(int *home)
{
    if (*home >= 0 && setns(*home, CLONE_NEWNET) < 0)
        abort();
    fd_close(home);
}

static int make_socket(int network, Error *err)
{
    AUTO_RETURN int home = namespace_open(err);
    int fd;

    if (home < 0)
        return -1;
    if (setns(network, CLONE_NEWNET) < 0 || (fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
        return error_system(err, "make a socket in a network namespace");
    return fd;
}

int namespace_connect(int network, const char *address, uint16_t port, Wait wait, Error *err)
{
    struct sockaddr_in peer = {.sin_family = AF_INET, .sin_port = htons(port)};
    AUTO_FD int fd = make_socket(network, err);

    if (fd < 0)
        return -1;
    inet_pton(AF_INET, address, &peer.sin_addr);
    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set_option(fd, SOL_IP, IP_TRANSPARENT, 1);
    return socket_connect(fd, &peer, sizeof peer, wait, err) < 0 ? -1 : fd_take(&fd);
}
