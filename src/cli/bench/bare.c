#include "cli/bench/bare.h"

#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arch.h"
#include "base/file.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/sparse.h"
#include "base/text.h"
#include "cli/bench/calls.h"
#include "cli/client/interrupt.h"
#include "keeper/network.h"
#include "keeper/privilege.h"

#define RIG_SNAPSHOTS DIR_RIG "/" DIR_SNAPSHOTS

static int find_snapshot(pid_t vmm, Id *snapshot, Error *err)
{
    AUTO(free) char *path = text_printf("/proc/%d/root" JAIL_FILE(FILE_MEMORY), vmm);
    AUTO_STRINGS Strings names = {0};
    struct stat mapped, other;

    if (stat(path, &mapped) < 0)
        return error_system(err, "look at %s", path);
    if (directory_list(AT_FDCWD, RIG_SNAPSHOTS, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        *snapshot = id_of(names.items[i]);
        if (stat(layout_path(RIG_SNAPSHOTS, snapshot->text, FILE_MEMORY).text, &other) == 0 &&
            other.st_ino == mapped.st_ino)
            return 0;
    }
    return error_set(err, ERROR_INTERNAL, "the sandbox's snapshot has gone");
}

int blueprint_read(Blueprint *blueprint, Rig *rig, const Id *sandbox, Error *err)
{
    AUTO(json_decref) json_t *info = client_call(&rig->client, "GET", NULL, err, "/v1/info");
    AUTO(json_decref)
    json_t *described = info ? client_call(&rig->client, "GET", NULL, err, "/v1/sandboxes/%s", sandbox->text) : NULL;
    const json_t *size = json_object_get(described, "resources");
    pid_t vmm = 0;

    if (!described || rig_find_vmm(rig, &vmm, err) < 0)
        return -1;
    *blueprint = (Blueprint){
        .runtime = id_of(json_get_text(json_object_get(info, "vmm"), "runtime")),
        .image = rig->image,
        .size = {(uint32_t)json_get_number(size, "vcpu"), (uint32_t)json_get_number(size, "memory_mib"),
                 (uint32_t)json_get_number(size, "disk_mib")},
    };
    return find_snapshot(vmm, &blueprint->snapshot, err);
}

/* No keeper has our process id, so no other VMM has this user. */
static uid_t own_user(void)
{
    return UID_VMM_BASE + (uid_t)getpid();
}

static Path path_in(const Bare *bare, const char *path)
{
    return layout_path(bare->root.text, path + 1, NULL);
}

static int make_directories(const Bare *bare, const Blueprint *blueprint, Error *err)
{
    static const char *const directories[] = {JAIL_FILES, JAIL_RUN, JAIL_PROGRAMS, "/dev"};
    Path programs = layout_path(DIR_RIG "/" DIR_RUNTIMES, blueprint->runtime.text, DIR_VMM);

    FOR_EACH (directory, directories) {
        if (directory_make_all(AT_FDCWD, path_in(bare, *directory).text, 0755, err) < 0)
            return -1;
        if (chown(path_in(bare, *directory).text, own_user(), own_user()) < 0)
            return error_system(err, "give %s to the VMM", *directory);
    }
    /* The data directory may allow no devices. The mounts are in the benchmark's own namespace. */
    if (mount(programs.text, path_in(bare, JAIL_PROGRAMS).text, NULL, MS_BIND, NULL) < 0 ||
        mount("tmpfs", path_in(bare, "/dev").text, "tmpfs", 0, "mode=755") < 0 ||
        symlink(DIR_VMM, layout_path(bare->root.text, ARCH.loader_directory, NULL).text) < 0)
        return error_system(err, "lay out the VMM's root");
    return 0;
}

static int copy_device(const Bare *bare, const char *device, Error *err)
{
    Path path = path_in(bare, device);
    struct stat status;

    if (directory_make_parents(AT_FDCWD, path.text, 0755, err) < 0)
        return -1;
    if (stat(device, &status) < 0 || mknod(path.text, S_IFCHR | 0600, status.st_rdev) < 0 ||
        chown(path.text, own_user(), own_user()) < 0)
        return error_system(err, "give %s to the VMM", device);
    return 0;
}

static int add_files(const Bare *bare, const Blueprint *blueprint, Error *err)
{
    const struct {
        Path from;
        const char *to;
    } links[] = {
        {layout_path(DIR_RIG "/" DIR_RUNTIMES, blueprint->runtime.text, FILE_MODULES), JAIL_FILE(FILE_MODULES)},
        {layout_path(DIR_RIG "/" DIR_IMAGES, blueprint->image.text, NULL), JAIL_FILE(FILE_IMAGE)},
        {layout_path(RIG_SNAPSHOTS, blueprint->snapshot.text, FILE_MEMORY), JAIL_FILE(FILE_MEMORY)},
        {layout_path(RIG_SNAPSHOTS, blueprint->snapshot.text, FILE_STATE), JAIL_FILE(FILE_STATE)},
    };
    AUTO_FD int from = -1, to = -1;

    FOR_EACH (file, links) {
        if (link(file->from.text, path_in(bare, file->to).text) < 0)
            return error_system(err, "link %s", file->from.text);
    }
    if ((from = file_open(AT_FDCWD, layout_path(RIG_SNAPSHOTS, blueprint->snapshot.text, FILE_DISK).text, O_RDONLY, 0,
                          err)) < 0 ||
        (to = file_open(AT_FDCWD, path_in(bare, JAIL_FILE(FILE_DISK)).text, O_RDWR | O_CREAT, 0600, err)) < 0 ||
        sparse_clone(from, to, err) < 0)
        return -1;
    return fchown(to, own_user(), own_user()) < 0 ? error_system(err, "give the disk to the VMM") : 0;
}

static int make_network(Error *err)
{
    AUTO_RETURN int home = namespace_open(err);

    return home < 0 || network_create(own_user(), err) < 0 ? -1 : namespace_open(err);
}

int bare_prepare(Bare *bare, const Blueprint *blueprint, Error *err)
{
    *bare = (Bare){.root = id_generate("bare_"),
                   .plan = {vmm_of_runtime(blueprint->runtime.text), blueprint->size, true},
                   .network = make_network(err),
                   .control = {.fd = -1}};
    if (bare->network < 0 || make_directories(bare, blueprint, err) < 0 || add_files(bare, blueprint, err) < 0 ||
        copy_device(bare, "/dev/net/tun", err) < 0)
        return -1;
    return bare->plan.vmm->uses_kvm ? copy_device(bare, "/dev/kvm", err) : 0;
}

typedef struct {
    const Bare *bare;
    uid_t user;
} Entry;

static int enter(const void *context, Error *err)
{
    const Entry *entry = context;

    if (setns(entry->bare->network, CLONE_NEWNET) < 0 || chroot(entry->bare->root.text) < 0 || chdir("/") < 0)
        return error_system(err, "enter the VMM's root");
    return privilege_drop(entry->user, entry->user, err);
}

static int start_vmm(Bare *bare, Error *err)
{
    AUTO_STRINGS Strings argv = {0};
    VmmControl *control = &bare->control;

    bare->plan.vmm->command(&bare->plan, &argv);
    if (child_start(&bare->vmm,
                    &(ChildSpec){argv.items, (char *const[]){"LD_LIBRARY_PATH=" JAIL_PROGRAMS, NULL},
                                 path_in(bare, "/console").text, enter, &(Entry){bare, own_user()}, SIGKILL},
                    err) < 0)
        return -1;
    control->wait = interruptible(PATIENCE);
    while ((control->fd = unix_connect(path_in(bare, JAIL_RUN "/" JAIL_SOCKET_NAME).text, SOCK_STREAM, err)) < 0) {
        if (child_pause(&bare->vmm, control->wait, err) < 0)
            return -1;
    }
    return bare->plan.vmm->start(control, &bare->plan, err);
}

int bare_restore(Bare *bare, Error *err)
{
    return start_vmm(bare, err) < 0 ? error_wrap(err, "the bare VMM") : direct_greet(bare->network, true, err);
}

int bare_restore_and_run(Bare *bare, Error *err)
{
    return bare_restore(bare, err) < 0 ? -1 : direct_run(bare->network, ARGV(FIRST_COMMAND), err);
}

void bare_close(Bare *bare)
{
    Error left_for_the_end;

    if (!id_is_set(&bare->root))
        return;
    vmm_control_close(&bare->control);
    child_stop(&bare->vmm);
    fd_close(&bare->network);
    umount2(path_in(bare, JAIL_PROGRAMS).text, MNT_DETACH);
    umount2(path_in(bare, "/dev").text, MNT_DETACH);
    tree_remove(AT_FDCWD, bare->root.text, &left_for_the_end);
    *bare = (Bare){0};
}
