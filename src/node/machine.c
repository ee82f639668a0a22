#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "node/agent.h"
#include "node/egress.h"
#include "node/internal.h"
#include "wire/hardware.h"

enum {
    ENTROPY_SIZE = 32,
    CONSOLE_QUOTED = 400,
    GUEST_PAGE_SIZE = 4096,
    SOCKET_PAUSE = 1, /* between looks for the control socket of a VMM that is starting */
};

Path machine_path(const Machine *machine, const char *file)
{
    return layout_path(DIR_MACHINES, machine->id.text, file);
}

const Id *machine_id(const Machine *machine)
{
    return &machine->id;
}

const Shape *machine_shape(const Machine *machine)
{
    return &machine->shape;
}

Wait machine_wait(const Machine *machine, int64_t duration)
{
    return wait_or_cancel(wait_for(machine->process < 0 ? 0 : duration), machine->process);
}

VmmPlan machine_plan(const Machine *machine, bool restores)
{
    return (VmmPlan){vmm_of_runtime(machine->shape.runtime.text), machine->shape.size, restores};
}

bool machine_is_alive(const Machine *machine)
{
    return machine->process >= 0 && poll(&(struct pollfd){machine->process, POLLIN, 0}, 1, 0) <= 0;
}

static Machine *machine_new(Node *node, const Id *id, const Shape *shape)
{
    Machine *machine = allocate(sizeof *machine);

    *machine = (Machine){.node = node, .references = 1, .id = *id, .shape = *shape, .process = -1};
    return machine;
}

static int watch(Machine *machine, Error *err)
{
    TIMED(PHASE_VMM);
    AUTO_DESCRIPTORS Descriptors fds = {0};
    Node *node = machine->node;

    if (keeper_ask(&machine->id, KEEPER_GET_PROCESS, 1, &fds, wait_for(VMM_TIMEOUT), err) < 0)
        return -1;
    machine->process = fd_take(&fds.fds[0]);

    LOCK(&node->lock);

    if (epoll_ctl(node->deaths, EPOLL_CTL_ADD, machine->process, &(struct epoll_event){EPOLLIN | EPOLLONESHOT, {0}}) <
        0)
        return error_system(err, "watch the VMM");
    machine->is_watched = true;
    return 0;
}

static void stop_watching(Machine *machine)
{
    LOCK(&machine->node->lock);

    if (!machine->is_watched)
        return;
    /* The keeper has the same open file, so closing ours would not take it out. */
    epoll_ctl(machine->node->deaths, EPOLL_CTL_DEL, machine->process, NULL);
    machine->is_watched = false;
}

Machine *machine_ref(Machine *machine)
{
    machine->references++;
    return machine;
}

void machine_unref(Machine *machine)
{
    if (--machine->references > 0)
        return;
    stop_watching(machine);
    gateway_detach(machine);
    fd_close(&machine->process);
    free(machine);
}

void machine_halt(Machine *machine)
{
    static const char *const memory_files[] = {FILE_MEMORY, FILE_NEW_MEMORY};

    stop_watching(machine);
    keeper_stop(&machine->id);
    machine_flush_egress(machine);
    FOR_EACH (file, memory_files)
        unlink(machine_path(machine, *file).text);
}

void machine_destroy(Machine *machine)
{
    Error err;

    machine_halt(machine);
    if (tree_remove(AT_FDCWD, machine_path(machine, NULL).text, &err) < 0)
        log_warning("machine %s: %s", machine->id.text, err.message);
    machine_unref(machine);
}

Machine *machine_adopt(Node *node, const Id *id, const Shape *shape, Error *err)
{
    AUTO(machine_unref) Machine *machine = machine_new(node, id, shape);

    /* Only a keeper that has gone means a dead VM. To take any other failure for that would kill a live one. */
    if ((watch(machine, err) == 0 && gateway_attach(machine, false, err) == 0) || err->kind == ERROR_CLOSED)
        return TAKE(machine);
    error_wrap(err, "cannot adopt machine %s", id->text);
    return NULL;
}

/* The line of the console that says most. */
static const char *last_words(char *console, bool *is_ours)
{
    static const struct {
        const char *sign;
        bool is_ours;
    } signs[] = {{AGENT_NAME ": ", true}, {"Attempted to kill init", true}, {"Kernel panic", false}};

    FOR_EACH (sign, signs) {
        char *line = strstr(console, sign->sign);

        if (line) {
            line[strcspn(line, "\r\n")] = '\0';
            *is_ours = sign->is_ours;
            return line;
        }
    }
    return NULL;
}

bool machine_explain_death(Machine *machine, char *text, size_t size)
{
    KeeperEnding ending;
    bool is_ours = true;
    char how[64];

    keeper_stop(&machine->id);
    keeper_read_ending(&machine->id, &ending);
    process_describe_end(ending.status, how, sizeof how);

    char *output = text_trim(ending.text);
    const char *tail = output + strlen(output) - MIN(strlen(output), CONSOLE_QUOTED);

    if (ending.cause == KEEPER_FAILED) {
        text_format(text, size, "the VM could not start: %s", tail);
    } else if (ending.cause == KEEPER_VMM_OUT_OF_MEMORY) {
        text_format(text, size, "the host ran out of memory and killed the VMM");
    } else if (ending.cause == KEEPER_VMM_ENDED && ending.status == 0) {
        is_ours = false;

        const char *words = last_words(output, &is_ours);

        text_format(text, size, "the guest %s%s", words ? "crashed: " : "shut down or rebooted", words ? words : "");
    } else if (ending.cause == KEEPER_VMM_ENDED) {
        text_format(text, size, "the VMM %s%s%s", how, *tail ? ": " : "", tail);
    } else {
        text_format(text, size, "the VM was lost with its keeper, as happens when the host restarts");
    }
    text_flatten(text);
    return !is_ours;
}

int machine_control(Machine *machine, int64_t timeout, VmmControl *control, Error *err)
{
    TIMED(PHASE_VMM);
    *control = (VmmControl){.fd = -1, .wait = machine_wait(machine, timeout)};
    for (;;) {
        AUTO_DESCRIPTORS Descriptors fds = {0};

        if (keeper_ask(&machine->id, KEEPER_CONNECT_VMM, 1, &fds, control->wait, err) == 0) {
            control->fd = fd_take(&fds.fds[0]);
            return 0;
        }
        if ((err->errnum != ENOENT && err->errnum != ECONNREFUSED) || wait_pause(SOCKET_PAUSE, control->wait, err) < 0)
            return error_wrap(err, "connect to the VMM");
    }
}

/* A step that failed because the VM died is better explained by the death. */
static int blame_death(Machine *machine, Error *err)
{
    enum {
        DEATH_SHOWS_WITHIN = 1000
    };
    char reason[ERROR_MESSAGE_MAX];
    Error ignored;

    if (err->kind != ERROR_CLOSED ||
        (machine->process >= 0 && wait_fd(machine->process, POLLIN, wait_for(DEATH_SHOWS_WITHIN), &ignored) < 0))
        return -1;
    machine_explain_death(machine, reason, sizeof reason);
    return error_set(err, ERROR_INTERNAL, "%s", reason);
}

static int create_sized(const Machine *machine, const char *file, mode_t mode, uint64_t size, Error *err)
{
    AUTO_FD int fd = files_create(machine_path(machine, file).text, mode, size, err);

    return fd < 0 ? -1 : 0;
}

/* Links keep the image and the memory in place for this machine, whatever becomes of the template or the snapshot. */
static int lay_out(const Machine *machine, const char *disk_source, const Snapshot *memory_source, Error *err)
{
    TIMED(PHASE_DISK);
    const Shape *shape = &machine->shape;
    uint64_t memory = shape->size.memory_mib * MIB;
    AUTO_FD int disk = -1;

    if (directory_make(AT_FDCWD, machine_path(machine, NULL).text, 0700, err) < 0 ||
        files_link(layout_path(DIR_IMAGES, shape->image.text, NULL).text, machine_path(machine, FILE_IMAGE).text, err) <
            0 ||
        create_sized(machine, FILE_NEW_MEMORY, 0660, memory, err) < 0 ||
        create_sized(machine, FILE_NEW_STATE, 0660, 0, err) < 0 ||
        (disk = files_clone(disk_source, machine_path(machine, FILE_DISK).text, 0660, err)) < 0)
        return -1;
    if (ftruncate(disk, (off_t)(shape->size.disk_mib * MIB)) < 0)
        return error_system(err, "size the disk");
    if (!memory_source)
        return create_sized(machine, FILE_MEMORY, 0444, memory, err);
    if (files_link(snapshot_path(memory_source, FILE_MEMORY).text, machine_path(machine, FILE_MEMORY).text, err) < 0)
        return -1;
    return files_link(snapshot_path(memory_source, FILE_STATE).text, machine_path(machine, FILE_STATE).text, err);
}

static int run_guest(const Node *node, VmmControl *control, const VmmPlan *plan, Error *err)
{
    TIMED(PHASE_RESTORE);

    return plan->vmm->start(control, plan, err) < 0 ? -1 : plan->vmm->limit_disk(control, node->config.disk_rate, err);
}

static Machine *start(Node *node, const Shape *shape, const char *disk_source, const Snapshot *memory_source,
                      Error *err)
{
    Id id = id_generate("vm_");
    AUTO(machine_destroy) Machine *machine = machine_new(node, &id, shape);
    AUTO_VMM_CONTROL VmmControl control = {.fd = -1};
    VmmPlan plan = machine_plan(machine, memory_source != NULL);

    machine->is_copy = plan.restores;
    if (node->fetch_image && node->fetch_image(node->fetch_context, &shape->image, err) < 0)
        return NULL;
    if (lay_out(machine, disk_source, memory_source, err) < 0 || keeper_start(machine, plan.restores, err) < 0)
        return NULL;
    if (watch(machine, err) < 0 || gateway_attach(machine, true, err) < 0 ||
        machine_control(machine, VMM_TIMEOUT, &control, err) < 0 || run_guest(node, &control, &plan, err) < 0) {
        blame_death(machine, err);
        return NULL;
    }
    return TAKE(machine);
}

Machine *machine_restore(Node *node, const Shape *shape, Snapshot *snapshot, Error *err)
{
    return start(node, shape, snapshot_path(snapshot, FILE_DISK).text, snapshot, err);
}

Machine *machine_boot(Node *node, const Shape *shape, const char *disk, Error *err)
{
    TIMED(PHASE_BOOT);
    AUTO(machine_destroy) Machine *machine = start(node, shape, disk, NULL, err);
    AUTO_CALL Call call = CALL_NONE;
    AUTO_FRAME Frame request = {.type = REQUEST_TRUST};
    int64_t timeout = node->config.boot_timeout;

    if (!machine)
        return NULL;
    frame_put_bytes(&request, FIELD_DATA, buffer_bytes(&node->authority_pem));
    frame_put_bytes(&request, FIELD_ROOT, buffer_bytes(&node->public_roots));
    /* Even an agent too old to know the request shows that it has booted. */
    if (call_dial(&call, machine, timeout, err) == 0 && call_send(&call, &request, timeout, err) == 0 &&
        (call_expect(&call, FRAME_OK, &request, timeout, err) == 0 || err->errnum == ENOSYS))
        return TAKE(machine);
    if (err->kind == ERROR_UNAVAILABLE)
        error_set(err, ERROR_INTERNAL, "the guest did not boot within %d s", (int)(timeout / 1000));
    blame_death(machine, err);
    return NULL;
}

Machine *machine_boot_snapshot(Node *node, const Shape *shape, Snapshot *snapshot, Error *err)
{
    return machine_boot(node, shape, snapshot_path(snapshot, FILE_DISK).text, err);
}

Machine *machine_boot_again(const Machine *ended, const Shape *shape, Error *err)
{
    return machine_boot(ended->node, shape, machine_path(ended, FILE_DISK).text, err);
}

int machine_greet(Machine *machine, const char *hostname, Error *err)
{
    TIMED(PHASE_GREETING);
    AUTO_CALL Call call = CALL_NONE;
    AUTO_FRAME Frame frame = {.type = REQUEST_GREET};
    uint8_t entropy[ENTROPY_SIZE];

    if (call_dial(&call, machine, VMM_TIMEOUT, err) < 0)
        return blame_death(machine, err);
    /* The clock is read only now that the guest has answered once. */
    random_fill(entropy, sizeof entropy);
    frame_put_number(&frame, FIELD_TIME, (uint64_t)clock_wall_ns());
    frame_put_bytes(&frame, FIELD_ENTROPY, (Bytes){entropy, sizeof entropy});
    frame_put_text(&frame, FIELD_HOSTNAME, hostname);
    frame_put_number(&frame, FIELD_FROZEN, !hostname);
    frame_put_number(&frame, FIELD_RESTORED, machine->is_copy);
    frame_put_number(&frame, FIELD_LIMIT, machine->node->config.output_limit);
    if (call_send(&call, &frame, AGENT_TIMEOUT, err) < 0 ||
        call_expect(&call, FRAME_OK, &frame, AGENT_TIMEOUT, err) < 0)
        return blame_death(machine, err);
    machine->is_copy = false;
    return 0;
}

static int set_running(Machine *machine, bool running, Error *err)
{
    const Vmm *vmm = machine_plan(machine, false).vmm;
    AUTO_VMM_CONTROL VmmControl control;

    /* The VMM may still be writing a capture that a server asked for before it died. */
    if (machine_control(machine, running ? CAPTURE_TIMEOUT : VMM_TIMEOUT, &control, err) < 0 ||
        (running ? vmm->resume : vmm->pause)(&control, err) < 0)
        return blame_death(machine, err);
    return 0;
}

int machine_freeze(Machine *machine, int64_t timeout, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_FREEZE};
    int64_t requests_per_second = machine->node->config.disk_rate.requests;

    /* It flushes the disk. All of its memory may be waiting for that, with each page a request of its own. */
    if (requests_per_second)
        timeout += SECONDS(machine->shape.size.memory_mib * (MIB / GUEST_PAGE_SIZE)) / requests_per_second;
    return agent_ask(machine, &frame, timeout, err) < 0 ? blame_death(machine, err) : 0;
}

int machine_pause(Machine *machine, Error *err)
{
    TIMED(PHASE_FREEZE);

    return machine_freeze(machine, VMM_TIMEOUT, err) < 0 ? -1 : set_running(machine, false, err);
}

int machine_resume(Machine *machine, const char *hostname, Error *err)
{
    TIMED(PHASE_GREETING);

    return set_running(machine, true, err) < 0 ? -1 : machine_greet(machine, hostname, err);
}
