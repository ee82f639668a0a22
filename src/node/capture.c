/*
 * Turns a machine into a snapshot. While the guest stands still, only its device state, its changed pages and its disk
 * are saved. The slow part, a whole memory file, is put together afterwards.
 *
 * What the VMM wrote is copied and never moved, since it can still write to those files. A copy is out of its reach.
 */
#include "base/digest.h"
#include "base/file.h"
#include "base/sparse.h"
#include "base/text.h"
#include "node/agent.h"
#include "node/internal.h"

enum {
    STATE_SIZE_MAX = 16 * 1024 * 1024,
    WARM_UP_FRAMES_MAX = 10000,
};

typedef struct {
    Node *node;
    const Shape *shape;
    const WarmUp *warm_up;
} Boot;

typedef struct {
    Machine *machine;
    const CaptureOptions *options;
} Capture;

static int save_in_vmm(Machine *machine, Error *err)
{
    VmmPlan plan = machine_plan(machine, false);
    AUTO_FD int new_memory = file_open(AT_FDCWD, machine_path(machine, FILE_NEW_MEMORY).text, O_WRONLY, 0, err);
    AUTO_DESCRIPTORS Descriptors proc = {0};
    AUTO_VMM_CONTROL VmmControl control = {.fd = -1};

    if (new_memory < 0 || machine_control(machine, CAPTURE_TIMEOUT, &control, err) < 0 ||
        (plan.vmm->exposes_memory && keeper_ask(&machine->id, KEEPER_GET_MEMORY, 3, &proc, control.wait, err) < 0))
        return -1;
    return plan.vmm->capture(&control, &plan, &(VmmMemory){proc.fds[0], proc.fds[1], proc.fds[2]}, new_memory, err);
}

static int produce_disk(void *machine, const char *directory, Error *err)
{
    AUTO_FD int disk =
        files_clone(machine_path(machine, FILE_DISK).text, layout_path(directory, FILE_DISK, NULL).text, 0444, err);

    return disk < 0 ? -1 : 0;
}

static int capture_instant(Machine *machine, const char *directory, Error *err)
{
    TIMED(PHASE_CAPTURE);

    return save_in_vmm(machine, err) < 0 ? -1 : produce_disk(machine, directory, err);
}

static int capture_flatten(Machine *machine, const char *directory, Error *err)
{
    TIMED(PHASE_FLATTEN);
    AUTO_FD int changes = -1, memory = -1, state = -1;
    AUTO_BUFFER Buffer devices = {0};

    if (file_read(AT_FDCWD, machine_path(machine, FILE_NEW_STATE).text, STATE_SIZE_MAX, &devices, err) < 0 ||
        (state = files_create(layout_path(directory, FILE_STATE, NULL).text, 0444, 0, err)) < 0 ||
        file_write_at(state, buffer_bytes(&devices), 0, err) < 0)
        return -1;
    if ((changes = file_open(AT_FDCWD, machine_path(machine, FILE_NEW_MEMORY).text, O_RDONLY, 0, err)) < 0 ||
        (memory = files_clone(machine_path(machine, FILE_MEMORY).text, layout_path(directory, FILE_MEMORY, NULL).text,
                              0444, err)) < 0)
        return -1;
    return sparse_copy(changes, memory, (Extent){0, machine->shape.size.memory_mib * MIB}, err);
}

static int produce_capture(void *context, const char *directory, Error *err)
{
    const Capture *capture = context;
    const CaptureOptions *options = capture->options;

    if ((!options->is_paused && machine_pause(capture->machine, err) < 0) ||
        capture_instant(capture->machine, directory, err) < 0 ||
        (options->resume_as && machine_resume(capture->machine, options->resume_as, err) < 0))
        return -1;
    return capture_flatten(capture->machine, directory, err);
}

Snapshot *machine_capture(Machine *machine, const Id *id, const CaptureOptions *options, Error *err)
{
    return cache_get(machine->node, id, produce_capture, &(Capture){machine, options}, err);
}

Snapshot *machine_capture_disk(Machine *ended, const Id *id, Error *err)
{
    return cache_get(ended->node, id, produce_disk, ended, err);
}

/* How the command ends does not matter. */
int machine_warm_up(Machine *machine, const WarmUp *warm_up, Error *err)
{
    int64_t timeout = machine->node->config.boot_timeout;
    AUTO_FRAME Frame frame = {.type = REQUEST_RUN};
    AUTO_CALL Call call = CALL_NONE;

    if (!warm_up->command)
        return 0;
    frame_put_text(&frame, FIELD_PROCESS, id_generate("warm_").text);
    frame_put_text(&frame, FIELD_ARGUMENT, "/bin/sh");
    frame_put_text(&frame, FIELD_ARGUMENT, "-c");
    frame_put_text(&frame, FIELD_ARGUMENT, warm_up->command);
    frame_put_text(&frame, FIELD_USER, warm_up->user);
    frame_put_number(&frame, FIELD_TIMEOUT, (uint64_t)timeout);
    if (call_open(&call, machine, &frame, err) < 0)
        return -1;
    for (int i = 0; i < WARM_UP_FRAMES_MAX; i++) {
        if (call_receive(&call, &frame, timeout + AGENT_TIMEOUT, err) < 0)
            return -1;
        if (frame.type == FRAME_EXIT)
            return 0;
    }
    return error_set(err, ERROR_INVALID, "the command that warms the template up writes too much");
}

static Machine *boot_in_turn(const Boot *boot, Error *err)
{
    Path blank = layout_path(DIR_RUNTIMES, boot->shape->runtime.text, FILE_BLANK_DISK);

    while (sem_wait(&boot->node->boots) < 0)
        continue;

    Machine *machine = machine_boot(boot->node, boot->shape, blank.text, err);

    sem_post(&boot->node->boots);
    return machine;
}

static int produce_boot_snapshot(void *context, const char *directory, Error *err)
{
    const Boot *boot = context;
    const WarmUp *warm_up = boot->warm_up;
    AUTO(machine_destroy) Machine *machine = boot_in_turn(boot, err);

    if (!machine || machine_greet(machine, "sandbox", err) < 0 || machine_warm_up(machine, warm_up, err) < 0 ||
        (warm_up->prepare && warm_up->prepare(warm_up->context, machine, err) < 0))
        return -1;
    return produce_capture(&(Capture){machine, &(CaptureOptions){0}}, directory, err);
}

/* A guest learns its hardware when it boots, so it boots again when a new Berth gives it other hardware. */
static void describe_hardware(const Shape *shape, Buffer *text)
{
    VmmPlan plan = {vmm_of_runtime(shape->runtime.text), shape->size, .restores = true};
    AUTO_STRINGS Strings argv = {0};

    if (plan.vmm)
        plan.vmm->command(&plan, &argv);
    for (size_t i = 0; i < argv.count; i++)
        buffer_printf(text, " %s", argv.items[i]);
}

static Id boot_snapshot_id(const Node *node, const Shape *shape, const WarmUp *warm_up)
{
    AUTO_BUFFER Buffer recipe = {0};
    Id id = {0};

    buffer_printf(&recipe, "%s %s %u %u %u %s %s%s %s", shape->runtime.text, shape->image.text, shape->size.vcpus,
                  shape->size.memory_mib, shape->size.disk_mib, warm_up->user ? warm_up->user : "",
                  warm_up->command ? warm_up->command : "", warm_up->recipe.text,
                  digest_text(digest_of(buffer_bytes(&node->authority_pem))).text);
    describe_hardware(shape, &recipe);
    TEXT_FORMAT(id.text, BOOT_SNAPSHOTS_OF_IMAGE "%.32s", shape->image.text,
                digest_text(digest_of(buffer_bytes(&recipe))).text);
    return id;
}

Snapshot *node_boot_snapshot(Node *node, const Shape *shape, const WarmUp *warm_up, Error *err)
{
    Id id = boot_snapshot_id(node, shape, warm_up);

    return cache_get(node, &id, produce_boot_snapshot, &(Boot){node, shape, warm_up}, err);
}

BootSnapshot node_find_boot_snapshot(Node *node, const Shape *shape, const WarmUp *warm_up)
{
    Id id = boot_snapshot_id(node, shape, warm_up);

    return (BootSnapshot){id, cache_size_of(node, &id)};
}
