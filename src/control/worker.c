/*
 * Carries out a sandbox's operations, so that a crash at any point loses nothing.
 *
 * A job does its work on the side, and then one transaction makes the result the sandbox's. Until then the record says
 * what it said before, any new machine belongs to nobody and is swept away at the next start, and the operation is
 * still unfinished and will be run again.
 */
#include "base/log.h"
#include "base/text.h"
#include "control/internal.h"

static void count(Control *control, size_t *counter, int change)
{
    LOCK(&control->lock);

    *counter += (size_t)change;
    notifier_notify(&control->changed);
}

void worker_enqueue_locked(Sandbox *sandbox, OperationRecord *operation)
{
    Queued *queued = allocate(sizeof *queued);

    record_copy(&OPERATIONS, operation, &queued->operation);
    STAILQ_INSERT_TAIL(&sandbox->queue, queued, link);
    count(sandbox->control, &sandbox->control->queued, 1);
}

static void dequeue(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);
    Queued *queued = STAILQ_FIRST(&sandbox->queue);

    STAILQ_REMOVE_HEAD(&sandbox->queue, link);
    operation_record_free(&queued->operation);
    free(queued);
    count(sandbox->control, &sandbox->control->queued, -1);
    notifier_notify(&sandbox->changed);
}

static int write_records(const Job *job, Error *err)
{
    Database *store = job->control->store;
    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);

    if (!transaction || (job->operation && table_put(store, &OPERATIONS, job->operation, err) < 0))
        return -1;
    if ((job->next.state == SANDBOX_DELETED ? store_delete_sandbox(store, job->next.id.text, err)
                                            : table_put(store, &SANDBOXES, &job->next, err)) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static void publish_locked(Job *job)
{
    Sandbox *sandbox = job->sandbox;

    sandbox_record_free(&sandbox->record);
    record_copy(&SANDBOXES, &job->next, &sandbox->record);
    sandbox->machine = job->machine;
    notifier_notify(&sandbox->changed);
}

/* Makes the job's record, machine and operation the truth. */
static int commit(Job *job, Error *err)
{
    LOCK(&job->sandbox->lock);

    job->next.machine = job->machine ? *machine_id(job->machine) : (Id){0};
    job->next.updated_at = clock_wall();
    if (write_records(job, err) < 0)
        return -1;
    publish_locked(job);
    return 0;
}

/* For what has happened whether or not it can be written down, as on a full disk. It is tried until it can. */
static void commit_regardless(Job *job)
{
    enum {
        RETRY = 1000
    };
    Error err;

    for (int attempt = 0; commit(job, &err) < 0; attempt++) {
        if (attempt == 0)
            log_error("sandbox %s: %s", job->next.id.text, err.message);
        if (wait_pause(RETRY, wait_or_cancel(WAIT_FOREVER, job->control->stop_fd), &err) < 0) {
            LOCK(&job->sandbox->lock);

            publish_locked(job);
            return;
        }
    }
}

#define AUTO_JOB __attribute__((cleanup(job_close)))

static Job job_open(Sandbox *sandbox, OperationRecord *operation)
{
    Job job = {.control = sandbox->control, .sandbox = sandbox, .operation = operation, .machine = sandbox->machine};

    record_copy(&SANDBOXES, &sandbox->record, &job.next);
    return job;
}

static void job_close(Job *job)
{
    sandbox_record_free(&job->next);
}

static void end_operation(OperationRecord *operation, SandboxState state, const Error *failure)
{
    operation->state = failure ? OPERATION_FAILED : OPERATION_SUCCEEDED;
    operation->completed_at = clock_wall();
    if (failure) {
        operation->error_kind = failure->kind;
        operation->error = text_duplicate(failure->message);
    } else {
        operation->result = operation->result ? operation->result : json_object();
        json_object_set_new(operation->result, "state", json_string(SANDBOX_STATE_NAMES[state]));
    }
}

static int run_job(Job *job, const Transition *transition, Error *err)
{
    Machine *old = job->machine;

    job->operation->state = OPERATION_RUNNING;
    job->operation->started_at = clock_wall();
    job->next.state = transition->via;
    /* A delete must work on a full disk, and makes room. */
    if ((commit(job, err) < 0 && transition->to != SANDBOX_DELETED) ||
        (transition->run && transition->run(job, err) < 0))
        return -1;
    job->next.state = job->next.settled = transition->to;
    end_operation(job->operation, transition->to, NULL);
    if (transition->to != SANDBOX_DELETED)
        return commit(job, err);
    if (old)
        machine_destroy(machine_ref(old));
    job->machine = NULL;
    commit_regardless(job);
    if (old)
        machine_unref(old);
    return 0;
}

/* The sandbox is as it was; and one that never came to be is no more. */
static void undo_job(Job *failed, Error *why)
{
    Sandbox *sandbox = failed->sandbox;
    AUTO_JOB Job job = job_open(sandbox, failed->operation);

    if (failed->machine && failed->machine != sandbox->machine)
        machine_destroy(failed->machine);
    error_wrap(why, "cannot %s %s", ACTION_NAMES[job.operation->action], sandbox->id.text);
    log_warning("%s", why->message);
    if (job.next.settled == SANDBOX_CREATING)
        job.next.settled = SANDBOX_DELETED;
    job.next.state = job.next.settled;
    end_operation(job.operation, job.next.state, why);
    commit_regardless(&job);
}

static void run_operation(Sandbox *sandbox, OperationRecord *operation)
{
    const Transition *transition = transition_find(operation->action, sandbox->record.settled);
    bool existed = sandbox->record.settled != SANDBOX_DELETED;
    AUTO_JOB Job job = job_open(sandbox, operation);
    Error err;

    if ((transition ? run_job(&job, transition, &err) : sandbox_not_running(&sandbox->record, &err)) < 0)
        undo_job(&job, &err);
    else
        log_info("sandbox %s: %s, now %s", sandbox->id.text, ACTION_NAMES[operation->action],
                 SANDBOX_STATE_NAMES[job.next.state]);
    dequeue(sandbox);
    if (existed && sandbox->record.settled == SANDBOX_DELETED)
        registry_remove(sandbox);
}

static bool has_died(const Sandbox *sandbox)
{
    return sandbox->machine && sandbox->record.settled != SANDBOX_FAILED && !machine_is_alive(sandbox->machine);
}

/* The machine's files stay, since its disk may hold the only copy of someone's work. */
static void record_death(Sandbox *sandbox)
{
    AUTO_JOB Job job = job_open(sandbox, NULL);
    char reason[ERROR_MESSAGE_MAX];

    job.next.workload_failed = machine_explain_death(sandbox->machine, reason, sizeof reason);
    free(job.next.failure);
    job.next.failure = text_duplicate(reason);
    job.next.state = job.next.settled = SANDBOX_FAILED;
    log_warning("sandbox %s has failed: %s", sandbox->id.text, reason);
    commit_regardless(&job);
}

static bool has_work_locked(const Sandbox *sandbox)
{
    return !sandbox->control->is_stopping && (has_died(sandbox) || !STAILQ_EMPTY(&sandbox->queue));
}

/* Gives false, and resigns in the same step, when there is nothing to do. */
static bool take_work(Sandbox *sandbox, Queued **next)
{
    LOCK(&sandbox->lock);

    *next = has_died(sandbox) ? NULL : STAILQ_FIRST(&sandbox->queue);
    return sandbox->has_worker = has_work_locked(sandbox);
}

static void *work(void *argument)
{
    Sandbox *sandbox = argument;
    Control *control = sandbox->control;

    for (Queued *next; take_work(sandbox, &next);) {
        if (next)
            run_operation(sandbox, &next->operation);
        else
            record_death(sandbox);
    }
    sandbox_unref(sandbox);
    count(control, &control->workers, -1);
    return NULL;
}

void worker_wake(Sandbox *sandbox)
{
    Control *control = sandbox->control;
    Error err;

    {
        LOCK(&sandbox->lock);

        if (sandbox->has_worker || !has_work_locked(sandbox))
            return;
        sandbox->has_worker = true;
        count(control, &control->workers, 1);
    }
    /* An operation that was accepted must run, so without a thread for it the caller's will do. */
    if (thread_start(NULL, work, sandbox_ref(sandbox), &err) < 0)
        work(sandbox);
}
