/* The jobs that capture a sandbox: into the vault, or into forks. Each can be run again after a crash. */
#include "base/text.h"
#include "control/egress.h"
#include "control/membership.h"
#include "control/operations.h"
#include "control/snapshots.h"
#include "store/fleet.h"

int job_find_rest(Job *job, SnapshotRecord *record, Error *err)
{
    int found = store_find_snapshot(job->control->store, job->next.tenant.text, job->next.rest.text, record, err);

    return found == 0 ? error_set(err, ERROR_INTERNAL, "its snapshot is not in the records") : MIN(found, 0);
}

int snapshot_find_last(Control *control, const Id *sandbox, SnapshotRecord *record, Error *err)
{
    int found = store_find_last_snapshot(control->store, sandbox->text, record, err);

    if (found == 0)
        return error_set(err, ERROR_PRECONDITION, "the worker of sandbox %s was lost, and it has no snapshot",
                         sandbox->text);
    return MIN(found, 0);
}

static Snapshot *capture(Job *job, const Id *id, bool runs_on, Error *err)
{
    Id hostname = hostname_of(&job->next.id);
    bool is_paused = job->next.settled == SANDBOX_PAUSED;

    if (!state_holds_memory(job->next.settled))
        return machine_capture_disk(job->machine, id, err);
    return machine_capture(job->machine, id, &(CaptureOptions){is_paused, runs_on && !is_paused ? hostname.text : NULL},
                           err);
}

/* Whoever starts from a snapshot is as confined as its sandbox was, but gets none of its credentials. */
static json_t *config_to_hand_on(Job *job)
{
    json_t *config = json_deep_copy(job->next.config), *policy = sandbox_policy(job->sandbox);

    json_object_del(config, CONFIG_NETWORK_POLICY);
    if (policy) {
        json_object_del(policy, "network_credential_rules");
        json_set(config, CONFIG_NETWORK_POLICY, policy);
    }
    return config;
}

static void describe(Job *job, const Id *id, bool is_rest, const Receipt *receipt)
{
    const SandboxRecord *sandbox = &job->next;

    job->snapshot = (SnapshotRecord){
        .id = *id,
        .tenant = sandbox->tenant,
        .sandbox = sandbox->id,
        .name = text_duplicate(json_get_text(job->operation->arguments, "name")),
        .is_rest = is_rest,
        .manifest = receipt->manifest,
        .size = (int64_t)receipt->size,
        .template = text_duplicate(sandbox->template),
        .image = sandbox->image,
        .runtime = sandbox->runtime,
        .processor = node_processor_for(&sandbox->runtime),
        .vcpus = sandbox->vcpus,
        .memory_mib = sandbox->memory_mib,
        .disk_mib = sandbox->disk_mib,
        .config = config_to_hand_on(job),
        .created_at = clock_wall(),
    };
}

int job_take_snapshot(Job *job, const Id *id, bool is_rest, Error *err)
{
    Control *control = job->control;
    const char *tenant = job->next.tenant.text;
    bool is_free = operation_is_move(job->operation);
    uint64_t budget = UINT64_MAX;
    Receipt receipt;

    if (!is_free && quota_storage_left(control->store, tenant, &budget, err) < 0)
        return -1;

    AUTO(snapshot_unref) Snapshot *snapshot = capture(job, id, !is_rest, err);

    if (!snapshot)
        return -1;
    job->deposit = storage_open_deposit(control, &job->next, budget);

    int result = snapshot_store(snapshot, job->deposit, &receipt, err);

    Error refusal;

    /* What a failed deposit wrote counts too, until it is collected. Others may have stored as much meanwhile. */
    if (quota_charge_storage(control->store, tenant, receipt.added, &refusal) < 0 && result == 0 && !is_free) {
        *err = refusal;
        result = -1;
    }
    /* A user's snapshot stays ready to map, since it is there to be started from. */
    if (result < 0 || is_rest)
        node_drop_snapshot(control->node, id);
    if (result < 0)
        return -1;
    describe(job, id, is_rest, &receipt);
    return 0;
}

int job_stow_disk(Job *job, Error *err)
{
    Id id = id_generate(SNAPSHOT_PREFIX);

    if (job_take_snapshot(job, &id, true, err) < 0)
        return -1;
    job->snapshot.is_for_boot = true;
    job->next.rest = id;
    job->machine = NULL;
    return 0;
}

int job_checkpoint(Job *job, Error *err)
{
    const json_t *arguments = job->operation->arguments;
    Id id = id_of(json_get_text(arguments, "snapshot_id"));

    if (job->machine ? job_take_snapshot(job, &id, false, err) < 0 : job_find_rest(job, &job->snapshot, err) < 0)
        return -1;
    if (!job->machine) {
        job->snapshot.id = id;
        job->snapshot.is_rest = false;
        job->snapshot.name = text_duplicate(json_get_text(arguments, "name"));
        job->snapshot.created_at = clock_wall();
        json_decref(job->snapshot.config);
        job->snapshot.config = config_to_hand_on(job);
    }
    job->snapshot.origin = job->next.origin;
    job->next.origin = id;
    if (job->machine)
        fleet_note_holding(job->control, &job->next.tenant, id.text);
    job->snapshot.is_for_boot = json_is_true(json_object_get(arguments, "for_boot"));
    json_set(job->result, "snapshot_id", json_text(id.text));
    return 0;
}

Id fork_capture_id(const OperationRecord *operation)
{
    Id id = {0};

    TEXT_FORMAT(id.text, KEPT_SNAPSHOT_PREFIX "%s", operation->id.text);
    return id;
}

/* Each child's create has a request key made from the fork's id, so a second run finds the children of the first. */
static int submit_child(Job *job, int index, const Id *capture_id, OperationRecord *creation, Error *err)
{
    json_t *metadata = json_object_get(job->operation->arguments, "metadata");
    json_t *policy = json_object_get(job->operation->arguments, "network_policy");
    const SandboxRecord *parent = &job->next;
    RequestKey key = {.hash = *capture_id};
    int64_t now = clock_wall();
    SandboxRecord record = {
        .id = id_generate("sbx_"),
        .tenant = parent->tenant,
        .template = text_duplicate(parent->template),
        .image = parent->image,
        .runtime = parent->runtime,
        .vcpus = parent->vcpus,
        .memory_mib = parent->memory_mib,
        .disk_mib = parent->disk_mib,
        .config = json_deep_copy(parent->config),
        .metadata = json_deep_copy(metadata ? metadata : parent->metadata),
        .ingress = json_deep_copy(parent->ingress),
        .parent = parent->id,
        .origin = parent->origin,
        .term = term_for_fork(job),
        .lifecycle = json_deep_copy(parent->lifecycle),
        .network_policy = policy ? json_deep_copy(policy) : sandbox_policy(job->sandbox),
        .accessed_at = now,
        .commanded_at = now,
        .deletes_at = parent->deletes_at,
        .created_at = now,
        .updated_at = now,
    };
    AUTO(sandbox_unref) Sandbox *child = sandbox_new(job->control, &record);

    TEXT_FORMAT(key.key.text, "%s-%d", capture_id->text, index);
    return operation_submit(child, ACTION_CREATE, json_pack("{ss}", "capture", capture_id->text), &key, creation, err);
}

static json_t *failure_json(ErrorKind kind, const char *message)
{
    return json_pack("{ss so}", "error_kind", ERROR_KIND_NAMES[kind], "error", json_text(message));
}

static int collect_children(Job *job, const Records *creations, json_t *results, Error *err)
{
    TIMED(PHASE_CHILDREN);
    Caller caller = {.control = job->control, .tenant = job->next.tenant};

    for (size_t i = 0; i < creations->count; i++) {
        OperationRecord *creation = (OperationRecord *)creations->items + i;

        while (!operation_has_ended(creation)) {
            if (job->control->is_stopping)
                return error_set(err, ERROR_UNAVAILABLE, "the server is stopping");
            if (operation_wait(&caller, creation, OPERATION_SUCCEEDED, MINUTES(1), err) < 0)
                return -1;
        }
        json_array_insert_new(results, i,
                              creation->error ? failure_json(creation->error_kind, creation->error)
                                              : json_pack("{ss}", "sandbox_id", creation->sandbox.text));
    }
    return 0;
}

static Snapshot *capture_for_forks(Job *job, const Id *id, Error *err)
{
    AUTO_RECORD(snapshot_record) SnapshotRecord rest = {0};

    if (job->machine)
        return capture(job, id, true, err);
    return job_find_rest(job, &rest, err) < 0 ? NULL : snapshot_load_as(job->control, &rest, id, err);
}

/* The parent stands still only for the capture. That never goes to the vault: the children map it, and then it is
 * dropped. */
int job_fork(Job *job, Error *err)
{
    Id id = fork_capture_id(job->operation);
    AUTO(snapshot_unref) Snapshot *point = capture_for_forks(job, &id, err);
    AUTO_RECORDS Records creations = {0};
    json_t *results = json_array();

    json_set(job->result, "results", results);
    if (!point)
        return -1;
    for (int i = 0; i < json_get_number(job->operation->arguments, "count"); i++) {
        AUTO_RECORD(operation_record) OperationRecord creation = {0};

        if (submit_child(job, i, &id, &creation, err) == 0)
            records_add(&creations, &OPERATIONS, &creation);
        else if (job->control->is_stopping)
            return -1;
        else
            json_array_append_new(results, failure_json(err->kind, err->message));
    }

    int result = collect_children(job, &creations, results, err);

    if (result == 0 || !job->control->is_stopping)
        node_drop_snapshot(job->control->node, &id);
    return result;
}
