#include "base/process.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/wait.h"

enum {
    EXIT_NOT_FOUND = 127,
    OUTPUT_MAX = 4 * 1024 * 1024,
    OUTPUT_QUOTED = 400,
};

pid_t process_clone(uint64_t flags, int cgroup_fd, int *pidfd)
{
    struct clone_args arguments = {
        .flags = flags | (pidfd ? CLONE_PIDFD : 0) | (cgroup_fd >= 0 ? CLONE_INTO_CGROUP : 0),
        .pidfd = (uintptr_t)pidfd,
        .exit_signal = SIGCHLD,
        .cgroup = (uint64_t)MAX(cgroup_fd, 0),
    };

#ifdef __SANITIZE_THREAD__
    /* This waits for the sanitizer's own thread to have started. Else the child would, for ever, to change its user. */
    (void)!setresgid((gid_t)-1, (gid_t)-1, (gid_t)-1);
#endif
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

void process_reset_signals(void)
{
    sigset_t none;

    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

void process_describe_end(int status, char *text, size_t size)
{
    if (WIFSIGNALED(status))
        text_format(text, size, "was killed by signal %d (%s)", WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        text_format(text, size, "exited with status %d", WEXITSTATUS(status));
}

static _Noreturn void become_program(const Program *program, int input, int output)
{
    const char *path = getenv("PATH");

    process_reset_signals();
    setenv("PATH", text_printf("%s:/usr/local/sbin:/usr/sbin:/sbin", path ? path : "/usr/bin:/bin"), 1);
    if (dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0)
        execvp(program->argv[0], (char *const *)program->argv);
    _exit(EXIT_NOT_FOUND);
}

int program_run(const Program *program, Error *err)
{
    AUTO_FD int input = memfd_create("input", MFD_CLOEXEC);
    AUTO_FD int output =
        program->output ? memfd_create("output", MFD_CLOEXEC) : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    const char *name = program->argv[0];
    char ending[64];
    int status;

    if (input < 0 || output < 0)
        return error_system(err, "run %s", name);
    if (file_write_at(input, program->input, 0, err) < 0)
        return error_wrap(err, "run %s", name);

    pid_t child = fork();

    if (child == 0)
        become_program(program, input, output);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return error_system(err, "run %s", name);

    const char *quoted = "";

    if (program->output) {
        off_t end = lseek(output, 0, SEEK_END);
        size_t size = MIN((size_t)MAX(end, 0), OUTPUT_MAX);

        if (file_read_at(output, buffer_reserve(program->output, size), size, 0, err) < 0)
            return error_wrap(err, "run %s", name);
        program->output->size += size;
        quoted = buffer_text(program->output) + program->output->size - MIN(size, OUTPUT_QUOTED);
    }
    if (status == 0)
        return 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND && !*quoted)
        return error_set(err, ERROR_PRECONDITION, "cannot run %s: is it installed? (scripts/install-packages)", name);
    process_describe_end(status, ending, sizeof ending);
    return error_set(err, ERROR_INTERNAL, "%s %s%s%s", name, ending, *quoted ? ": " : "", quoted);
}
