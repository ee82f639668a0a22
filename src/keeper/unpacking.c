#include "keeper/unpacking.h"

#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/json.h"
#include "base/layout.h"
#include "base/process.h"
#include "base/text.h"
#include "base/wait.h"
#include "image/unpacker.h"
#include "keeper/privilege.h"

#define UID_VARIABLE "UNPACKER_UID"

enum {
    MEMORY_MIB = 2048,
    PROCESSOR_SECONDS = 60 * 60,
    OPEN_FILES_MAX = 32,
    OOM_SCORE = 800, /* when the host is short, an import goes before a VM does */
    NAMESPACES = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS,
};

static int set_limits(uint64_t file_size, Error *err)
{
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_MAX, OPEN_FILES_MAX}) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_size, file_size}) < 0 ||
        setrlimit(RLIMIT_CPU, &(struct rlimit){PROCESSOR_SECONDS, PROCESSOR_SECONDS}) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return error_system(err, "set the unpacker's limits");
    return file_write_text(AT_FDCWD, "/proc/self/oom_score_adj", err, "%d", OOM_SCORE);
}

/* The socket becomes its standard input, and it has no other descriptor but /dev/null. */
static int become_unpacker(const CgroupEntry *cgroup, int server, uid_t uid, uint64_t file_size, Error *err)
{
    AUTO_FD int null = file_open(AT_FDCWD, "/dev/null", O_WRONLY, 0, err);
    char variable[64];

    if (null < 0 || cgroup_join(cgroup, err) < 0 || set_limits(file_size, err) < 0)
        return -1;
    if (dup2(server, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 || dup2(null, STDERR_FILENO) < 0 ||
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return error_system(err, "set up the unpacker's process");
    TEXT_FORMAT(variable, UID_VARIABLE "=%u", uid);
    process_reset_signals();
    execve("/proc/self/exe", (char *const[]){UNPACKER_NAME, NULL}, (char *const[]){variable, NULL});
    return error_system(err, "run the unpacker");
}

static int allow_system_calls(Error *err)
{
    static const int allowed[] = {
        SCMP_SYS(read),    SCMP_SYS(write),         SCMP_SYS(pread64),    SCMP_SYS(pwrite64),  SCMP_SYS(lseek),
        SCMP_SYS(fstat),   SCMP_SYS(newfstatat),    SCMP_SYS(fsync),      SCMP_SYS(ftruncate), SCMP_SYS(dup),
        SCMP_SYS(close),   SCMP_SYS(sendmsg),       SCMP_SYS(recvmsg),    SCMP_SYS(poll),      SCMP_SYS(ppoll),
        SCMP_SYS(brk),     SCMP_SYS(mmap),          SCMP_SYS(mremap),     SCMP_SYS(mprotect),  SCMP_SYS(munmap),
        SCMP_SYS(madvise), SCMP_SYS(clock_gettime), SCMP_SYS(exit_group), SCMP_SYS(futex),     SCMP_SYS(getrandom),
    };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int result =
        filter ? seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1, SCMP_A1(SCMP_CMP_LE, F_GETFL)) : -ENOMEM;

    for (size_t i = 0; result == 0 && i < ARRAY_LEN(allowed); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
    if (result == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    return result < 0 ? error_errnum(err, -result, "load a seccomp filter") : 0;
}

static int enter_jail(Error *err)
{
    const char *given = getenv(UID_VARIABLE);
    uint64_t uid;

    if (getpid() != 1 || !given || !text_to_number(given, UINT32_MAX, &uid))
        return error_set(err, ERROR_INVALID, "only the monitor starts an unpacker");
    prctl(PR_SET_NAME, UNPACKER_NAME);
    /* These libraries read files when they are first used. */
    digest_of((Bytes){0});
    json_object_seed(0);
    /* Any directory will do for the new root, and /proc always exists. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("none", "/proc", "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, "size=4k,mode=555") < 0 ||
        chdir("/proc") < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_system(err, "enter the unpacker's root");
    if (privilege_drop((uid_t)uid, (uid_t)uid, err) < 0)
        return -1;
    return prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ? error_system(err, "follow the warden") : allow_system_calls(err);
}

void unpacking_main(void)
{
    Error err;

    if (enter_jail(&err) == 0)
        unpacker_serve(STDIN_FILENO);
    else
        unpacker_report(STDIN_FILENO, &err);
    _exit(EXIT_SUCCESS);
}

static int guard(const Cgroups *cgroups, int server, uint64_t file_size, Error *err)
{
    CgroupLimits limits = {.memory = MEMORY_MIB * MIB, .tasks = 1, .cpu_percent = 100};
    uid_t uid = UID_VMM_BASE + (uid_t)getpid();
    AUTO_CGROUP_ENTRY CgroupEntry cgroup;
    int process = -1, status = 0;
    char ending[64];

    if (cgroup_create(cgroups, CGROUP_UNPACKER, &limits, &cgroup, err) < 0)
        return -1;

    pid_t child = process_clone(NAMESPACES, cgroup.unified, &process);

    if (child == 0) {
        become_unpacker(&cgroup, server, uid, file_size, err);
        unpacker_report(server, err);
        _exit(EXIT_SUCCESS);
    }
    if (child < 0)
        return error_system(err, "start the unpacker");

    /* One that cannot be killed because it is still root has read nothing yet, and will find the socket closed. */
    int result = privilege_drop(UID_KEEPER, uid, err);

    if (result == 0)
        result = wait_any((struct pollfd[]){{process, POLLIN, 0}, {server, POLLRDHUP, 0}}, 2, WAIT_FOREVER, err);
    pidfd_send_signal(process, SIGKILL, NULL, 0);
    waitpid(child, &status, 0);
    if (result < 0 || status == 0)
        return result;
    if (cgroup_saw_oom_kill(cgroups, CGROUP_UNPACKER))
        return error_set(err, ERROR_TOO_LARGE, "unpacking the image takes more than %d MiB of memory", MEMORY_MIB);
    process_describe_end(status, ending, sizeof ending);
    return error_set(err, ERROR_INTERNAL, "the unpacker %s", ending);
}

void unpacking_run(const Cgroups *cgroups, int server, uint64_t file_size_max)
{
    int keep[1 + CGROUP_HIERARCHIES_MAX] = {server};
    Error err;

    memcpy(keep + 1, cgroups->parents, cgroups->count * sizeof(int));
    descriptors_close_except(keep, 1 + cgroups->count);
    prctl(PR_SET_NAME, "berth-warden");
    umask(022);
    setsid();
    if (guard(cgroups, server, file_size_max, &err) < 0)
        unpacker_report(server, &err);
    cgroup_remove(cgroups);
    _exit(EXIT_SUCCESS);
}
