/* The state table, and what each step in it does. worker.c makes the steps safe against crashes and failures. */
#include "base/log.h"
#include "base/text.h"
#include "control/membership.h"
#include "control/snapshots.h"
#include "control/start.h"

#define IN(state) (1U << SANDBOX_##state)

enum {
    DRAIN_TIMEOUT = 10 * 1000,
    FLUSH_TIMEOUT = 30 * 1000,
};

static bool has_visits(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    return sandbox->visits > 0;
}

/* New requests are waiting already. Those under way get a moment to finish. */
static void drain(Job *job)
{
    TIMED(PHASE_DRAIN);
    AUTO_LISTENER Listener listener = {0};
    Wait wait = wait_for(DRAIN_TIMEOUT);
    Error err;

    if (listener_open(&listener, &job->sandbox->changed, &err) < 0)
        return;
    ports_drain(job->sandbox, &listener);
    while (has_visits(job->sandbox) && listener_wait(&listener, wait, &err) == 0)
        continue;
}

static void take_shape(SandboxRecord *record, const Shape *shape)
{
    record->runtime = shape->runtime;
    record->image = shape->image;
    record->vcpus = shape->size.vcpus;
    record->memory_mib = shape->size.memory_mib;
    record->disk_mib = shape->size.disk_mib;
}

/* A boot takes today's runtime. With no snapshot, the disk is the one that the sandbox's last machine left. */
static int boot(Job *job, const SnapshotRecord *record, Error *err)
{
    Control *control = job->control;
    AUTO(snapshot_unref) Snapshot *disk = NULL;
    AUTO_ADMISSION Admission admission = {0};

    job->next.runtime = control->config.runtime;
    if (record) {
        Id id = id_generate("disk_");

        if (!(disk = node_load_snapshot(
                  control->node, &id,
                  &(StoredSnapshot){control->vault, record->tenant.text, record->manifest, .disk_only = true}, err)))
            return -1;
        node_drop_snapshot(control->node, &id);
    }

    Shape shape = sandbox_shape(&job->next);

    if (admission_enter(control, job->sandbox, &admission, err) < 0 ||
        !(job->machine = disk ? machine_boot_snapshot(control->node, &shape, disk, err)
                              : machine_boot_again(job->machine, &shape, err)) ||
        egress_attach(job->sandbox, job->machine, err) < 0)
        return -1;
    if (machine_greet(job->machine, hostname_of(&job->next.id).text, err) < 0)
        return -1;
    admission_leave(&admission);
    start_again(job);
    return 0;
}

static int start_from(Job *job, const Source *source, Error *err)
{
    Id hostname = hostname_of(&job->next.id);

    if (json_is_true(json_object_get(job->operation->arguments, "from_disk")) || source->snapshot.is_for_boot)
        return boot(job, &source->snapshot, err);
    job->machine = pools_claim(job->control, job->sandbox, source, hostname.text);
    telemetry_count_claim(job->operation, job->machine != NULL);
    if (!job->machine)
        job->machine = source_start(job->control, source, job->sandbox, hostname.text, err);
    return job->machine ? 0 : -1;
}

static int create(Job *job, Error *err)
{
    const char *snapshot_id = json_get_text(job->operation->arguments, "snapshot");
    const char *capture_id = json_get_text(job->operation->arguments, "capture");
    AUTO_SOURCE Source source = {.shape = sandbox_shape(&job->next), .config = json_incref(job->next.config)};

    if (capture_id) {
        Id id = id_of(capture_id);
        AUTO(snapshot_unref) Snapshot *capture = node_load_snapshot(job->control->node, &id, NULL, err);

        job->machine = capture ? machine_start_from(job->control, &source.shape, capture, job->sandbox,
                                                    hostname_of(&job->next.id).text, err)
                               : NULL;
        return job->machine ? 0 : -1;
    }
    if (snapshot_id && snapshot_get(&(Caller){.control = job->control, .tenant = job->next.tenant}, snapshot_id,
                                    &source.snapshot, err) < 0)
        return -1;
    job->next.origin = source.snapshot.id;
    if (start_from(job, &source, err) < 0)
        return -1;
    fleet_note_holding(job->control, &job->next.tenant, snapshot_id ? snapshot_id : job->next.template);
    return 0;
}

static int update(Job *job, Error *err)
{
    json_t *arguments = job->operation->arguments;
    json_t *metadata = json_object_get(arguments, "metadata"), *lifecycle = json_object_get(arguments, "lifecycle");
    int64_t vcpus = json_get_number(arguments, "vcpus"), memory = json_get_number(arguments, "memory_mib");

    if (operation_is_move(job->operation))
        return job_stow_disk(job, err);
    if ((vcpus && vcpus != job->next.vcpus) || (memory && memory != job->next.memory_mib)) {
        if (job->next.settled != SANDBOX_STOPPED)
            return error_set(err, ERROR_CONFLICT, "a guest cannot change size while it has its memory: stop it first");
        job->next.vcpus = vcpus ? vcpus : job->next.vcpus;
        job->next.memory_mib = memory ? memory : job->next.memory_mib;
    }
    if (metadata) {
        json_decref(job->next.metadata);
        job->next.metadata = json_deep_copy(metadata);
    }
    if (lifecycle) {
        json_decref(job->next.lifecycle);
        job->next.lifecycle = json_deep_copy(lifecycle);
    }
    return job_change_exposure(job, err);
}

static int pause_guest(Job *job, Error *err)
{
    drain(job);
    return machine_pause(job->machine, err);
}

static int resume_guest(Job *job, Error *err)
{
    return machine_resume(job->machine, hostname_of(&job->next.id).text, err);
}

/* The guest stays paused from the capture until it is destroyed, so no client sees anything that the snapshot lacks. */
static int suspend(Job *job, Error *err)
{
    Id id = id_generate(SNAPSHOT_PREFIX);

    drain(job);
    if (job_take_snapshot(job, &id, true, err) < 0)
        return -1;
    job->next.rest = id;
    job->machine = NULL;
    return 0;
}

static int restore(Job *job, Error *err)
{
    AUTO_SOURCE Source source = {.shape = sandbox_shape(&job->next)};

    return job_find_rest(job, &source.snapshot, err) < 0 ? -1 : start_from(job, &source, err);
}

static int kill_guest(Job *job, Error *err)
{
    (void)err;
    if (job->machine) {
        machine_halt(job->machine);
        job->next.rest = (Id){0};
    }
    return 0;
}

/* A paused guest's disk was flushed when it paused. */
static int stop_guest(Job *job, Error *err)
{
    drain(job);
    if (machine_freeze(job->machine, FLUSH_TIMEOUT, err) < 0)
        log_warning("sandbox %s stops without flushing its disk: %s", job->next.id.text, err->message);
    return kill_guest(job, err);
}

static int start_anew(Job *job, Source *source, Error *err)
{
    source->shape = snapshot_shape(&source->snapshot);
    take_shape(&job->next, &source->shape);
    free(job->next.template);
    job->next.template = text_duplicate(source->snapshot.template);
    if (!source->snapshot.is_rest)
        job->next.origin = source->snapshot.id;
    job->next.epoch++;
    return start_from(job, source, err);
}

/* With no machine, a failed sandbox has lost its worker. Its last snapshot then gives it its processes back too. */
static int start(Job *job, Error *err)
{
    AUTO_SOURCE Source source = {0};

    if (!job->machine &&
        (id_is_set(&job->next.rest) ? job_find_rest(job, &source.snapshot, err)
                                    : snapshot_find_last(job->control, &job->next.id, &source.snapshot, err)) < 0)
        return -1;
    if (!job->machine && job->next.settled == SANDBOX_FAILED && !source.snapshot.is_for_boot)
        return start_anew(job, &source, err);
    job->next.epoch++;
    job->next.rest = (Id){0};
    return boot(job, job->machine ? NULL : &source.snapshot, err);
}

/* The old machine goes only once the new one has taken its place. */
static int roll_back(Job *job, Error *err)
{
    AUTO_SOURCE Source source = {0};
    Caller caller = {.control = job->control, .tenant = job->next.tenant};

    if (snapshot_resolve(&caller, job->next.id.text, json_get_text(job->operation->arguments, "snapshot"),
                         &source.snapshot, err) < 0)
        return -1;
    return start_anew(job, &source, err);
}

#define SAME SANDBOX_STATES
#define HAS_MEMORY (IN(RUNNING) | IN(PAUSED) | IN(SUSPENDED))
#define AT_REST (HAS_MEMORY | IN(STOPPED) | IN(FAILED))

/* The first row that fits is the one. Asking for the state that a sandbox is in succeeds, and does nothing. */
static const Transition TRANSITIONS[] = {
    {ACTION_CREATE, IN(CREATING), SANDBOX_CREATING, SANDBOX_RUNNING, create},
    {ACTION_UPDATE, AT_REST, SAME, SAME, update},

    {ACTION_PAUSE, IN(RUNNING), SANDBOX_PAUSING, SANDBOX_PAUSED, pause_guest},
    {ACTION_PAUSE, IN(PAUSED), SAME, SAME, NULL},
    {ACTION_SUSPEND, IN(RUNNING) | IN(PAUSED), SANDBOX_SUSPENDING, SANDBOX_SUSPENDED, suspend},
    {ACTION_SUSPEND, IN(SUSPENDED), SAME, SAME, NULL},
    {ACTION_WAKE, IN(PAUSED), SANDBOX_RESUMING, SANDBOX_RUNNING, resume_guest},
    {ACTION_WAKE, IN(SUSPENDED), SANDBOX_RESTORING, SANDBOX_RUNNING, restore},
    {ACTION_WAKE, IN(RUNNING), SAME, SAME, NULL},

    {ACTION_STOP, IN(RUNNING), SANDBOX_STOPPING, SANDBOX_STOPPED, stop_guest},
    {ACTION_STOP, AT_REST, SANDBOX_STOPPING, SANDBOX_STOPPED, kill_guest},
    {ACTION_KILL, AT_REST, SANDBOX_STOPPING, SANDBOX_STOPPED, kill_guest},
    {ACTION_START, IN(STOPPED) | IN(FAILED), SANDBOX_STARTING, SANDBOX_RUNNING, start},

    {ACTION_CHECKPOINT, HAS_MEMORY, SAME, SAME, job_checkpoint},
    {ACTION_FORK, HAS_MEMORY, SAME, SAME, job_fork},
    {ACTION_ROLLBACK, AT_REST, SANDBOX_RESTORING, SANDBOX_RUNNING, roll_back},

    {ACTION_DELETE, IN(DELETED), SAME, SAME, NULL},
    {ACTION_DELETE, ~0U, SANDBOX_DELETING, SANDBOX_DELETED, NULL},
};

bool transition_find(Action action, SandboxState state, Transition *found)
{
    /* These are other names for a wake. A start is one too while there is memory to lose. */
    if (action == ACTION_RESUME || action == ACTION_RESTORE || (action == ACTION_START && HAS_MEMORY & 1U << state))
        action = ACTION_WAKE;
    FOR_EACH (row, TRANSITIONS) {
        if (row->action == action && row->from & 1U << state) {
            *found = (Transition){action, row->from, row->via == SAME ? state : row->via,
                                  row->to == SAME ? state : row->to, row->run};
            return true;
        }
    }
    return false;
}
