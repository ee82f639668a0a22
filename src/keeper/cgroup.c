#include "keeper/cgroup.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"

enum {
    CPU_PERIOD_US = 100 * 1000,
    MOVE_ATTEMPTS = 5,
};

/* In version 1 each has a hierarchy, in this order. */
enum {
    MEMORY,
    PIDS,
    CPU,
};

static const char *const CONTROLLERS[CGROUP_HIERARCHIES_MAX] = {[MEMORY] = "memory", [PIDS] = "pids", [CPU] = "cpu"};

static const char *const PREFIXES[] = {
    [CGROUP_VMM] = "vmm-", [CGROUP_GATEWAY] = "gateway-", [CGROUP_UNPACKER] = "unpacker-"};

typedef struct {
    char text[64];
} Name;

static Name own_name(CgroupRole role, const char *file)
{
    Name name;

    TEXT_FORMAT(name.text, "%s%d/%s", PREFIXES[role], getpid(), file);
    return name;
}

/* Lines are "id:controller,controller:path", and the unified hierarchy's has no controller. */
static int open_own_cgroup(const char *controller, Error *err)
{
    AUTO(free) char *root = text_printf(CGROUP_ROOT "/%s", controller);
    AUTO(free) char *wanted = text_printf(",%s,", controller);
    AUTO_BUFFER Buffer text = {0};
    char *position;

    if (file_read(AT_FDCWD, "/proc/self/cgroup", MIB, &text, err) < 0)
        return -1;
    for (char *line = strtok_r(buffer_text(&text), "\n", &position); line; line = strtok_r(NULL, "\n", &position)) {
        strsep(&line, ":");

        const char *list = strsep(&line, ":");
        AUTO(free) char *listed = text_printf(",%s,", list ? list : "");

        if (!line || !strstr(listed, wanted))
            continue;

        AUTO(free)
        char *path = text_printf("%s%s%s", root, line, text_equal(basename(line), CGROUP_HOST_LEAF) ? "/.." : "");

        /* A container may have its own cgroup mounted as the root, under the name that the host knows it by. */
        return directory_open(AT_FDCWD, file_exists(AT_FDCWD, path) ? path : root, err);
    }
    return error_set(err, ERROR_PRECONDITION, "the kernel has no %s cgroup controller", controller);
}

static int move_processes_aside(int own, Error *err)
{
    AUTO_BUFFER Buffer pids = {0};
    char *position;

    if (directory_make(own, CGROUP_HOST_LEAF, 0755, err) < 0 || file_read(own, "cgroup.procs", MIB, &pids, err) < 0)
        return -1;
    for (char *pid = strtok_r(buffer_text(&pids), "\n", &position); pid; pid = strtok_r(NULL, "\n", &position)) {
        if (text_equal(pid, "0"))
            return error_set(err, ERROR_PRECONDITION,
                             "processes of another PID namespace share this cgroup: start Berth in one of its own");
        if (file_write_text(own, CGROUP_HOST_LEAF "/cgroup.procs", err, "%s", pid) < 0 && err->errnum != ESRCH)
            return -1;
    }
    return 0;
}

/* Sessions of some distributions are not given the cpu controller, and do without. */
static int enable_controllers(int dir, Error *err)
{
    Error ignored;

    if (file_write_text(dir, "cgroup.subtree_control", err, "+memory +pids") < 0)
        return -1;
    file_write_text(dir, "cgroup.subtree_control", &ignored, "+cpu");
    return 0;
}

/* In version 2 a cgroup has processes or limited children, not both. So they move to a leaf, under the same limits. */
static int delegate(int own, Error *err)
{
    for (int attempt = 0; enable_controllers(own, err) < 0; attempt++) {
        if (err->errnum != EBUSY || attempt == MOVE_ATTEMPTS || move_processes_aside(own, err) < 0)
            return -1;
    }
    return 0;
}

static int open_parent(Cgroups *cgroups, const char *controller, const char *home, const char *name, Error *err)
{
    AUTO(free) char *path = home ? text_printf(CGROUP_ROOT "/%s%s", controller, home) : NULL;
    AUTO_FD int own = path ? directory_open(AT_FDCWD, path, err) : open_own_cgroup(controller, err);
    int parent;

    if (own < 0 || (cgroups->is_unified && delegate(own, err) < 0) || directory_make(own, name, 0755, err) < 0 ||
        (parent = directory_open(own, name, err)) < 0)
        return -1;
    cgroups->parents[cgroups->count++] = parent;
    if (fchown(parent, UID_KEEPER, UID_KEEPER) < 0)
        return error_system(err, "give %s to the keepers", name);
    return cgroups->is_unified ? enable_controllers(parent, err) : 0;
}

static bool is_unified(void)
{
    struct statfs root;

    return statfs(CGROUP_ROOT, &root) == 0 && root.f_type == CGROUP2_SUPER_MAGIC;
}

int cgroup_open_own_memory(Error *err)
{
    return open_own_cgroup(is_unified() ? "" : CONTROLLERS[MEMORY], err);
}

int cgroups_open(Cgroups *cgroups, const char *home, const char *name, Error *err)
{
    *cgroups = (Cgroups){.is_unified = is_unified()};
    for (size_t i = 0; i < (cgroups->is_unified ? 1 : ARRAY_LEN(CONTROLLERS)); i++) {
        if (open_parent(cgroups, cgroups->is_unified ? "" : CONTROLLERS[i], home, name, err) < 0) {
            cgroups_close(cgroups, name);
            return error_wrap(err, "cannot set up cgroups under " CGROUP_ROOT);
        }
    }
    return 0;
}

void cgroups_sweep(const Cgroups *cgroups)
{
    for (size_t i = 0; i < cgroups->count; i++) {
        AUTO_STRINGS Strings names = {0};
        Error ignored;

        directory_list(cgroups->parents[i], ".", &names, &ignored);
        for (size_t j = 0; j < names.count; j++) {
            const char *number = strchr(names.items[j], '-');
            uint64_t keeper;

            if (number && text_to_number(number + 1, INT32_MAX, &keeper) && kill((pid_t)keeper, 0) < 0)
                unlinkat(cgroups->parents[i], names.items[j], AT_REMOVEDIR);
        }
    }
}

void cgroups_close(Cgroups *cgroups, const char *name)
{
    AUTO(free) char *path = text_printf("../%s", name);

    cgroups_sweep(cgroups);
    for (; cgroups->count > 0; cgroups->count--) {
        unlinkat(cgroups->parents[cgroups->count - 1], path, AT_REMOVEDIR);
        fd_close(&cgroups->parents[cgroups->count - 1]);
    }
}

static int parent_for(const Cgroups *cgroups, size_t controller)
{
    return cgroups->parents[cgroups->is_unified ? 0 : controller];
}

static int set_limits(const Cgroups *cgroups, CgroupRole role, const CgroupLimits *limits, Error *err)
{
    bool unified = cgroups->is_unified;

    if (file_write_text(parent_for(cgroups, MEMORY),
                        own_name(role, unified ? "memory.max" : "memory.limit_in_bytes").text, err, "%" PRIu64,
                        limits->memory) < 0 ||
        file_write_text(parent_for(cgroups, PIDS), own_name(role, "pids.max").text, err, "%u", limits->tasks) < 0)
        return -1;
    /* Version 1 refuses a quota above an ancestor's, and then that one is the tighter. */
    if (file_write_text(parent_for(cgroups, CPU), own_name(role, unified ? "cpu.max" : "cpu.cfs_quota_us").text, err,
                        "%u", limits->cpu_percent * (CPU_PERIOD_US / 100)) < 0 &&
        err->errnum != ENOENT && err->errnum != EINVAL)
        return -1;
    return 0;
}

int cgroup_create(const Cgroups *cgroups, CgroupRole role, const CgroupLimits *limits, CgroupEntry *entry, Error *err)
{
    *entry = (CgroupEntry){-1, {-1, -1, -1}};
    for (size_t i = 0; i < cgroups->count; i++) {
        int parent = cgroups->parents[i];

        if (directory_make(parent, own_name(role, "").text, 0755, err) < 0)
            return -1;
        if (cgroups->is_unified
                ? (entry->unified = directory_open(parent, own_name(role, "").text, err)) < 0
                : (entry->tasks[i] = file_open(parent, own_name(role, "tasks").text, O_WRONLY, 0, err)) < 0)
            return -1;
    }
    return set_limits(cgroups, role, limits, err);
}

/* Moving one's own single thread takes no lock that is global to the kernel, as moving a process would. */
int cgroup_join(const CgroupEntry *entry, Error *err)
{
    FOR_EACH (tasks, entry->tasks) {
        if (*tasks >= 0 && write(*tasks, "0", 1) < 0)
            return error_system(err, "join a cgroup");
    }
    return 0;
}

void cgroup_entry_close(CgroupEntry *entry)
{
    fd_close(&entry->unified);
    FOR_EACH (tasks, entry->tasks)
        fd_close(tasks);
}

bool cgroup_saw_oom_kill(const Cgroups *cgroups, CgroupRole role)
{
    Name events = own_name(role, cgroups->is_unified ? "memory.events" : "memory.oom_control");
    char text[512];
    uint64_t kills;
    Error ignored;

    return file_read_text(parent_for(cgroups, MEMORY), events.text, text, sizeof text, &ignored) == 0 &&
           text_find_number(text, "oom_kill", &kills) && kills > 0;
}

void cgroup_remove(const Cgroups *cgroups)
{
    for (size_t i = 0; i < cgroups->count; i++) {
        for (CgroupRole role = 0; role < ARRAY_LEN(PREFIXES); role++)
            unlinkat(cgroups->parents[i], own_name(role, "").text, AT_REMOVEDIR);
    }
}
