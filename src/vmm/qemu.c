/*
 * QEMU 10's microvm, on KVM or emulated.
 *
 * QEMU's migration would write all of memory, so it is used for the devices alone: xen-save-devices-state, which needs
 * no Xen, writes a migration stream without memory or the opening configuration section. Memory is a private mapping
 * of a file, empty for a boot, and pages.c finds what changed in it.
 */
#include <inttypes.h>

#include "base/arch.h"
#include "base/text.h"
#include "vmm/pages.h"
#include "vmm/qmp.h"
#include "wire/hardware.h"

static void add_drive(Strings *argv, const char *name, bool read_only)
{
    strings_add(argv, "-drive");
    strings_printf(argv, "if=none,id=%s,format=raw,file=" JAIL_FILE("%s") ",file.locking=off,%s", name, name,
                   read_only ? "readonly=on" : "discard=unmap,werror=report");
    strings_add(argv, "-device");
    strings_printf(argv, "virtio-blk-device,drive=%s", name);
}

static void add_link(Strings *argv, const GuestLink *link)
{
    strings_add(argv, "-netdev");
    strings_printf(argv, "tap,id=%s,ifname=%s,script=no,downscript=no", link->name, link->name);
    strings_add(argv, "-device");
    strings_printf(argv, "virtio-net-device,netdev=%s,mac=%s,guest_announce=off", link->name, link->guest.mac);
}

static void add_boot(Strings *argv, const Vmm *vmm)
{
    AUTO_BUFFER Buffer arguments = {0};

    buffer_printf(&arguments, "%s " KERNEL_ARGUMENTS " reboot=t", ARCH.kernel_arguments);
    /* An emulated guest cannot time its own clock, and has no speculation to guard against. */
    if (!vmm->uses_kvm)
        buffer_printf(&arguments, " tsc_early_khz=%" PRIu64 " tsc=reliable no_timer_check mitigations=off",
                      arch_measure_timer_khz());
    STRINGS_ADD(argv, "-kernel", JAIL_FILE(FILE_KERNEL), "-initrd", JAIL_FILE(FILE_INITRAMFS), "-append",
                buffer_text(&arguments));
}

static void qemu_command(const VmmPlan *plan, Strings *argv)
{
    bool kvm = plan->vmm->uses_kvm;

    strings_printf(argv, JAIL_PROGRAMS "/%s", ARCH.qemu_program);
    STRINGS_ADD(argv, "-S", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio");
    STRINGS_ADD(argv, "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    STRINGS_ADD(argv, "-L", JAIL_PROGRAMS, "-qmp", "unix:" JAIL_RUN "/" JAIL_SOCKET_NAME ",server=on,wait=off");
    STRINGS_ADD(argv, "-accel", kvm ? "kvm" : "tcg,tb-size=128", "-cpu", kvm ? "host,-vmx,-svm" : ARCH.emulated_cpu);
    STRINGS_ADD(argv, "-global", "virtio-mmio.force-legacy=off", "-global", "migration.send-configuration=off", "-smp");
    strings_printf(argv, "%u", plan->size.vcpus);
    strings_add(argv, "-machine");
    strings_printf(argv, "%s,memory-backend=ram,mem-merge=off,suppress-vmdesc=on", ARCH.qemu_machine);
    strings_add(argv, "-object");
    strings_printf(
        argv, "memory-backend-file,id=ram,size=%uM,mem-path=" JAIL_FILE(FILE_MEMORY) ",share=off,readonly=on,rom=off",
        plan->size.memory_mib);
    add_drive(argv, FILE_IMAGE, true);
    add_drive(argv, FILE_MODULES, true);
    add_drive(argv, FILE_DISK, false);
    add_link(argv, &WORKLOAD_LINK);
    add_link(argv, &AGENT_LINK);
    if (plan->restores)
        STRINGS_ADD(argv, "-incoming", "file:" JAIL_FILE(FILE_STATE));
    else
        add_boot(argv, plan->vmm);
}

static int qemu_pause(VmmControl *control, Error *err)
{
    return qmp_execute(control, "stop", NULL, err);
}

static int qemu_resume(VmmControl *control, Error *err)
{
    return qmp_execute(control, "cont", NULL, err);
}

/* If the state is still loading, QEMU goes on as soon as it has it, or exits with the reason. */
static int qemu_start(VmmControl *control, const VmmPlan *plan, Error *err)
{
    (void)plan;
    return qemu_resume(control, err);
}

/* The limits for each direction alone must be given too. */
static int qemu_limit_disk(VmmControl *control, DiskRate rate, Error *err)
{
    return qmp_execute(control, "block_set_io_throttle",
                       json_pack("{ss sI sI si si si si}", "device", FILE_DISK, "bps", (json_int_t)rate.bytes, "iops",
                                 (json_int_t)rate.requests, "bps_rd", 0, "bps_wr", 0, "iops_rd", 0, "iops_wr", 0),
                       err);
}

static int qemu_capture(VmmControl *control, const VmmPlan *plan, const VmmMemory *memory, int new_memory, Error *err)
{
    if (qmp_execute(control, "xen-save-devices-state",
                    json_pack("{ss sb}", "filename", JAIL_FILE(FILE_NEW_STATE), "live", false), err) < 0)
        return -1;
    return pages_copy_changed(memory, plan->size.memory_mib * MIB, new_memory, err);
}

static int qemu_save_whole(VmmControl *control, Error *err)
{
    if (qmp_execute(control, "migrate-set-capabilities",
                    json_pack("{s[{ss sb}]}", "capabilities", "capability", "events", "state", true), err) < 0 ||
        qmp_execute(control, "migrate-set-parameters", json_pack("{sI}", "max-bandwidth", (json_int_t)1 << 50), err) <
            0 ||
        qmp_execute(control, "migrate", json_pack("{ss}", "uri", "file:" JAIL_FILE(FILE_NEW_MEMORY)), err) < 0)
        return -1;
    return qmp_await_migration(control, err);
}

#define QEMU_DRIVER                                                                                            \
    .name = "qemu", .exposes_memory = true, .command = qemu_command, .start = qemu_start, .pause = qemu_pause, \
    .resume = qemu_resume, .limit_disk = qemu_limit_disk, .capture = qemu_capture, .save_whole = qemu_save_whole

const Vmm VMM_QEMU_KVM = {QEMU_DRIVER, .full_name = "qemu-kvm", .uses_kvm = true, .overhead_mib = 192};
const Vmm VMM_QEMU_TCG = {QEMU_DRIVER, .full_name = "qemu-tcg", .overhead_mib = 384};
