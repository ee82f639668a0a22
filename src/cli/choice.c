#include "cli/choice.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/arch.h"
#include "base/file.h"
#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/installation.h"
#include "control/templates.h"
#include "runtime/runtime.h"
#include "runtime/system_template.h"

enum {
    /* A busy or nested host must not be taken for one where KVM is broken, and so be left with emulation. */
    BOOT_TIMEOUT = 120 * 1000,
    /* A few hosts have a KVM that needs no help from the processor, but most of those that seem to will only hang. */
    DOUBTFUL_BOOT_TIMEOUT = 12 * 1000,
    CPUINFO_READ = 16 * 1024, /* enough for the first processor */
};

const Option VMM_OPTION = {"vmm", 0, "NAME", "firecracker, qemu, or auto for the best that works here", "auto"};
const Option FIRECRACKER_OPTION = {"firecracker", 0, "PATH", "use this Firecracker program, not the official release",
                                   NULL};
const Option REQUIRE_KVM_OPTION = {"require-kvm", 0, NULL, "refuse to emulate guests", NULL};

/* The best first. */
static const Vmm *const CANDIDATES[] = {&VMM_FIRECRACKER, &VMM_QEMU_KVM, &VMM_QEMU_TCG};

typedef struct {
    Shape shape;
    int64_t timeout;
} Trial;

static int find_firecracker(Choice *choice, const char *path, Error *err)
{
    struct stat status;

    if (!(choice->firecracker = realpath(path, NULL)) || stat(choice->firecracker, &status) < 0)
        return error_system(err, "--firecracker %s", path);
    return S_ISREG(status.st_mode) ? 0 : error_set(err, ERROR_INVALID, "--firecracker %s is not a program", path);
}

int choice_read_options(Choice *choice, const Invocation *invocation, Error *err)
{
    const char *wanted = option_text(invocation, &VMM_OPTION),
               *firecracker = option_text(invocation, &FIRECRACKER_OPTION);

    if (!text_equal(wanted, "auto") && !text_equal(wanted, VMM_FIRECRACKER.name) &&
        !text_equal(wanted, VMM_QEMU_KVM.name))
        return error_set(err, ERROR_INVALID, "--vmm must be auto, firecracker or qemu, not \"%s\"", wanted);
    choice->wanted = text_equal(wanted, "auto") ? NULL : wanted;
    if (firecracker && find_firecracker(choice, firecracker, err) < 0)
        return -1;
    return option_flag(invocation, &REQUIRE_KVM_OPTION, &choice->requires_kvm, err);
}

void choice_free(Choice *choice)
{
    free(choice->firecracker);
    json_decref(choice->findings);
    buffer_free(&choice->reason);
}

/* Findings map a VMM and its digest to true, or to why it failed. */
static json_t *findings_of(Choice *choice)
{
    struct utsname system;
    Error unreadable;

    if (choice->findings)
        return choice->findings;
    uname(&system);

    AUTO(free) char *host = text_printf("%s %s", system.release, host_processor().text);

    choice->findings = json_parse_file(AT_FDCWD, FILE_FINDINGS, &unreadable);
    if (!text_equal(json_get_text(choice->findings, "host"), host)) {
        json_decref(choice->findings);
        choice->findings = json_pack("{so}", "host", json_text(host));
    }
    return choice->findings;
}

/* All that a create does. The snapshot stays, so the first real one is as quick as the rest. */
static int run_guest(void *context, int monitor_fd, Error *err)
{
    const Trial *trial = context;
    AUTO(json_decref) json_t *recipe = system_template_recipe(&BASE_SYSTEM_TEMPLATE);
    WarmUp warm_up = warm_up_of(json_object_get(recipe, "config"));
    AUTO(node_close)
    Node *node = node_open(
        &(NodeConfig){.monitor_fd = monitor_fd, .cache_size = UINT64_MAX, .boot_timeout = trial->timeout}, err);
    AUTO(snapshot_unref) Snapshot *snapshot = node ? node_boot_snapshot(node, &trial->shape, &warm_up, err) : NULL;
    AUTO(machine_destroy) Machine *machine = snapshot ? machine_restore(node, &trial->shape, snapshot, err) : NULL;

    return machine ? machine_greet(machine, "trial", err) : -1;
}

bool processor_can_virtualize(void)
{
    char text[CPUINFO_READ], *position;
    Error ignored;

    if (file_read_text(AT_FDCWD, "/proc/cpuinfo", text, sizeof text, &ignored) < 0)
        return true;
    for (char *word = strtok_r(text, " \t\n", &position); word; word = strtok_r(NULL, " \t\n", &position)) {
        if (text_index(ARCH.virtualization_features, word) >= 0)
            return true;
    }
    return false;
}

int choice_prepare_runtime(const Choice *choice, const Vmm *vmm, Id *runtime, Id *vmm_digest, Error *err)
{
    return runtime_prepare(vmm->full_name, vmm->name, vmm == &VMM_FIRECRACKER ? choice->firecracker : NULL, runtime,
                           vmm_digest, err);
}

/* An earlier run's failure is believed only while there is something to fall back on. */
static int try_vmm(Choice *choice, const Vmm *vmm, bool has_fallback, Id *runtime, Error *err)
{
    MachineSize largest = {UINT32_MAX, (uint32_t)host_memory_total(), UINT32_MAX};
    Trial trial = {.shape.size = control_default_size(vmm, largest),
                   .timeout = vmm->uses_kvm && !processor_can_virtualize() ? DOUBTFUL_BOOT_TIMEOUT : BOOT_TIMEOUT};
    Id digest;

    if (vmm->uses_kvm && !file_exists(AT_FDCWD, "/dev/kvm"))
        return error_set(err, ERROR_PRECONDITION, "there is no /dev/kvm");
    if (system_template_image(&BASE_SYSTEM_TEMPLATE, &trial.shape.image, err) < 0 ||
        choice_prepare_runtime(choice, vmm, runtime, &digest, err) < 0)
        return -1;

    AUTO(free) char *key = text_printf("%s %s", vmm->full_name, digest.text);
    const json_t *finding = json_object_get(findings_of(choice), key);

    if (json_is_true(finding))
        return 0;
    if (json_is_string(finding) && (has_fallback || vmm == choice->last_tried))
        return error_set(err, ERROR_PRECONDITION, "%s", json_string_value(finding));
    log_info("trying a guest in %s", vmm->full_name);
    trial.shape.runtime = *runtime;
    choice->last_tried = vmm;

    int result = installation_run_as_server(run_guest, &trial, err);

    if (result == 0 || err->kind != ERROR_CLOSED)
        json_set(choice->findings, key, result < 0 ? json_text(err->message) : json_true());
    return result;
}

int choice_check_kvm(Choice *choice, Error *err)
{
    return try_vmm(choice, &VMM_QEMU_KVM, !choice->requires_kvm, &(Id){0}, err);
}

static bool is_allowed(const Choice *choice, const Vmm *vmm)
{
    return (!choice->wanted || text_equal(choice->wanted, vmm->name)) && (vmm->uses_kvm || !choice->requires_kvm);
}

/* Failures are written down only beside a success, which shows that they were the VMM's and not the installation's. */
static int remember(const Choice *choice, Error *err)
{
    AUTO(free) char *text = json_canonical(choice->findings);
    AUTO(json_decref) json_t *stored = json_parse_file(AT_FDCWD, FILE_FINDINGS, err);

    return json_equal(stored, choice->findings) ? 0
                                                : file_replace(AT_FDCWD, FILE_FINDINGS, bytes_of_text(text), 0644, err);
}

int choice_make(Choice *choice, Error *err)
{
    FOR_EACH (vmm, CANDIDATES) {
        bool has_fallback = (*vmm)->uses_kvm && is_allowed(choice, &VMM_QEMU_TCG);

        if (!is_allowed(choice, *vmm))
            continue;
        if (try_vmm(choice, *vmm, has_fallback, &choice->runtime, err) == 0) {
            choice->vmm = *vmm;
            buffer_printf(&choice->reason, "%s ran a guest", (*vmm)->full_name);
            return remember(choice, err);
        }
        if (err->kind == ERROR_CLOSED)
            return -1;
        buffer_printf(&choice->reason, "%s: %s; ", (*vmm)->full_name, err->message);
    }

    /* The way out comes first, since the reasons may be too long to show whole. */
    const char *way_out = is_allowed(choice, &VMM_QEMU_TCG) ? ""
                          : !choice->requires_kvm           ? " (with --vmm auto, guests would be emulated)"
                          : text_equal(choice->wanted, VMM_FIRECRACKER.name)
                              ? " (without --require-kvm and with --vmm auto, guests would be emulated)"
                              : " (without --require-kvm guests would be emulated, which is no security boundary)";

    return error_set(err, ERROR_PRECONDITION, "no VMM can run a guest here%s: %ssee \"berth doctor\"", way_out,
                     buffer_text(&choice->reason));
}

void choice_announce(Choice *choice)
{
    log_info("using %s (%s)", choice->vmm->full_name, buffer_text(&choice->reason));
    if (!choice->vmm->uses_kvm)
        log_warning(EMULATION_WARNING " (--require-kvm forbids this)");
}

int choice_forget(Error *err)
{
    return tree_remove(AT_FDCWD, FILE_FINDINGS, err);
}
