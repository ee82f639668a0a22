/*
 * Carries out a sandbox's operations, so that a crash at any point loses nothing.
 *
 * A job does its work on the side, and then one transaction makes the result the sandbox's. Until then the record says
 * what it said before: any new machine belongs to nobody and is swept away at the next start, the old one is put back
 * in the state that the record has, and the operation runs again. After it, the operation has its result, and all that
 * is left is to free the old machine and say so.
 */
#include "base/log.h"
#include "base/text.h"
#include "control/membership.h"

enum {
    COMMIT_RETRY = 1000,
};

void count_worker(Control *control, int change)
{
    LOCK(&control->lock);

    control->workers += (size_t)change;
    notifier_notify(&control->changed);
}

static void count_queued(const Sandbox *sandbox, int change)
{
    Control *control = sandbox->control;

    LOCK(&control->lock);
    int64_t count = json_get_number(control->queued_by_tenant, sandbox->tenant.text) + change;

    control->queued += (size_t)change;
    if (count > 0)
        json_set(control->queued_by_tenant, sandbox->tenant.text, json_integer(count));
    else
        json_object_del(control->queued_by_tenant, sandbox->tenant.text);
}

void worker_enqueue_locked(Sandbox *sandbox, OperationRecord *operation)
{
    Queued *queued = allocate(sizeof *queued);

    record_copy(&OPERATIONS, operation, &queued->operation);
    queued->asked_in = *log_context();
    STAILQ_INSERT_TAIL(&sandbox->queue, queued, link);
    count_queued(sandbox, 1);
}

static void dequeue(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    Queued *queued = STAILQ_FIRST(&sandbox->queue);

    STAILQ_REMOVE_HEAD(&sandbox->queue, link);
    operation_record_free(&queued->operation);
    free(queued);
    count_queued(sandbox, -1);
    notifier_notify(&sandbox->changed);
}

static int write_snapshots(const Job *job, Error *err)
{
    Database *store = job->control->store;
    const Id *old_rest = &job->sandbox->record.rest;

    if (id_is_set(&job->snapshot.id) && ((job->deposit && deposit_confirm(job->deposit, err) < 0) ||
                                         table_put(store, &SNAPSHOTS, &job->snapshot, err) < 0))
        return -1;
    if (!id_is_set(old_rest) || text_equal(old_rest->text, job->next.rest.text))
        return 0;
    return store_delete_snapshot(store, old_rest->text, err);
}

static int write_records(const Job *job, Error *err)
{
    Database *store = job->control->store;
    const SandboxRecord *before = &job->sandbox->record, *next = &job->next;
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, next->tenant.text, err);
    bool takes_memory = !operation_is_move(job->operation) && before->state != SANDBOX_STOPPING &&
                        state_holds_memory(next->state) &&
                        (!state_holds_memory(before->state) || next->memory_mib > before->memory_mib);

    if (!transaction || handover_fence_locked(job->sandbox, err) < 0 ||
        (job->operation && table_put(store, &OPERATIONS, job->operation, err) < 0) || write_snapshots(job, err) < 0 ||
        (next->state == SANDBOX_DELETED ? store_delete_sandbox(store, next->id.text, err)
                                        : table_put(store, &SANDBOXES, next, err)) < 0 ||
        (takes_memory && quota_check(store, next->tenant.text, false, err) < 0))
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static void publish_locked(Job *job)
{
    Sandbox *sandbox = job->sandbox;
    Error checked_before;

    sandbox_record_free(&sandbox->record);
    record_copy(&SANDBOXES, &job->next, &sandbox->record);
    idle_policy_read(sandbox->record.lifecycle, &sandbox->policy, &checked_before);
    ports_review_locked(sandbox, NULL);
    room_review_locked(sandbox);
    sandbox->machine = job->machine;
    snapshot_record_free(&job->snapshot);
    notifier_notify(&sandbox->changed);
}

static bool is_automatic(const OperationRecord *operation)
{
    return !operation || json_is_true(json_object_get(operation->arguments, "automatic"));
}

/* Makes the job's record, machine, snapshot and operation the truth. */
static int commit(Job *job, Error *err)
{
    TIMED(PHASE_COMMIT);
    Sandbox *sandbox = job->sandbox;

    LOCK(&sandbox->lock);

    if (!is_automatic(job->operation))
        sandbox_touch_locked(sandbox, job->machine != sandbox->machine || job->next.state != sandbox->record.state);
    job->next.accessed_at = sandbox->accessed_at;
    job->next.commanded_at = sandbox->commanded_at;
    json_decref(job->next.network_policy);
    job->next.network_policy = json_deep_copy(sandbox->egress.policy);
    job->next.machine = job->machine ? *machine_id(job->machine) : (Id){0};
    job->next.updated_at = clock_wall();
    if (write_records(job, err) < 0)
        return -1;
    publish_locked(job);
    return 0;
}

static int pause_to_retry(const Job *job)
{
    return wait_pause(COMMIT_RETRY, wait_or_cancel(WAIT_FOREVER, job->control->stop_fd), &(Error){0});
}

/* A commit that an outage cut short may have been made. Making it again is the one way to know where things stand. */
static int commit_through_outage(Job *job, Error *err)
{
    while (commit(job, err) < 0) {
        if (err->kind != ERROR_UNAVAILABLE || !job->control->fleet || pause_to_retry(job) < 0)
            return -1;
    }
    return 0;
}

/* For what has happened whether or not it can be written down, as on a full disk. It is tried until it can. */
static void commit_regardless(Job *job)
{
    Error err;

    for (int attempt = 0; commit(job, &err) < 0; attempt++) {
        if (err.kind == ERROR_ELSEWHERE)
            handover_evict(job->sandbox);
        else if (attempt == 0)
            log_error("sandbox %s: %s", job->next.id.text, err.message);
        if (err.kind == ERROR_ELSEWHERE || pause_to_retry(job) < 0) {
            LOCK(&job->sandbox->lock);

            publish_locked(job);
            return;
        }
    }
}

#define AUTO_JOB __attribute__((cleanup(job_close)))

static Job job_open(Sandbox *sandbox, OperationRecord *operation)
{
    Job job = {.control = sandbox->control,
               .sandbox = sandbox,
               .operation = operation,
               .machine = sandbox->machine,
               .result = json_object()};

    record_copy(&SANDBOXES, &sandbox->record, &job.next);
    return job;
}

static void job_close(Job *job)
{
    if (job->deposit)
        deposit_close(job->deposit);
    egress_forget_ended(job->sandbox);
    json_decref(job->result);
    snapshot_record_free(&job->snapshot);
    sandbox_record_free(&job->next);
}

/* Brings a machine that a job left at some point of its way back to the state in the record. */
static void settle(Sandbox *sandbox)
{
    SandboxState state = sandbox->record.settled;
    Machine *machine = sandbox->machine;
    Error err;

    fleet_wait_for_lease(sandbox->control);
    if ((state != SANDBOX_RUNNING && state != SANDBOX_PAUSED) || !machine_is_alive(machine))
        return;
    if (machine_resume(machine, state == SANDBOX_RUNNING ? hostname_of(&sandbox->id).text : NULL, &err) < 0 ||
        (state == SANDBOX_PAUSED && machine_pause(machine, &err) < 0))
        log_warning("sandbox %s may not be %s: %s", sandbox->id.text, SANDBOX_STATE_NAMES[state], err.message);
}

static void mark_succeeded(OperationRecord *operation)
{
    operation->state = OPERATION_SUCCEEDED;
    operation->completed_at = clock_wall();
}

/* A suspend or a snapshot is acknowledged only when a loss of power would not undo it. */
static int conclude(Job *job, Machine *replaced, Error *err)
{
    TIMED(PHASE_COMMIT);
    Wait until_stopped = wait_or_cancel(WAIT_FOREVER, job->control->stop_fd);

    while (sql_make_durable(job->control->store, err) < 0) {
        log_error("sandbox %s: %s", job->next.id.text, err->message);
        if (wait_pause(COMMIT_RETRY, until_stopped, err) < 0)
            return -1;
    }
    if (replaced)
        machine_destroy(replaced);
    mark_succeeded(job->operation);
    commit_regardless(job);
    return 0;
}

/* The machine goes first: that makes room on a full disk, and nothing is left when the operation says so. */
static void finish_delete(Job *job)
{
    Machine *machine = TAKE(job->machine);

    if (machine)
        machine_destroy(machine_ref(machine));
    job->next.rest = (Id){0};
    mark_succeeded(job->operation);
    commit_regardless(job);
    if (machine)
        machine_unref(machine);
}

static int run_job(Job *job, const Transition *transition, Error *err)
{
    OperationRecord *operation = job->operation;
    Machine *old = job->machine;

    if (operation->state == OPERATION_RUNNING && transition->to != SANDBOX_DELETED)
        settle(job->sandbox);
    operation->state = OPERATION_RUNNING;
    operation->started_at = clock_wall();
    job->next.state = transition->via;
    if (state_holds_memory(transition->via) && room_take(job->sandbox, err) < 0)
        return -1;
    if (commit_through_outage(job, err) < 0 && transition->to != SANDBOX_DELETED)
        return -1;
    job->has_begun = true;
    if (transition->run && transition->run(job, err) < 0)
        return -1;
    term_advance(job, transition->to);
    job->next.state = job->next.settled = transition->to;
    json_set(job->result, "state", json_text(SANDBOX_STATE_NAMES[transition->to]));
    operation->result = TAKE(job->result);
    if (transition->to == SANDBOX_DELETED) {
        finish_delete(job);
        return 0;
    }

    bool is_simple = !id_is_set(&job->snapshot.id) && (!old || old == job->machine);

    if (is_simple)
        mark_succeeded(operation);
    if (commit_through_outage(job, err) < 0)
        return -1;
    return is_simple ? 0 : conclude(job, old != job->machine ? old : NULL, err);
}

static ErrorKind kind_to_report(const Error *why)
{
    if (why->kind == ERROR_INTERNAL && (why->errnum == ENOSPC || why->errnum == EDQUOT))
        return ERROR_CAPACITY;
    return why->kind == ERROR_ELSEWHERE ? ERROR_UNAVAILABLE : why->kind;
}

/* The sandbox is as it was; and one that never came to be is no more. */
static void undo_job(Job *failed, Error *why)
{
    Sandbox *sandbox = failed->sandbox;
    OperationRecord *operation = failed->operation;
    AUTO_JOB Job job = job_open(sandbox, operation);

    if (failed->machine && failed->machine != sandbox->machine)
        machine_destroy(failed->machine);
    if (failed->has_begun && operation->action != ACTION_UPDATE && operation->action != ACTION_ROLLBACK)
        settle(sandbox);
    /* The next server runs it again. */
    if (failed->control->is_stopping)
        return;
    error_wrap(why, "cannot %s %s", ACTION_NAMES[operation->action], sandbox->id.text);
    log_warning("%s", why->message);
    if (job.next.settled == SANDBOX_CREATING)
        job.next.settled = SANDBOX_DELETED;
    job.next.state = job.next.settled;
    json_decref(TAKE(operation->result));
    operation->state = OPERATION_FAILED;
    operation->completed_at = clock_wall();
    operation->error_kind = kind_to_report(why);
    operation->error = text_duplicate(why->message);
    commit_regardless(&job);
    if (operation_is_move(operation))
        handover_put_off(sandbox);
    else if (is_automatic(operation))
        timers_back_off(sandbox);
}

/* True if it may have left chunks that nothing needs. */
static bool perform(Sandbox *sandbox, OperationRecord *operation)
{
    AUTO_JOB Job job = job_open(sandbox, operation);
    Id old_rest = sandbox->record.rest;
    Transition transition;
    Error err;
    int result;

    if (operation->result)
        result = conclude(&job, NULL, &err);
    else if (transition_find(operation->action, sandbox->record.settled, &transition))
        result = run_job(&job, &transition, &err);
    else
        result = sandbox_not_running(&sandbox->record, &err);
    if (result < 0) {
        undo_job(&job, &err);
        return job.deposit != NULL;
    }
    log_info("sandbox %s: %s, now %s", sandbox->id.text, ACTION_NAMES[operation->action],
             SANDBOX_STATE_NAMES[job.next.state]);
    return id_is_set(&old_rest) && !text_equal(old_rest.text, job.next.rest.text);
}

static void run_operation(Sandbox *sandbox, OperationRecord *operation)
{
    bool existed = sandbox->record.settled != SANDBOX_DELETED;

    if (handover_if_better_elsewhere(sandbox, operation))
        return;
    if (perform(sandbox, operation))
        collector_request(sandbox->control, &sandbox->tenant);
    telemetry_count_operation(operation);
    dequeue(sandbox);
    if (existed && sandbox->record.settled == SANDBOX_DELETED) {
        registry_remove(sandbox);
        /* It may have been the last to use its image. */
        notifier_notify(&sandbox->control->untidy_changed);
    }
}

static bool has_died(const Sandbox *sandbox)
{
    SandboxState state = sandbox->record.settled;

    return (state == SANDBOX_RUNNING || state == SANDBOX_PAUSED) && !machine_is_alive(sandbox->machine);
}

/* The machine's disk stays, since it may hold the only copy of someone's work. */
static void record_death(Sandbox *sandbox)
{
    AUTO_JOB Job job = job_open(sandbox, NULL);
    char reason[ERROR_MESSAGE_MAX];

    job.next.workload_failed = machine_explain_death(sandbox->machine, reason, sizeof reason);
    machine_halt(sandbox->machine);
    free(job.next.failure);
    job.next.failure = text_duplicate(reason);
    job.next.state = job.next.settled = SANDBOX_FAILED;
    log_warning("sandbox %s has failed: %s", sandbox->id.text, reason);
    commit_regardless(&job);
}

typedef enum {
    WORK_NONE,
    WORK_DISCARD, /* of an operation that has gone elsewhere with its sandbox */
    WORK_DEATH,
    WORK_HANDOVER,
    WORK_OPERATION,
    WORK_TIMERS,
} Work;

static Work find_work_locked(const Sandbox *sandbox)
{
    if (sandbox->custody != CUSTODY_HELD)
        return STAILQ_EMPTY(&sandbox->queue) ? WORK_NONE : WORK_DISCARD;
    if (sandbox->control->is_stopping || !fleet_has_lease(sandbox->control))
        return WORK_NONE;
    if (has_died(sandbox))
        return WORK_DEATH;
    if (handover_is_due_locked(sandbox))
        return WORK_HANDOVER;
    if (!STAILQ_EMPTY(&sandbox->queue))
        return WORK_OPERATION;
    return timers_are_due_locked(sandbox) ? WORK_TIMERS : WORK_NONE;
}

/* When there is nothing to do, the worker resigns in the same step. */
static Work take_work(Sandbox *sandbox, Queued **next)
{
    LOCK(&sandbox->lock);
    Work work = find_work_locked(sandbox);

    *next = STAILQ_FIRST(&sandbox->queue);
    sandbox->has_worker = work != WORK_NONE;
    return work;
}

static void *work(void *argument)
{
    LOG_SCOPE;
    Sandbox *sandbox = argument;
    Control *control = sandbox->control;
    Queued *next;

    for (Work kind; (kind = take_work(sandbox, &next)) != WORK_NONE;) {
        telemetry_begin_work(&sandbox->id, kind == WORK_OPERATION ? next->asked_in.request : NULL);
        if (kind == WORK_OPERATION)
            run_operation(sandbox, &next->operation);
        else if (kind == WORK_DISCARD)
            dequeue(sandbox);
        else if (kind == WORK_HANDOVER)
            handover_advance(sandbox);
        else if (kind == WORK_DEATH)
            record_death(sandbox);
        else
            timers_fire(sandbox);
    }
    sandbox_unref(sandbox);
    count_worker(control, -1);
    return NULL;
}

static bool has_too_many_workers(Control *control)
{
    enum {
        WORKERS_FOR_TIMERS_MAX = 256
    };

    LOCK(&control->lock);

    return control->workers >= WORKERS_FOR_TIMERS_MAX;
}

void worker_wake(Sandbox *sandbox)
{
    Control *control = sandbox->control;
    Error err;

    {
        LOCK(&sandbox->lock);
        Work kind = sandbox->has_worker ? WORK_NONE : find_work_locked(sandbox);

        /* Operations are bounded by their queue. Timers can wait for the next tick. */
        if (kind == WORK_NONE || (kind == WORK_TIMERS && has_too_many_workers(control)))
            return;
        sandbox->has_worker = true;
        count_worker(control, 1);
    }
    /* An operation that was accepted must run, so without a thread for it the caller's will do. */
    if (thread_start(NULL, work, sandbox_ref(sandbox), &err) < 0)
        work(sandbox);
}
