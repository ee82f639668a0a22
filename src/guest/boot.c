#include "guest/boot.h"

#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/run.h"
#include "wire/hardware.h"

#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)

enum {
    EXT4_BLOCK_SIZE = 4096,
    EXT4_LABEL_OFFSET = 1024 + 120,
    EXT4_LABEL_SIZE = 16,
    OPEN_FILES_MAX = 1024 * 1024,
    KERNEL_FS = MS_NOSUID | MS_NODEV | MS_NOEXEC,
};

typedef struct {
    const char *source, *target, *type;
    unsigned long flags;
    const char *options;
} Mount;

typedef struct {
    char path[16];
    uint64_t size;
} Device;

static const Mount KERNEL_MOUNTS[] = {
    {"devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "mode=755"},
    {"proc", "/proc", "proc", KERNEL_FS, NULL},
    {"sysfs", "/sys", "sysfs", KERNEL_FS, NULL},
};

/* The agent is in the workload's cgroup namespace, so that cgroup is the root of what is mounted here. */
static const Mount SYSTEM_MOUNTS[] = {
    {"devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777"},
    {"mqueue", "/dev/mqueue", "mqueue", KERNEL_FS, NULL},
    {"tmpfs", "/run", "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=10%"},
    {"cgroup2", "/sys/fs/cgroup", "cgroup2", KERNEL_FS, NULL},
};

static const struct {
    const char *path, *target;
} DEVICE_LINKS[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

/* Container engines get plain ext4, since their overlays cannot sit on ours. */
static const struct {
    const char *name, *target;
} ENGINE_DIRECTORIES[] = {
    {"docker", "/var/lib/docker"},
    {"containers", "/var/lib/containers"},
};

static const struct {
    const char *path, *value;
} SETTINGS[] = {
    {"/proc/sys/fs/inotify/max_user_instances", "1024"},
    {"/proc/sys/fs/inotify/max_user_watches", "262144"},
    {"/proc/sys/net/ipv4/ping_group_range", "0 2147483647"},
    {"/proc/sys/vm/oom_dump_tasks", "0"},
};

static Disks disks;

const Disks *boot_disks(void)
{
    return &disks;
}

static int mount_one(const Mount *what, Error *err)
{
    if (directory_make_all(AT_FDCWD, what->target, 0755, err) < 0)
        return -1;
    if (mount(what->source, what->target, what->type, what->flags, what->options) < 0)
        return error_system(err, "mount %s on %s", what->source, what->target);
    return 0;
}

static int mount_all(const Mount *mounts, size_t count, Error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (mount_one(&mounts[i], err) < 0)
            return -1;
    }
    return 0;
}

static int load_modules(Error *err)
{
    AUTO_FD int dir = directory_open(AT_FDCWD, "/" INITRAMFS_MODULES, err);
    AUTO_STRINGS Strings names = {0};

    if (dir < 0 || directory_list(dir, ".", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FD int fd = file_open(dir, names.items[i], O_RDONLY, 0, err);

        if (fd < 0)
            return -1;
        if (syscall(SYS_finit_module, fd, "", 0) < 0)
            return error_system(err, "load %s", names.items[i]);
        unlinkat(dir, names.items[i], 0);
    }
    return 0;
}

int boot_kernel(Error *err)
{
    if (mount_all(KERNEL_MOUNTS, ARRAY_LEN(KERNEL_MOUNTS), err) < 0 || load_modules(err) < 0)
        return -1;
    FOR_EACH (setting, SETTINGS) {
        if (file_write_text(AT_FDCWD, setting->path, err, "%s", setting->value) < 0)
            return -1;
    }
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES_MAX, OPEN_FILES_MAX}) < 0)
        return error_system(err, "raise the limit on open files");
    /* Cgroups limit tasks by command. Under the kernel's limit by user, one command could starve all the others. */
    if (setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0)
        return error_system(err, "lift the limit on processes");
    return 0;
}

static int find_device(const char *label, Device *device, Error *err)
{
    for (int letter = 'a'; letter <= 'z'; letter++) {
        char found[EXT4_LABEL_SIZE + 1] = {0};

        TEXT_FORMAT(device->path, "/dev/vd%c", letter);

        AUTO_FD int fd = file_open(AT_FDCWD, device->path, O_RDONLY, 0, err);

        if (fd >= 0 && file_read_at(fd, found, EXT4_LABEL_SIZE, EXT4_LABEL_OFFSET, err) == 0 &&
            text_equal(found, label)) {
            device->size = (uint64_t)lseek(fd, 0, SEEK_END);
            return 0;
        }
    }
    return error_set(err, ERROR_INTERNAL, "no disk is labelled %s", label);
}

/*
 * The host hands over a small blank file system at the start of a large disk, and never looks inside it again.
 *
 * The reserved blocks belong to a user that does not exist. Even root cannot reach them through the overlay, which
 * drops the capability to; the agent, which writes to the disk directly, can. So output is still logged on a full disk.
 */
static int mount_private(Error *err)
{
    static const char options[] = "noinit_itable,resuid=65533,resgid=65533";
    Device device;

    if (find_device(LABEL_PRIVATE, &device, err) < 0 ||
        mount_one(&(Mount){device.path, "/private", "ext4", MS_NOATIME, options}, err) < 0 ||
        (disks.private = directory_open(AT_FDCWD, "/private", err)) < 0)
        return -1;
    if (ioctl(disks.private, EXT4_IOC_RESIZE_FS, &(uint64_t){device.size / EXT4_BLOCK_SIZE}) < 0)
        return error_system(err, "grow the private disk");
    if (directory_make(disks.private, "upper", 0755, err) < 0 || directory_make(disks.private, "work", 0700, err) < 0)
        return -1;
    return (disks.upper = directory_open(disks.private, "upper", err)) < 0 ? -1 : 0;
}

static int enter_overlay(Error *err)
{
    static const Mount overlay = {
        "overlay", "/overlay", "overlay", MS_NOATIME,
        "lowerdir=/image,upperdir=/private/upper,workdir=/private/work,redirect_dir=on,index=on"};
    Device image;

    if (find_device(LABEL_IMAGE, &image, err) < 0 ||
        mount_one(&(Mount){image.path, "/image", "ext4", MS_RDONLY, NULL}, err) < 0 ||
        (disks.image = directory_open(AT_FDCWD, "/image", err)) < 0 || mount_private(err) < 0 ||
        mount_one(&overlay, err) < 0)
        return -1;
    if (chdir(overlay.target) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return error_system(err, "switch to the new root");
    return 0;
}

/* The kernel's other modules, and the engines' directories. */
static int mount_extras(Error *err)
{
    char modules_path[128];
    struct utsname system;
    Device modules;

    uname(&system);
    TEXT_FORMAT(modules_path, "/lib/modules/%s", system.release);
    if (find_device(LABEL_MODULES, &modules, err) < 0 ||
        mount_one(&(Mount){modules.path, modules_path, "ext4", MS_RDONLY, NULL}, err) < 0)
        return -1;
    FOR_EACH (engine, ENGINE_DIRECTORIES) {
        AUTO(free) char *source = text_printf("/proc/self/fd/%d/%s", disks.private, engine->name);

        if (directory_make(disks.private, engine->name, 0711, err) < 0 ||
            mount_one(&(Mount){source, engine->target, NULL, MS_BIND, NULL}, err) < 0)
            return -1;
    }
    return 0;
}

int boot_root(Error *err)
{
    if (enter_overlay(err) < 0 || mount_all(KERNEL_MOUNTS, ARRAY_LEN(KERNEL_MOUNTS), err) < 0 ||
        mount_all(SYSTEM_MOUNTS, ARRAY_LEN(SYSTEM_MOUNTS), err) < 0 || mount_extras(err) < 0)
        return -1;
    FOR_EACH (link, DEVICE_LINKS) {
        if (symlink(link->target, link->path) < 0)
            return error_system(err, "make %s", link->path);
    }
    if (mkdir("/run/lock", 0) < 0 || chmod("/run/lock", 01777) < 0)
        return error_system(err, "make /run/lock");
    run_seed();
    return 0;
}
