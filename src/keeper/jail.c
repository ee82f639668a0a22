/*
 * First the whole root is planned as detached mounts, in the keeper, where a failure is easy to report. Then the child
 * only attaches them, pivots, and sheds its privilege.
 */
#include "keeper/jail.h"

#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arch.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "keeper/privilege.h"

enum {
    MOUNTS_MAX = 12,
    OPEN_FILES_MAX = 512,
    HELPER_TASKS = 128,      /* beside the vCPUs: QEMU has a pool of threads for its disks */
    HELPER_CPU_PERCENT = 50, /* for those that serve the devices */
    OOM_SCORE = 500,         /* when the host is short, a VM goes before the server does */
    EXEC_TIMEOUT = 60 * 1000,
    HARMLESS = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC,
};

typedef enum {
    ALWAYS,
    TO_BOOT,
    TO_RESTORE,
} Need;

static const struct {
    const char *name;
    bool of_runtime, writable;
    Need need;
} FILES[] = {
    {FILE_KERNEL, .of_runtime = true, .need = TO_BOOT},
    {FILE_INITRAMFS, .of_runtime = true, .need = TO_BOOT},
    {FILE_MODULES, .of_runtime = true},
    {FILE_IMAGE, .need = ALWAYS},
    {FILE_MEMORY, .need = ALWAYS},
    {FILE_STATE, .need = TO_RESTORE},
    {FILE_DISK, .writable = true},
    {FILE_NEW_MEMORY, .writable = true},
    {FILE_NEW_STATE, .writable = true},
};

typedef struct {
    int root;
    size_t count;
    struct {
        int fd;
        char target[32]; /* relative to the root */
    } mounts[MOUNTS_MAX];
} Root;

#define AUTO_ROOT __attribute__((cleanup(root_close)))

static void root_close(Root *root)
{
    fd_close(&root->root);
    while (root->count > 0)
        fd_close(&root->mounts[--root->count].fd);
}

static int make_tmpfs(const char *mode, unsigned attributes, Error *err)
{
    AUTO_FD int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    int fd;

    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "size", "64k", 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "nr_inodes", "32", 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_STRING, "mode", mode, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0 ||
        (fd = fsmount(context, FSMOUNT_CLOEXEC, attributes)) < 0)
        return error_system(err, "make a tmpfs");
    return fd;
}

/* Takes the mount. */
static int plan_mount(Root *root, int mount, const char *target, bool is_directory, Error *err)
{
    if (mount < 0)
        return -1;
    root->mounts[root->count].fd = mount;
    TEXT_COPY(root->mounts[root->count++].target, ++target);
    if (directory_make_parents(root->root, target, 0755, err) < 0)
        return -1;
    return is_directory ? directory_make(root->root, target, 0755, err)
                        : file_create(root->root, target, (Bytes){0}, 0, err);
}

static int clone_mount(int fd, uint64_t attributes, Error *err)
{
    AUTO_FD int mount = open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    struct mount_attr change = {.attr_set = attributes, .propagation = MS_PRIVATE};

    if (mount < 0 || mount_setattr(mount, "", AT_EMPTY_PATH, &change, sizeof change) < 0)
        return error_system(err, "make a bind mount");
    return fd_take(&mount);
}

/*
 * The server chooses what is in a machine's directory. So no link is followed, and a file is taken only if it is the
 * server's own: then the jail, and the change of group, give away nothing that the server did not have.
 */
static int open_machine_file(const JailRequest *request, const char *name, bool writable, Error *err)
{
    Path path = layout_path(DIR_MACHINES, request->machine.text, name);
    AUTO_FD int fd = file_open_beneath(AT_FDCWD, path.text, O_PATH, err);
    struct stat status;

    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != UID_SERVER ||
        (writable && (status.st_nlink != 1 || (status.st_mode & 07777) != 0660)))
        return error_set(err, ERROR_FORBIDDEN, "%s is not a plain file of the server's", path.text);
    if (writable && fchownat(fd, "", (uid_t)-1, request->uid, AT_EMPTY_PATH) < 0)
        return error_system(err, "give %s to the VMM", path.text);
    return fd_take(&fd);
}

static int open_runtime_file(const JailRequest *request, const char *name, Error *err)
{
    return file_open_beneath(AT_FDCWD, layout_path(DIR_RUNTIMES, request->runtime.text, name).text, O_PATH, err);
}

static int plan_files(const JailRequest *request, Root *root, Error *err)
{
    FOR_EACH (file, FILES) {
        if (file->need == (request->plan.restores ? TO_BOOT : TO_RESTORE))
            continue;

        AUTO(free) char *target = text_printf(JAIL_FILE("%s"), file->name);
        AUTO_FD int fd = file->of_runtime ? open_runtime_file(request, file->name, err)
                                          : open_machine_file(request, file->name, file->writable, err);

        if (fd < 0 || plan_mount(root, clone_mount(fd, HARMLESS | (file->writable ? 0 : MOUNT_ATTR_RDONLY), err),
                                 target, false, err) < 0)
            return -1;
    }
    return 0;
}

static int plan_programs(const JailRequest *request, Root *root, Error *err)
{
    AUTO_FD int fd = open_runtime_file(request, DIR_VMM, err);

    if (fd < 0 || plan_mount(root, clone_mount(fd, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, err),
                             JAIL_PROGRAMS, true, err) < 0)
        return -1;
    return symlinkat(DIR_VMM, root->root, ARCH.loader_directory) < 0 ? error_system(err, "link the loader") : 0;
}

static int copy_device(const Root *root, const char *path, uid_t owner, Error *err)
{
    struct stat status;

    if (directory_make_parents(root->root, path + 1, 0755, err) < 0)
        return -1;
    if (stat(path, &status) < 0 || mknodat(root->root, path + 1, S_IFCHR | 0600, status.st_rdev) < 0 ||
        fchownat(root->root, path + 1, owner, owner, 0) < 0)
        return error_system(err, "give %s to the VMM", path);
    return 0;
}

static int plan_root(const JailRequest *request, Root *root, int *run, Error *err)
{
    /* The keeper connects to a socket in /run, so the VMM must not be able to point that name elsewhere. */
    if ((root->root = make_tmpfs("755", MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, err)) < 0 ||
        (*run = make_tmpfs("777", HARMLESS | MOUNT_ATTR_NOSYMFOLLOW, err)) < 0 ||
        plan_mount(root, fcntl(*run, F_DUPFD_CLOEXEC, 0), JAIL_RUN, true, err) < 0 ||
        plan_programs(request, root, err) < 0 || plan_files(request, root, err) < 0 ||
        copy_device(root, "/dev/net/tun", request->uid, err) < 0)
        return -1;
    return request->plan.vmm->uses_kvm ? copy_device(root, "/dev/kvm", request->uid, err) : 0;
}

static int enter_root(const Root *root, Error *err)
{
    /* A mount can only be attached to one that is attached itself. Any directory will do, and /proc always exists. */
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        move_mount(root->root, "", AT_FDCWD, "/proc", MOVE_MOUNT_F_EMPTY_PATH) < 0 || fchdir(root->root) < 0)
        return error_system(err, "attach the jail's root");
    for (size_t i = 0; i < root->count; i++) {
        if (move_mount(root->mounts[i].fd, "", AT_FDCWD, root->mounts[i].target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
            return error_system(err, "mount /%s", root->mounts[i].target);
    }
    /* This stacks the old root on the new one, from where it is detached with all below it. */
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
        mount_setattr(AT_FDCWD, "/", 0, &(struct mount_attr){.attr_set = MOUNT_ATTR_RDONLY},
                      sizeof(struct mount_attr)) < 0)
        return error_system(err, "enter the jail's root");
    return 0;
}

int jail_enter_empty_root(Error *err)
{
    AUTO_ROOT Root root = {.root = make_tmpfs("555", HARMLESS, err)};

    return root.root < 0 ? -1 : enter_root(&root, err);
}

static int set_limits(const MachineSize *size, Error *err)
{
    rlim_t file_size = MAX(size->disk_mib, size->memory_mib) * MIB;

    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_MAX, OPEN_FILES_MAX}) < 0 ||
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){file_size, file_size}) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) < 0)
        return error_system(err, "set the VMM's limits");
    return file_write_text(AT_FDCWD, "/proc/self/oom_score_adj", err, "%d", OOM_SCORE);
}

static int become_vmm(const JailRequest *request, const Root *root, const CgroupEntry *cgroup, const Strings *argv,
                      int console, int report, Error *err)
{
    if (cgroup_join(cgroup, err) < 0 || set_limits(&request->plan.size, err) < 0)
        return -1;
    if (unshare(CLONE_NEWCGROUP) < 0 || sethostname("vmm", strlen("vmm")) < 0 || setsid() < 0 ||
        dup2(console, STDOUT_FILENO) < 0 || dup2(console, STDERR_FILENO) < 0)
        return error_system(err, "set up the VMM's process");
    if (enter_root(root, err) < 0 || privilege_drop(request->uid, request->uid, err) < 0 ||
        privilege_deny_system_calls(err) < 0)
        return -1;
    descriptors_close_except(&report, 1);
    process_reset_signals();
    /* The control socket must be open to the keeper, and nobody else can reach its directory. */
    umask(0);
    /* A change of user clears this, so it comes last; the pipe shows whether the keeper died before. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || poll(&(struct pollfd){.fd = report}, 1, 0) != 0)
        return error_set(err, ERROR_CLOSED, "the keeper has gone");
    execve(argv->items[0], argv->items, (char *const[]){"LD_LIBRARY_PATH=" JAIL_PROGRAMS, NULL});
    return error_system(err, "run %s", argv->items[0]);
}

static int make_pipe(int *reader, int *writer, Error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_system(err, "make a pipe");
    *reader = ends[0];
    *writer = ends[1];
    return fcntl(*reader, F_SETFL, O_NONBLOCK) < 0 ? error_system(err, "set up a pipe") : 0;
}

int jail_start(const JailRequest *request, Jail *jail, Error *err)
{
    const VmmPlan *plan = &request->plan;
    CgroupLimits limits = {
        /* The host's page tables for the guest's memory count too. */
        .memory = (plan->size.memory_mib + plan->size.memory_mib / 128 + plan->vmm->overhead_mib) * MIB,
        .tasks = plan->size.vcpus + HELPER_TASKS,
        .cpu_percent = plan->size.vcpus * 100 + HELPER_CPU_PERCENT,
    };
    AUTO_CGROUP_ENTRY CgroupEntry cgroup;
    AUTO_ROOT Root root = {.root = -1};
    AUTO_STRINGS Strings argv = {0};
    AUTO_FD int console = -1, report_reader = -1, report_writer = -1;
    char failure[ERROR_MESSAGE_MAX] = {0};

    *jail = (Jail){-1, -1, -1, -1};
    if (cgroup_create(request->cgroups, CGROUP_VMM, &limits, &cgroup, err) < 0 ||
        plan_root(request, &root, &jail->run, err) < 0 || make_pipe(&jail->console, &console, err) < 0 ||
        make_pipe(&report_reader, &report_writer, err) < 0)
        return -1;
    plan->vmm->command(plan, &argv);

    jail->pid = process_clone(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS, cgroup.unified, &jail->process);
    if (jail->pid == 0) {
        become_vmm(request, &root, &cgroup, &argv, console, report_writer, err);
        _exit(write(report_writer, err->message, strlen(err->message)) < 0 ? 2 : 1);
    }
    if (jail->pid < 0)
        return error_system(err, "start the VMM's process");
    fd_close(&report_writer);

    /* The pipe closes at the exec, or else brings the reason why there was none. */
    ssize_t length = io_read(report_reader, failure, sizeof failure - 1, wait_for(EXEC_TIMEOUT), err);

    return length > 0 ? error_set(err, ERROR_INTERNAL, "%s", failure) : (int)length;
}
