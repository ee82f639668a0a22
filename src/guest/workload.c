#include "guest/workload.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

#define CONTROLLERS "+cpu +memory +pids"

enum {
    /* What the workload cannot take: the agent's threads, sockets and output logs, and the kernel's own growth. */
    MEMORY_RESERVE = 32 * 1024 * 1024,
    /* Of the kernel's limit on tasks, the workload gets three quarters and one command half. */
    WORKLOAD_TASK_QUARTERS = 3,
    COMMAND_TASK_QUARTERS = 2,
};

typedef struct {
    char text[64];
} GroupPath;

static int workload = -1;
static uint64_t tasks_max;

/* A null key reads a file that holds one number. What cannot be read is 0. */
static uint64_t read_number(int dir, const char *path, const char *key)
{
    char text[2048];
    uint64_t number = 0;
    Error ignored;

    if (file_read_text(dir, path, text, sizeof text, &ignored) < 0)
        return 0;
    if (key)
        text_find_number(text, key, &number);
    else
        text_to_number(text, UINT64_MAX, &number);
    return number;
}

int workload_create(Error *err)
{
    AUTO_FD int root = -1;

    if (directory_make(AT_FDCWD, "/cgroup", 0755, err) < 0)
        return -1;
    if (mount("cgroup2", "/cgroup", "cgroup2", 0, NULL) < 0)
        return error_system(err, "mount cgroups");
    if ((root = directory_open(AT_FDCWD, "/cgroup", err)) < 0 ||
        file_write_text(root, "cgroup.subtree_control", err, CONTROLLERS " +cpuset +io") < 0 ||
        directory_make(root, "workload", 0755, err) < 0 || (workload = directory_open(root, "workload", err)) < 0 ||
        file_write_text(workload, "cgroup.procs", err, "0") < 0)
        return -1;
    if (unshare(CLONE_NEWCGROUP) < 0)
        return error_system(err, "make a cgroup namespace");

    uint64_t available = read_number(AT_FDCWD, "/proc/meminfo", "MemAvailable:") * KIB;

    tasks_max = read_number(AT_FDCWD, "/proc/sys/kernel/threads-max", NULL);
    if (file_write_text(root, "cgroup.procs", err, "0") < 0 ||
        file_write_text(workload, "cgroup.subtree_control", err, CONTROLLERS) < 0 ||
        file_write_text(workload, "memory.max", err, "%" PRIu64, available - MIN(available / 2, MEMORY_RESERVE)) < 0)
        return -1;
    return file_write_text(workload, "pids.max", err, "%" PRIu64, tasks_max * WORKLOAD_TASK_QUARTERS / 4);
}

static int wait_for_event(const char *path, const char *key, uint64_t wanted, Wait wait, Error *err)
{
    AUTO_FD int fd = file_open(workload, path, O_RDONLY, 0, err);

    if (fd < 0)
        return -1;
    for (;;) {
        char text[128] = {0};
        uint64_t value;

        if (pread(fd, text, sizeof text - 1, 0) < 0)
            return error_system(err, "read %s", path);
        if (text_find_number(text, key, &value) && value == wanted)
            return 0;
        if (wait_fd(fd, POLLPRI, wait, err) < 0)
            return -1;
    }
}

int workload_freeze(Wait wait, Error *err)
{
    if (file_write_text(workload, "cgroup.freeze", err, "1") < 0)
        return -1;
    if (wait_for_event("cgroup.events", "frozen", 1, wait, err) == 0)
        return 0;
    workload_thaw(err);
    return error_errnum(err, EBUSY, "a process is stuck in the kernel and cannot be frozen");
}

int workload_thaw(Error *err)
{
    return file_write_text(workload, "cgroup.freeze", err, "0");
}

void workload_report(Frame *stats)
{
    static const struct {
        Field field;
        const char *file, *key;
    } sources[] = {
        {FIELD_MEMORY_MAX, "memory.max", NULL},     {FIELD_MEMORY_USED, "memory.current", NULL},
        {FIELD_PIDS_MAX, "pids.max", NULL},         {FIELD_PIDS_USED, "pids.current", NULL},
        {FIELD_CPU_USED, "cpu.stat", "usage_usec"},
    };

    FOR_EACH (source, sources)
        frame_put_number(stats, source->field, read_number(workload, source->file, source->key));
}

static GroupPath group_path(uint64_t group, const char *file)
{
    GroupPath path;

    TEXT_FORMAT(path.text, "command-%" PRIu64 "/%s", group, file);
    return path;
}

int group_create(uint64_t group, Error *err)
{
    uint64_t tasks = tasks_max * COMMAND_TASK_QUARTERS / 4;

    if (directory_make(workload, group_path(group, "").text, 0755, err) < 0 ||
        file_write_text(workload, group_path(group, "pids.max").text, err, "%" PRIu64, tasks) < 0)
        return -1;
    return directory_open(workload, group_path(group, "").text, err);
}

int group_kill(uint64_t group, Error *err)
{
    if (file_write_text(workload, group_path(group, "cgroup.kill").text, err, "1") == 0)
        return 0;
    return err->errnum == ENOENT || err->errnum == ENODEV ? 0 : -1;
}

int group_wait_empty(uint64_t group, Wait wait, Error *err)
{
    return wait_for_event(group_path(group, "cgroup.events").text, "populated", 0, wait, err);
}

bool group_saw_oom_kill(uint64_t group)
{
    return read_number(workload, group_path(group, "memory.events").text, "oom_kill") > 0;
}

bool group_remove(uint64_t group)
{
    return unlinkat(workload, group_path(group, "").text, AT_REMOVEDIR) == 0 || errno == ENOENT;
}
