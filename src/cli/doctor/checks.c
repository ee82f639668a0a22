#include "cli/doctor/checks.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/host.h"
#include "base/layout.h"
#include "base/text.h"
#include "cli/choice.h"
#include "keeper/cgroup.h"
#include "keeper/network.h"

#define OLDEST_KERNEL "5.15"
#define OR_EMULATE "To try Berth out under emulation instead, turn require-kvm off"

enum {
    DISK_MIB_LEAST = 1024,
    DISK_MIB_ADVISED = 10 * 1024,
    MEMORY_MIB_LEAST = 512,
    MEMORY_MIB_ADVISED = 2048,
    OPEN_FILES_LEAST = 1024,
    OPEN_FILES_ADVISED = 32 * 1024,
};

static Grade grade_of(uint64_t amount, uint64_t least, uint64_t advised)
{
    return amount < least ? GRADE_FAILED : amount < advised ? GRADE_WARNING : GRADE_OK;
}

static Finding check_kernel(void)
{
    struct utsname system;

    uname(&system);
    if (strverscmp(system.release, OLDEST_KERNEL) < 0)
        return finding(GRADE_FAILED, "boot Linux " OLDEST_KERNEL " or later", "Linux %s is too old", system.release);
    return finding(GRADE_OK, NULL, "Linux %s", system.release);
}

/* A few hosts have a KVM that needs no help from the processor, so only a guest can tell that one does not work. */
static Finding check_virtualization(bool requires_kvm)
{
    const char *fix = processor_can_virtualize()
                          ? "sudo modprobe kvm_intel, or kvm_amd; give a container the device /dev/kvm"
                          : "enable VT-x or AMD-V in the firmware, or nested virtualization if this is a VM";
    Error err;
    AUTO_FD int kvm = file_open(AT_FDCWD, "/dev/kvm", O_RDWR, 0, &err);

    if (kvm < 0 && requires_kvm)
        return finding(GRADE_FAILED, fix, "%s. " OR_EMULATE, err.message);
    if (kvm < 0)
        return finding(GRADE_WARNING, fix, "%s", err.message);
    if (!processor_can_virtualize())
        return finding(GRADE_WARNING, fix, "/dev/kvm opens, but the processor offers no virtualization");
    return finding(GRADE_OK, NULL, "/dev/kvm opens, and the processor offers virtualization");
}

static int make_cgroups(Error *err)
{
    AUTO(free) char *name = text_printf("berth-doctor-%d", getpid());
    Cgroups cgroups;

    if (cgroups_open(&cgroups, NULL, name, err) < 0)
        return -1;
    cgroups_close(&cgroups, name);
    return 0;
}

static int make_namespaces(Error *err)
{
    return unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS) < 0
               ? error_system(err, "make namespaces")
               : 0;
}

static int make_taps(Error *err)
{
    return network_create(UID_VMM_BASE, err);
}

static int load_rules(Error *err)
{
    return unshare(CLONE_NEWNET) < 0 ? error_system(err, "make a network namespace") : network_load_rules(err);
}

typedef struct {
    const char *subject;
    int (*run)(Error *err);
    const char *success, *fix;
} Attempt;

static const Attempt ATTEMPTS[] = {
    {"cgroups", make_cgroups, "memory and tasks can be limited",
     "mount " CGROUP_ROOT " writable, with the memory and pids controllers; under systemd, run this as "
     "\"sudo systemd-run --scope -p Delegate=yes berth doctor\""},
    {"namespaces", make_namespaces, "a VMM can be jailed",
     "raise the sysctls user.max_*_namespaces; run a container as privileged"},
    {"taps", make_taps, "a VM can have its two links", "sudo modprobe tun; give a container the device /dev/net/tun"},
    {"nftables", load_rules, "the gateway's rules load",
     "sudo apt install nftables; sudo modprobe -a nft_tproxy nft_reject_ipv4"},
};

static Finding check_by_attempt(const Attempt *attempt)
{
    Error *err = mmap(NULL, sizeof *err, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int status = -1;

    if (err == MAP_FAILED)
        abort();
    error_set(err, ERROR_INTERNAL, "the check could not run");

    pid_t child = fork();

    if (child == 0)
        _exit(attempt->run(err) < 0);
    if (child > 0)
        waitpid(child, &status, 0);

    Finding found = status == 0 ? finding(GRADE_OK, NULL, "%s", attempt->success)
                                : finding(GRADE_FAILED, attempt->fix, "%s", err->message);

    munmap(err, sizeof *err);
    return found;
}

/* Before a setup, the nearest directory above it that is there. */
static int find_file_system(const char *data_dir, struct statfs *disk, Error *err)
{
    AUTO(free) char *path = text_printf("%s%s", *data_dir == '/' ? "/" : "./", data_dir);

    while (statfs(path, disk) < 0) {
        if (errno != ENOENT || !strchr(path, '/'))
            return error_system(err, "%s", data_dir);
        *strrchr(path, '/') = '\0';
    }
    return 0;
}

static Finding check_disk(const char *data_dir)
{
    static const char move[] = "put --data-dir on XFS, btrfs or ext4, mounted without noexec and ro";
    struct statfs disk;
    Error err;

    if (find_file_system(data_dir, &disk, &err) < 0)
        return finding(GRADE_FAILED, move, "%s", err.message);
    if (disk.f_flags & (ST_RDONLY | ST_NOEXEC))
        return finding(GRADE_FAILED, move, "%s is mounted %s", data_dir,
                       disk.f_flags & ST_RDONLY ? "read-only" : "noexec");

    uint64_t free_mib = disk.f_bavail * (uint64_t)disk.f_frsize / MIB;
    Grade room = grade_of(free_mib, DISK_MIB_LEAST, DISK_MIB_ADVISED);
    bool shares = disk.f_type == XFS_SUPER_MAGIC || disk.f_type == BTRFS_SUPER_MAGIC;

    if (room != GRADE_OK)
        return finding(room, "free 10 GiB there (berth snapshot rm, berth template prune), or move --data-dir",
                       "%s has only %" PRIu64 " MiB free", data_dir, free_mib);
    if (!shares && disk.f_type != EXT4_SUPER_MAGIC)
        return finding(GRADE_WARNING, move, "%s is on a file system that Berth is not tested on", data_dir);
    return finding(GRADE_OK, NULL, "%" PRIu64 " GiB free%s", free_mib / KIB,
                   shares ? "" : " on ext4, where a fork copies its disk; XFS and btrfs share it");
}

static Finding check_memory(void)
{
    uint64_t available = host_memory_available();
    Grade grade = grade_of(available, MEMORY_MIB_LEAST, MEMORY_MIB_ADVISED);

    return finding(grade, grade == GRADE_OK ? NULL : "free or add memory, or suspend sandboxes",
                   "%" PRIu64 " MiB available", available);
}

static Finding check_open_files(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);

    Grade grade = grade_of(limit.rlim_max, OPEN_FILES_LEAST, OPEN_FILES_ADVISED);

    return finding(
        grade,
        grade == GRADE_OK ? NULL
                          : "raise \"nofile\" in /etc/security/limits.conf, or use berth.service, which sets its own",
        "a process may have %ju%s", (uintmax_t)limit.rlim_max, grade == GRADE_OK ? "" : ", which limits connections");
}

void checks_run(Report *report, const char *data_dir, bool requires_kvm)
{
    report_add(report, "kernel", check_kernel());
    report_add(report, "virtualization", check_virtualization(requires_kvm));
    FOR_EACH (attempt, ATTEMPTS)
        report_add(report, attempt->subject, check_by_attempt(attempt));
    report_add(report, "disk", check_disk(data_dir));
    report_add(report, "memory", check_memory());
    report_add(report, "open files", check_open_files());
}
