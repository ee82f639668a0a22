#include "guest/spawn.h"

#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "guest/trust.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    OPEN_FILES = 64 * 1024,
    OPEN_FILES_MAX = 1024 * 1024,
};

void streams_close(Streams *streams)
{
    fd_close(&streams->input);
    fd_close(&streams->output[0]);
    fd_close(&streams->output[1]);
}

void launch_free(Launch *launch)
{
    strings_free(&launch->argv);
    strings_free(&launch->env);
    free(launch->cwd);
    streams_close(&launch->streams);
    FOR_EACH (fd, launch->child_fds)
        fd_close(fd);
}

static void set_variable(Strings *env, const char *assignment)
{
    size_t name_size = strcspn(assignment, "=") + 1;

    for (size_t i = 0; i < env->count; i++) {
        if (strncmp(env->items[i], assignment, name_size) == 0) {
            free(env->items[i]);
            env->items[i] = text_duplicate(assignment);
            return;
        }
    }
    strings_add(env, assignment);
}

static void build_environment(Launch *launch, const Frame *request)
{
    const char *assignment;

    strings_add(&launch->env, "PATH=" DEFAULT_PATH);
    strings_printf(&launch->env, "HOME=%s", launch->account.home);
    strings_printf(&launch->env, "USER=%s", launch->account.name);
    strings_printf(&launch->env, "LOGNAME=%s", launch->account.name);
    trust_add_variables(&launch->env);
    if (launch->streams.is_terminal) {
        strings_add(&launch->env, "TERM=xterm-256color");
        strings_printf(&launch->env, "SHELL=%s", launch->account.shell);
    }
    for (size_t position = 0; (assignment = frame_next_text(request, FIELD_ENV, &position));)
        set_variable(&launch->env, assignment);
}

static int choose_directory(Launch *launch, const char *wanted, Error *err)
{
    struct stat status;

    launch->cwd = account_resolve(&launch->account, wanted ? wanted : "~");
    if (stat(launch->cwd, &status) == 0 && S_ISDIR(status.st_mode))
        return 0;
    if (wanted)
        return error_set(err, ERROR_INVALID, "cwd %s is not a directory in the sandbox", launch->cwd);
    free(launch->cwd);
    launch->cwd = text_duplicate("/");
    return 0;
}

int terminal_resize(int terminal, const Frame *request, Error *err)
{
    struct winsize size = {.ws_col = (unsigned short)frame_number(request, FIELD_COLUMNS),
                           .ws_row = (unsigned short)frame_number(request, FIELD_ROWS)};

    return ioctl(terminal, TIOCSWINSZ, &size) < 0 ? error_system(err, "resize the terminal") : 0;
}

/* In the middle of a line, the first end-of-file character only hands that line over. */
void terminal_end_input(int terminal, bool is_in_line)
{
    struct termios modes;
    Error full;

    if (tcgetattr(terminal, &modes) < 0)
        return;

    const cc_t ends[] = {modes.c_cc[VEOF], modes.c_cc[VEOF]};

    io_write(terminal, (Bytes){ends, is_in_line && modes.c_lflag & ICANON ? 2 : 1}, wait_for(0), &full);
}

static int open_terminal(Launch *launch, const Frame *request, Error *err)
{
    int master = launch->streams.input = file_open(AT_FDCWD, "/dev/ptmx", O_RDWR | O_NONBLOCK, 0, err);

    if (master < 0)
        return -1;
    if (unlockpt(master) < 0 || (launch->streams.output[0] = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_system(err, "open a terminal");
    FOR_EACH (fd, launch->child_fds) {
        if ((*fd = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
            return error_system(err, "open a terminal");
    }
    if (fchown(launch->child_fds[0], launch->account.uid, (gid_t)-1) < 0)
        return error_system(err, "give the terminal to %s", launch->account.name);
    return terminal_resize(master, request, err);
}

/* The pipe is the user's, or opening /dev/stderr would be refused. */
static int open_pipe(Launch *launch, int number, int *own_end, Error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, "make a pipe");
    launch->child_fds[number] = ends[number != STDIN_FILENO];
    *own_end = ends[number == STDIN_FILENO];
    if (fcntl(*own_end, F_SETFL, O_NONBLOCK) < 0 || fchown(*own_end, launch->account.uid, launch->account.gid) < 0)
        return error_system(err, "set up a pipe");
    return 0;
}

static int open_pipes(Launch *launch, const Frame *request, Error *err)
{
    if (open_pipe(launch, STDIN_FILENO, &launch->streams.input, err) < 0 ||
        open_pipe(launch, STDOUT_FILENO, &launch->streams.output[0], err) < 0 ||
        open_pipe(launch, STDERR_FILENO, &launch->streams.output[1], err) < 0)
        return -1;
    if (frame_number(request, FIELD_STDIN))
        return 0;
    /* Some programs read from a pipe whenever they have one, so no input means /dev/null, as long as that exists. */
    fd_close(&launch->streams.input);

    int null = file_open(AT_FDCWD, "/dev/null", O_RDONLY, 0, err);

    if (null >= 0) {
        fd_close(&launch->child_fds[STDIN_FILENO]);
        launch->child_fds[STDIN_FILENO] = null;
    }
    return 0;
}

int launch_prepare(Launch *launch, const Frame *request, Error *err)
{
    const char *argument;

    *launch = (Launch){.streams = {-1, {-1, -1}, frame_has(request, FIELD_COLUMNS)}, .child_fds = {-1, -1, -1}};
    if (account_find(frame_text(request, FIELD_USER), &launch->account, err) < 0 ||
        choose_directory(launch, frame_text(request, FIELD_CWD), err) < 0)
        return -1;
    for (size_t position = 0; (argument = frame_next_text(request, FIELD_ARGUMENT, &position));)
        strings_add(&launch->argv, argument);
    if (launch->argv.count == 0)
        STRINGS_ADD(&launch->argv, launch->account.shell, "-l");
    build_environment(launch, request);
    return launch->streams.is_terminal ? open_terminal(launch, request, err) : open_pipes(launch, request, err);
}

static _Noreturn void give_up(const char *verb, const char *object)
{
    int failure = errno;
    char message[1024];

    TEXT_FORMAT(message, "berth: cannot %s %.800s: %s\n", verb, object, strerror(failure));
    _exit(write(STDERR_FILENO, message, strlen(message)) >= 0 && failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* The C library still believes in the parent's threads, so credentials change by bare system calls. */
static _Noreturn void become_command(const Launch *launch)
{
    const Account *account = &launch->account;

    for (int number = 0; number < 3; number++)
        dup2(launch->child_fds[number], number);
    syscall(SYS_close_range, 3, ~0U, 0);
    process_reset_signals();
    setsid();
    if (launch->streams.is_terminal)
        ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, OPEN_FILES_MAX}, NULL);
    if (syscall(SYS_setgroups, account->group_count, account->groups) < 0 || syscall(SYS_setgid, account->gid) < 0 ||
        syscall(SYS_setuid, account->uid) < 0)
        give_up("become", account->name);
    if (chdir(launch->cwd) < 0)
        give_up("enter", launch->cwd);
    environ = launch->env.items;
    execvp(launch->argv.items[0], launch->argv.items);
    give_up("run", launch->argv.items[0]);
}

pid_t launch_start(const Launch *launch, int cgroup, Error *err)
{
    pid_t pid = process_clone(0, cgroup, NULL);

    if (pid == 0)
        become_command(launch);
    return pid < 0 ? error_system(err, "start %s", launch->argv.items[0]) : pid;
}
