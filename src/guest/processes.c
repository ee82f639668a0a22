#include "guest/processes.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/text.h"
#include "base/thread.h"
#include "guest/spawn.h"
#include "guest/workload.h"

enum {
    RUNNING_MAX = 1024,
    RECORDS_MAX = 4096,
    RECORD_BYTES_MAX = 4 * 1024 * 1024, /* of all descriptions: command lines can be long */
    LINGER = 500,                       /* how long output is awaited after the first process ends */
    PIPE_CONTENTS_MAX = 1024 * 1024,
    KILL_TIMEOUT = 10 * 1000,
    SWEEP_INTERVAL = 5 * 1000,
    INPUT_RECHECK = 1000,
    SHELL_SIGNAL_BASE = 128,
};

/* The table's lock guards every field that changes, but for the output descriptors, which are the pump's. */
struct Process {
    Process *older;
    int references;
    Id id;
    pid_t pid;
    uint64_t group;
    Frame description;
    Output *output;
    Streams streams;
    uint64_t input_offset;
    pthread_mutex_t append_lock;
    bool is_in_line; /* the input so far does not end in a line break */
    int64_t deadline;

    int reaped_fd; /* tells the pump */
    int status;
    bool reaped, killed, timed_out, ended, has_group;
};

static struct {
    pthread_mutex_t lock;
    Notifier changed; /* the supervisor has something new to wait for */
    Process *newest;
    size_t count, running, description_bytes;
    uint64_t groups_made;
    int64_t last_ended_at;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void process_free(Process *process)
{
    if (process->output)
        output_free(process->output);
    frame_free(&process->description);
    fd_close(&process->reaped_fd);
    free(process);
}

DEFINE_AUTO(Process, process_free)

void process_unref(Process *process)
{
    LOCK(&table.lock);

    process->references--;
}

static Process *find_locked(const char *id)
{
    Process *process = table.newest;

    while (process && !text_equal(process->id.text, id))
        process = process->older;
    if (process)
        process->references++;
    return process;
}

Process *process_find(const char *id, Error *err)
{
    LOCK(&table.lock);
    Process *process = find_locked(id);

    if (!process)
        error_errnum(err, WIRE_NO_PROCESS, "%s", id ? id : "");
    return process;
}

Process *process_select(pid_t pid, const char *tag, Error *err)
{
    LOCK(&table.lock);

    for (Process *process = table.newest; process; process = process->older) {
        if (tag ? text_equal(frame_text(&process->description, FIELD_TAG), tag) : process->pid == pid) {
            process->references++;
            return process;
        }
    }
    error_errnum(err, WIRE_NO_PROCESS, "find the command");
    return NULL;
}

/* Removes the oldest record that nothing needs. */
static bool forget_one_locked(void)
{
    Process **oldest = NULL;

    for (Process **link = &table.newest; *link; link = &(*link)->older) {
        if ((*link)->references == 0 && !(*link)->has_group)
            oldest = link;
    }
    if (!oldest)
        return false;

    AUTO(process_free) Process *process = *oldest;

    *oldest = process->older;
    table.count--;
    table.description_bytes -= process->description.fields.size;
    return true;
}

/* The logs of commands that have ended give way first, from the oldest. */
static void trim_logs(void)
{
    if (!output_is_over_budget())
        return;

    LOCK(&table.lock);
    AUTO(free) Output **logs = reallocate(NULL, table.count, sizeof(Output *));
    size_t count = 0;

    for (const Process *process = table.newest; process; process = process->older) {
        if (process->ended)
            logs[count++] = process->output;
    }
    while (count > 0 && output_is_over_budget())
        output_discard(logs[--count]);
}

/* Reads once from each stream that has something, and gives the number of bytes. */
static size_t move_output(Process *process, bool keep)
{
    char data[OUTPUT_RECORD_MAX];
    size_t total = 0;

    for (uint8_t i = 0; i < 2; i++) {
        int *fd = &process->streams.output[i];
        ssize_t length = *fd < 0 ? 0 : read(*fd, data, sizeof data);

        if (length == 0 || (length < 0 && errno != EAGAIN))
            fd_close(fd);
        if (length <= 0)
            continue;
        total += (size_t)length;
        if (keep) {
            trim_logs();
            output_append(process->output, i + 1, (Bytes){data, (size_t)length});
        }
    }
    return total;
}

/* Moves output until `until_fd` is readable; or if that is -1, until the streams end or the wait does. */
static void pump_output(Process *process, int until_fd, Wait wait, bool keep)
{
    const int *output = process->streams.output;
    Error err;

    while (until_fd >= 0 || ((output[0] >= 0 || output[1] >= 0) && !wait_is_over(wait))) {
        struct pollfd fds[] = {{output[0], POLLIN, 0}, {output[1], POLLIN, 0}, {until_fd, POLLIN, 0}};

        if (wait_any(fds, ARRAY_LEN(fds), wait, &err) < 0)
            continue;
        move_output(process, keep);
        if (fds[2].revents)
            return;
    }
}

static bool was_killed(const Process *process)
{
    LOCK(&table.lock);

    return process->killed;
}

static void record_end(Process *process)
{
    bool out_of_memory = process->status != 0 && group_saw_oom_kill(process->group);
    bool has_group = !group_remove(process->group);
    int signal = WIFSIGNALED(process->status) ? WTERMSIG(process->status) : 0;
    Ending ending = signal ? ENDING_SIGNALED : ENDING_EXITED;

    LOCK(&table.lock);
    Frame *description = &process->description;

    if (process->timed_out)
        ending = ENDING_TIMED_OUT;
    else if (out_of_memory && !process->killed)
        ending = ENDING_OUT_OF_MEMORY;
    table.description_bytes -= description->fields.size;
    frame_put_number(description, FIELD_ENDING, ending);
    frame_put_number(description, FIELD_SIGNAL, (uint64_t)signal);
    frame_put_number(description, FIELD_EXIT_CODE,
                     (uint64_t)(signal ? SHELL_SIGNAL_BASE + signal : WEXITSTATUS(process->status)));
    table.last_ended_at = clock_wall();
    frame_put_number(description, FIELD_TIME, (uint64_t)table.last_ended_at);
    table.description_bytes += description->fields.size;
    process->ended = true;
    process->has_group = has_group;
    table.running--;
    fd_close(&process->streams.input);
    fd_close(&process->reaped_fd);
    if (has_group)
        notifier_notify(&table.changed);
}

static void *pump(void *argument)
{
    AUTO(process_unref) Process *process = argument;
    Error err;

    pump_output(process, process->reaped_fd, WAIT_FOREVER, true);
    if (was_killed(process))
        group_wait_empty(process->group, wait_for(KILL_TIMEOUT), &err);
    pump_output(process, -1, wait_for(LINGER), true);
    /* A slow reader can use up the time. What was in the pipes by then is still the command's. */
    for (size_t moved = 0, last = 1; last > 0 && moved < 2 * (size_t)PIPE_CONTENTS_MAX; moved += last)
        last = move_output(process, true);
    record_end(process);
    output_close(process->output);
    /* Closing the pipes now would kill a background program at its next write. */
    pump_output(process, -1, WAIT_FOREVER, false);
    return NULL;
}

static Process *process_new(const Launch *launch, const Frame *request)
{
    const char *reader = frame_text(request, FIELD_READER);
    uint64_t timeout = frame_number(request, FIELD_TIMEOUT);
    Process *process = allocate(sizeof *process);

    *process = (Process){.id = id_of(frame_text(request, FIELD_PROCESS)),
                         .output = output_create(reader ? reader : ""),
                         .append_lock = PTHREAD_MUTEX_INITIALIZER,
                         .deadline = timeout ? clock_monotonic() + (int64_t)timeout : NO_DEADLINE,
                         .reaped_fd = eventfd(0, EFD_CLOEXEC),
                         .has_group = true};
    frame_put_text(&process->description, FIELD_PROCESS, process->id.text);
    frame_put_text(&process->description, FIELD_CWD, launch->cwd);
    frame_put_text(&process->description, FIELD_USER, launch->account.name);
    frame_put_text(&process->description, FIELD_TAG, frame_text(request, FIELD_TAG));
    frame_put_text(&process->description, FIELD_NOTE, frame_text(request, FIELD_NOTE));
    frame_put_number(&process->description, FIELD_COLUMNS, frame_number(request, FIELD_COLUMNS));
    for (size_t i = 0; i < launch->argv.count; i++)
        frame_put_text(&process->description, FIELD_ARGUMENT, launch->argv.items[i]);
    return process;
}

/* Under the lock, so that the supervisor cannot reap the child before it is in the table. */
static int start_locked(Process *process, Launch *launch, Error *err)
{
    Error ignored;

    if (table.running == RUNNING_MAX || process->reaped_fd < 0)
        return error_errnum(err, EAGAIN, "the sandbox already runs %zu commands", table.running);
    process->group = ++table.groups_made;
    process->streams = launch->streams;

    AUTO_FD int cgroup = group_create(process->group, err);

    if (cgroup < 0 || (process->pid = launch_start(launch, cgroup, err)) < 0 ||
        thread_start(NULL, pump, process, err) < 0) {
        group_kill(process->group, &ignored);
        group_remove(process->group);
        return -1;
    }
    launch->streams = (Streams){-1, {-1, -1}, false};
    frame_put_number(&process->description, FIELD_PID, (uint64_t)process->pid);
    process->references = 2; /* the pump's and the caller's */
    process->older = table.newest;
    table.newest = process;
    table.count++;
    table.running++;
    table.description_bytes += process->description.fields.size;
    while ((table.count > RECORDS_MAX || table.description_bytes > RECORD_BYTES_MAX) && forget_one_locked())
        continue;
    if (process->deadline != NO_DEADLINE)
        notifier_notify(&table.changed);
    return 0;
}

Process *process_start(const Frame *request, Error *err)
{
    const char *id = frame_text(request, FIELD_PROCESS);
    Process *existing = process_find(id, err);

    if (existing || !id)
        return existing;

    AUTO_LAUNCH Launch launch;

    if (launch_prepare(&launch, request, err) < 0)
        return NULL;

    AUTO(process_free) Process *process = process_new(&launch, request);
    LOCK(&table.lock);

    if ((existing = find_locked(id)))
        return existing;
    return start_locked(process, &launch, err) < 0 ? NULL : TAKE(process);
}

Output *process_output(Process *process)
{
    return process->output;
}

void process_describe(Process *process, Frame *frame)
{
    LOCK(&table.lock);

    buffer_append(&frame->fields, process->description.fields.data, process->description.fields.size);
}

int64_t processes_list(Buffer *frames)
{
    LOCK(&table.lock);

    for (const Process *process = table.newest; process; process = process->older) {
        if (!process->ended)
            frame_encode(&(Frame){FRAME_ITEM, process->description.fields}, frames);
    }
    return table.last_ended_at;
}

int process_signal(Process *process, int signal, Error *err)
{
    LOCK(&table.lock);

    if (signal == SIGKILL) {
        process->killed = true;
        return group_kill(process->group, err);
    }
    /* Once it is reaped its number may be another's; just after the fork it does not lead a group yet. */
    if (!process->reaped && kill(-process->pid, signal) < 0 && kill(process->pid, signal) < 0)
        return error_system(err, "send signal %d", signal);
    return 0;
}

int process_resize(Process *process, const Frame *request, Error *err)
{
    LOCK(&table.lock);

    if (!process->streams.is_terminal)
        return error_errnum(err, ENOTTY, "the process has no terminal");
    return process->ended ? 0 : terminal_resize(process->streams.input, request, err);
}

uint64_t process_input_offset(Process *process)
{
    LOCK(&table.lock);

    return process->input_offset;
}

/* Gives 0 when all is written, and otherwise a descriptor to wait on, in *full. */
static int try_to_write_input(Process *process, uint64_t offset, Bytes bytes, int *full, Error *err)
{
    LOCK(&table.lock);

    if (offset > process->input_offset)
        return error_errnum(err, ERANGE, "input is missing before this");
    while (process->input_offset < offset + bytes.size) {
        size_t done = process->input_offset - offset;

        if (process->streams.input < 0 && !process->ended)
            return error_errnum(err, EBADF, "the process's standard input is not open");

        ssize_t length = write(process->streams.input, (const char *)bytes.data + done, bytes.size - done);

        if (length < 0 && errno == EAGAIN) {
            *full = fcntl(process->streams.input, F_DUPFD_CLOEXEC, 0);
            return 1;
        }
        process->input_offset += length < 0 ? bytes.size - done : (size_t)length;
        if (length > 0)
            process->is_in_line = !strchr("\r\n", ((const char *)bytes.data)[done + (size_t)length - 1]);
    }
    return 0;
}

int process_write_input(Process *process, uint64_t offset, Bytes bytes, Wait wait, Error *err)
{
    for (;;) {
        AUTO_FD int full = -1;
        int result = try_to_write_input(process, offset, bytes, &full, err);

        if (result <= 0)
            return result;
        /* The command can end while a program that it left behind holds the pipe, and no event tells of that. */
        if (wait_fd(full, POLLOUT, wait_at_most(wait, INPUT_RECHECK), err) < 0 && err->kind != ERROR_TIMEOUT)
            return -1;
    }
}

int process_append_input(Process *process, Bytes bytes, Wait wait, Error *err)
{
    LOCK(&process->append_lock);

    return process_write_input(process, process_input_offset(process), bytes, wait, err);
}

void process_close_input(Process *process)
{
    LOCK(&table.lock);

    if (process->streams.is_terminal)
        terminal_end_input(process->streams.input, process->is_in_line);
    else
        fd_close(&process->streams.input);
    process->is_in_line = false;
}

/* Reaps one child, and is false if there was none. */
static bool reap(void)
{
    LOCK(&table.lock);
    int status;
    pid_t pid = waitpid(-1, &status, WNOHANG);

    for (Process *process = table.newest; pid > 0 && process; process = process->older) {
        if (!process->reaped && process->pid == pid) {
            process->reaped = true;
            process->status = status;
            eventfd_write(process->reaped_fd, 1);
            break;
        }
    }
    return pid > 0;
}

/* Kills what is overdue and removes cgroups that have emptied. Gives the time to look again. */
static int64_t sweep(void)
{
    LOCK(&table.lock);
    int64_t now = clock_monotonic(), next = NO_DEADLINE;
    Error ignored;

    for (Process *process = table.newest; process; process = process->older) {
        if (process->ended && process->has_group) {
            process->has_group = !group_remove(process->group);
            next = MIN(next, now + SWEEP_INTERVAL);
        } else if (process->reaped || process->killed) {
            continue;
        } else if (process->deadline <= now) {
            process->timed_out = process->killed = true;
            group_kill(process->group, &ignored);
        } else {
            next = MIN(next, process->deadline);
        }
    }
    return next;
}

int processes_supervise(Error *err)
{
    AUTO_LISTENER Listener listener = {0};
    struct signalfd_siginfo signal;
    sigset_t children;

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);

    AUTO_FD int signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);

    if (signals < 0)
        return error_system(err, "watch for children");
    if (listener_open(&listener, &table.changed, err) < 0)
        return -1;
    for (Wait wait = wait_for(0);;) {
        struct pollfd fds[] = {{signals, POLLIN, 0}, {listener.fd, POLLIN, 0}};

        wait_any(fds, ARRAY_LEN(fds), wait, err);
        while (read(signals, &signal, sizeof signal) > 0)
            continue;
        /* A fork bomb's orphans may never run out, so timeouts are checked between them. */
        do {
            if (fds[1].revents || wait_is_over(wait)) {
                fds[1].revents = 0;
                listener_clear(&listener);
                wait.deadline = sweep();
            }
        } while (reap());
    }
}
