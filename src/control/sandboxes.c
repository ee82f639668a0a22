#include "control/sandboxes.h"

#include "base/text.h"
#include "control/egress.h"
#include "control/internal.h"
#include "control/snapshots.h"
#include "node/agent.h"

enum {
    NAME_MAX_BYTES = 256,
    LIST_BATCH = 256,
};

static json_t *merge_env(const json_t *template_config, json_t *env)
{
    json_t *config = json_deep_copy(template_config);
    AUTO(json_decref) json_t *own = json_pack("{sO*}", "env", env);

    json_object_update_recursive(config, own);
    return config;
}

static int check_spec(const SandboxSpec *spec, Error *err)
{
    if (spec->name && strlen(spec->name) > NAME_MAX_BYTES)
        return error_field(err, ERROR_INVALID, "name", "name is longer than %d bytes", NAME_MAX_BYTES);
    if (spec->from_disk && !id_is_valid(spec->template, SNAPSHOT_PREFIX))
        return error_field(err, ERROR_INVALID, "from_disk", "from_disk needs a snapshot's id as the template");
    if (check_env(spec->env, false, err) < 0 || check_metadata(spec->metadata, err) < 0 ||
        check_ingress(spec->ingress, err) < 0)
        return -1;
    return idle_policy_read(spec->lifecycle, &(IdlePolicy){0}, err);
}

/* Takes the policy. */
static SandboxRecord describe(const Caller *caller, const SandboxSpec *spec, const Source *source, json_t *policy)
{
    int64_t now = clock_wall();

    return (SandboxRecord){
        .id = id_generate("sbx_"),
        .tenant = caller->tenant,
        .name = text_duplicate(spec->name),
        .template = text_duplicate(source->template),
        .image = source->shape.image,
        .runtime = source->shape.runtime,
        .vcpus = source->shape.size.vcpus,
        .memory_mib = source->shape.size.memory_mib,
        .disk_mib = source->shape.size.disk_mib,
        .config = merge_env(source->config, spec->env),
        .ingress = json_deep_copy(spec->ingress),
        .metadata = spec->metadata ? json_deep_copy(spec->metadata) : json_object(),
        .lifecycle = spec->lifecycle ? json_deep_copy(spec->lifecycle) : idle_policy_default(),
        .network_policy = policy,
        .accessed_at = now,
        .commanded_at = now,
        .deletes_at = spec->max_lifetime ? now + spec->max_lifetime : 0,
        .term = term_json(spec->term),
        .created_at = now,
        .updated_at = now,
    };
}

int sandbox_create(const Caller *caller, const SandboxSpec *spec, const RequestKey *key, OperationRecord *operation,
                   Error *err)
{
    AUTO_SOURCE Source source = {0};
    json_t *policy = NULL;
    int seen = operation_replay(caller->control, key, operation, err);

    if (seen != 0 || check_spec(spec, err) < 0 ||
        source_resolve(caller, spec->template, spec->size, &source, err) < 0 ||
        egress_choose_policy(caller, spec->network_policy, source.config, &policy, err) < 0)
        return seen > 0 ? 0 : -1;

    SandboxRecord record = describe(caller, spec, &source, policy);
    AUTO(sandbox_unref) Sandbox *sandbox = sandbox_new(caller->control, &record);
    json_t *arguments = id_is_set(&source.snapshot.id)
                            ? json_pack("{ss sb}", "snapshot", source.snapshot.id.text, "from_disk", spec->from_disk)
                            : NULL;

    return operation_submit(sandbox, ACTION_CREATE, arguments, key, operation, err);
}

int sandbox_act(const Caller *caller, const char *id, Action action, const RequestKey *key, OperationRecord *operation,
                Error *err)
{
    return operation_request(caller, id, action, NULL, key, operation, err);
}

static bool changes_size(const SandboxRecord *record, MachineSize size)
{
    return (size.vcpus && size.vcpus != record->vcpus) || (size.memory_mib && size.memory_mib != record->memory_mib);
}

/* The rest of an update must not be bound to fail once the policy has changed. */
static int check_resizable(Sandbox *sandbox, MachineSize size, Error *err)
{
    LOCK(&sandbox->lock);

    if (changes_size(&sandbox->record, size) && sandbox_expected_state_locked(sandbox) != SANDBOX_STOPPED)
        return error_set(err, ERROR_CONFLICT, "a guest cannot change size while it has its memory: stop it first");
    return 0;
}

/* Gives 1 if that was all of the update, which then has its operation. A repeated request sets nothing again. */
static int update_policy(const Caller *caller, const char *id, const SandboxChange *change, const RequestKey *key,
                         OperationRecord *operation, Error *err)
{
    int seen = operation_replay(caller->control, key, operation, err);
    AUTO(sandbox_unref) Sandbox *sandbox = seen == 0 ? registry_find(caller, id, err) : NULL;

    if (!sandbox)
        return seen > 0 ? 1 : -1;
    if (check_resizable(sandbox, change->size, err) < 0 ||
        sandbox_set_policy(caller, id, change->network_policy, err) < 0)
        return -1;
    if (change->metadata || change->lifecycle || change->size.vcpus || change->size.memory_mib)
        return 0;
    return operation_record_done(sandbox, ACTION_UPDATE, key, operation, err) < 0 ? -1 : 1;
}

int sandbox_update(const Caller *caller, const char *id, const SandboxChange *change, const RequestKey *key,
                   OperationRecord *operation, Error *err)
{
    MachineSize checked = change->size;

    if (change->size.disk_mib)
        return error_field(err, ERROR_INVALID, "resources.disk_mib", "a sandbox's disk cannot change size");
    if (check_metadata(change->metadata, err) < 0 || idle_policy_read(change->lifecycle, &(IdlePolicy){0}, err) < 0 ||
        check_size(caller->control, &checked, err) < 0)
        return -1;

    int is_done = change->sets_policy ? update_policy(caller, id, change, key, operation, err) : 0;

    if (is_done != 0)
        return MIN(is_done, 0);
    return operation_request(caller, id, ACTION_UPDATE,
                             json_pack("{sO* sO* sI sI}", "metadata", change->metadata, "lifecycle", change->lifecycle,
                                       "vcpus", (json_int_t)change->size.vcpus, "memory_mib",
                                       (json_int_t)change->size.memory_mib),
                             key, operation, err);
}

int sandbox_set_timeout(const Caller *caller, const char *id, int64_t timeout, const RequestKey *key,
                        OperationRecord *operation, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    IdlePolicy policy;

    if (sandbox_get(caller, id, &record, err) < 0 || idle_policy_read(record.lifecycle, &policy, err) < 0)
        return -1;
    if (record.term && policy.stage_count == 0)
        return sandbox_set_term(caller, id, timeout, key, operation, err);
    if (!idle_policy_only_stage(&policy))
        return error_set(err, ERROR_PRECONDITION,
                         "the sandbox's auto_lifecycle has no single idle timeout to set: PATCH it");

    AUTO(json_decref) json_t *simple = idle_policy_simple(timeout, policy.stages[0].action);

    json_object_set(json_array_get(json_object_get(record.lifecycle, "stages"), 0), "at",
                    json_object_get(json_array_get(json_object_get(simple, "stages"), 0), "at"));
    while (json_array_remove(json_object_get(record.lifecycle, "stages"), 1) == 0)
        continue;
    return sandbox_update(caller, id, &(SandboxChange){.lifecycle = record.lifecycle}, key, operation, err);
}

int64_t sandbox_idle_deadline(const Caller *caller, const char *id)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(caller->control, id);

    if (!sandbox)
        return 0;

    LOCK(&sandbox->lock);

    return timers_next_stage_locked(sandbox);
}

int sandbox_check_size(const Caller *caller, MachineSize size, Error *err)
{
    return check_size(caller->control, &size, err);
}

int sandbox_get(const Caller *caller, const char *id, SandboxRecord *record, Error *err)
{
    int found = store_find_sandbox(caller->control->store, caller->tenant.text, id, record, err);

    return found == 0 ? sandbox_not_found(id, err) : MIN(found, 0);
}

static bool matches(const SandboxRecord *record, const SandboxFilter *filter)
{
    const char *key;
    const json_t *wanted;

    json_object_foreach ((json_t *)filter->metadata, key, wanted) {
        const json_t *value = json_object_get(record->metadata, key);
        AUTO(free)
        char *text = json_is_string(value) || !value ? text_duplicate(json_string_value(value)) : json_canonical(value);

        if (!text_equal(text, json_string_value(wanted)))
            return false;
    }
    return (!filter->state || text_equal(filter->state, SANDBOX_STATE_NAMES[record->state])) &&
           (!filter->accepts || filter->accepts(filter->context, record));
}

int sandbox_list(const Caller *caller, const SandboxFilter *filter, const Page *page, Records *records, Error *err)
{
    Page next = {page->created_at, page->id,
                 filter->metadata || filter->state || filter->accepts ? LIST_BATCH : page->limit};

    for (bool more = true; more && records->count < page->limit;) {
        AUTO_RECORDS Records batch = {0};

        if ((filter->from_oldest ? store_list_sandboxes_from_oldest : store_list_sandboxes)(
                caller->control->store, caller->tenant.text, &next, &batch, err) < 0)
            return -1;
        more = batch.count == next.limit;
        for (size_t i = 0; i < batch.count && records->count < page->limit; i++) {
            SandboxRecord *record = (SandboxRecord *)batch.items + i;

            next.created_at = record->created_at;
            next.id = record->id;
            if (matches(record, filter))
                records_add(records, &SANDBOXES, record);
        }
    }
    return 0;
}

int sandbox_stats(const Caller *caller, const char *id, SandboxStats *stats, Error *err)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_FRAME Frame frame = {.type = REQUEST_STATS};

    if (visit_open(caller, id, FOR_LOOKING, &visit, err) < 0 ||
        agent_ask(visit.machine, &frame, AGENT_TIMEOUT, err) < 0)
        return -1;
    *stats = (SandboxStats){
        .vcpus = machine_shape(visit.machine)->size.vcpus,
        .cpu_used = agent_number(&frame, FIELD_CPU_USED),
        .memory_max = agent_number(&frame, FIELD_MEMORY_MAX),
        .memory_used = agent_number(&frame, FIELD_MEMORY_USED),
        .pids_max = agent_number(&frame, FIELD_PIDS_MAX),
        .pids_used = agent_number(&frame, FIELD_PIDS_USED),
        .disk_max = agent_number(&frame, FIELD_DISK_MAX),
        .disk_used = agent_number(&frame, FIELD_DISK_USED),
        .bytes_sent = agent_number(&frame, FIELD_BYTES_SENT),
        .bytes_received = agent_number(&frame, FIELD_BYTES_RECEIVED),
        .gateway = machine_egress_counters(visit.machine),
    };
    return 0;
}
