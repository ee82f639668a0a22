#include <sys/eventfd.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "control/building.h"
#include "control/membership.h"
#include "node/egress.h"

enum {
    DEFAULT_VCPUS = 2,
    DEFAULT_DISK_MIB = 10 * 1024,
};

MachineSize control_default_size(const Vmm *vmm, MachineSize largest)
{
    /* Emulating a second processor costs more than it gives. */
    return (MachineSize){MIN(vmm->uses_kvm ? DEFAULT_VCPUS : 1U, largest.vcpus),
                         MIN(DEFAULT_MEMORY_MIB, largest.memory_mib), MIN(DEFAULT_DISK_MIB, largest.disk_mib)};
}

const ControlConfig *control_config(const Control *control)
{
    return &control->config;
}

static int load_token_secret(Control *control, Error *err)
{
    Digest random;

    random_fill(&random, sizeof random);
    return store_setting(control->store, "token_secret", digest_text(random).text, &control->token_secret, err);
}

static int load_sandboxes(Control *control, Strings *in_use, Error *err)
{
    AUTO_RECORDS Records records = {0};

    if (store_sandboxes_of_worker(control->store, control->worker_id.text, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        AUTO(sandbox_unref) Sandbox *sandbox = sandbox_new(control, (SandboxRecord *)records.items + i);
        Shape shape = sandbox_shape(&sandbox->record);

        if (id_is_set(&sandbox->record.machine)) {
            if (!(sandbox->machine = machine_adopt(control->node, &sandbox->record.machine, &shape, err)))
                return -1;
            strings_add(in_use, sandbox->record.machine.text);
        }
        sandbox->accessed_at = sandbox->saved_accessed_at += ACTIVITY_LAG;
        sandbox->commanded_at = sandbox->saved_commanded_at += ACTIVITY_LAG;
        registry_add(sandbox);
        room_review_locked(sandbox);
    }
    return 0;
}

static int load_operations(Control *control, Strings *in_use, Error *err)
{
    AUTO_RECORDS Records records = {0};

    if (store_unfinished_operations(control->store, control->worker_id.text, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        OperationRecord *operation = (OperationRecord *)records.items + i;
        AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(control, operation->sandbox.text);

        if (sandbox) {
            if (operation->action == ACTION_FORK)
                strings_add(in_use, fork_capture_id(operation).text);
            worker_enqueue_locked(sandbox, operation);
            continue;
        }
        /* It was queued behind the end of its sandbox. */
        sandbox_not_found(operation->sandbox.text, err);
        operation->state = OPERATION_FAILED;
        operation->error_kind = err->kind;
        operation->error = text_duplicate(err->message);
        operation->completed_at = clock_wall();
        if (table_put(control->store, &OPERATIONS, operation, err) < 0)
            return -1;
    }
    return 0;
}

/* Whatever is on the machine that no record accounts for was left by a crash. */
static int recover(Control *control, Error *err)
{
    AUTO_STRINGS Strings in_use = {0};

    if (load_sandboxes(control, &in_use, err) < 0 || load_operations(control, &in_use, err) < 0 ||
        store_snapshot_ids(control->store, NULL, &in_use, err) < 0 || builds_open(control, &in_use, err) < 0)
        return -1;
    return node_sweep(control->node, &in_use, err);
}

/* One gateway that will not answer must not keep the server from every other sandbox. */
static void adopt_gateway(Sandbox *sandbox, void *unused)
{
    Error err;

    (void)unused;
    if (sandbox->machine && machine_is_alive(sandbox->machine) && egress_attach(sandbox, sandbox->machine, &err) < 0)
        log_warning("sandbox %s: %s", sandbox->id.text, err.message);
}

static int open_egress(Control *control, Error *err)
{
    node_record_egress(control->node, audit_record, control);
    registry_each(control, adopt_gateway, NULL);
    return secrets_check_key(control, err);
}

static void resume_work(Sandbox *sandbox, void *unused)
{
    (void)unused;
    worker_wake(sandbox);
}

static int open_store(Control *control, Error *err)
{
    const FleetConfig *cluster = control->config.cluster;

    control->store = cluster ? store_connect(cluster->database, err) : store_open(err);
    return control->store && load_token_secret(control, err) >= 0 ? fleet_open(control, err) : -1;
}

Control *control_open(const ControlConfig *config, Error *err)
{
    Control *control = allocate(sizeof *control);

    control->config = *config;
    control->stop_fd = eventfd(0, EFD_CLOEXEC);
    control->queued_by_tenant = json_object();
    TAILQ_INIT(&control->admissions);
    if (control->stop_fd < 0) {
        error_system(err, "make an eventfd");
    } else if (open_store(control, err) == 0 && (control->node = node_open(&config->node, err)) &&
               storage_open(control, err) == 0 && fleet_join(control, err) == 0 && recover(control, err) == 0 &&
               open_egress(control, err) == 0 && fleet_start(control, err) == 0 &&
               housekeeping_start(control, err) == 0) {
        registry_each(control, resume_work, NULL);
        return control;
    }
    if (control_stop(control, wait_for(SECONDS(1)), &(Error){0}) == 0)
        control_close(control);
    return NULL;
}

int control_check_ready(Control *control, Error *err)
{
    LOCK(&control->lock);

    if (control->is_stopping)
        return error_set(err, ERROR_UNAVAILABLE, "the server is stopping");
    if (fleet_is_leaving(control))
        return error_set(err, ERROR_UNAVAILABLE, "this worker is handing its sandboxes over");
    if (!fleet_has_lease(control))
        return error_set(err, ERROR_UNAVAILABLE, "this worker has lost touch with the cluster");
    if (control->is_ready)
        return 0;
    return error_set(err, ERROR_UNAVAILABLE, "%s",
                     *control->unready.message ? control->unready.message : "the base template is booting");
}

static bool is_idle(Control *control)
{
    LOCK(&control->lock);

    return control->workers == 0;
}

int control_stop(Control *control, Wait wait, Error *err)
{
    AUTO_LISTENER Listener listener = {0};

    control->is_stopping = true;
    eventfd_write(control->stop_fd, 1);
    builds_interrupt(control, NULL);
    if (listener_open(&listener, &control->changed, err) < 0)
        return -1;
    while (!is_idle(control)) {
        if (listener_wait(&listener, wait, err) < 0)
            return error_wrap(err, "wait for operations to end");
    }
    return 0;
}

static void let_go(Sandbox *sandbox, void *unused)
{
    (void)unused;
    registry_remove(sandbox);
}

void control_close(Control *control)
{
    while (control->service_count > 0)
        pthread_join(control->services[--control->service_count], NULL);
    fleet_close(control);
    if (control->node)
        node_record_egress(control->node, NULL, NULL);
    strings_free(&control->untidy);
    builds_close(control);
    strings_free(&control->held_artifacts);
    storage_close(control);
    registry_each(control, let_go, NULL);
    if (control->node)
        node_close(control->node);
    if (control->store)
        database_close(control->store);
    json_decref(control->queued_by_tenant);
    fd_close(&control->stop_fd);
    free(control);
}
