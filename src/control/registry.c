#include "base/text.h"
#include "control/membership.h"

static size_t bucket_of(const char *id)
{
    size_t hash = 0;

    for (; *id; id++)
        hash = hash * 31 + (unsigned char)*id;
    return hash % REGISTRY_BUCKETS;
}

Sandbox *sandbox_new(Control *control, SandboxRecord *record)
{
    Sandbox *sandbox = allocate(sizeof *sandbox);

    *sandbox =
        (Sandbox){.control = control,
                  .references = 1,
                  .id = record->id,
                  .tenant = record->tenant,
                  .lock = PTHREAD_MUTEX_INITIALIZER,
                  .record = *record,
                  .egress = {.lock = PTHREAD_MUTEX_INITIALIZER, .policy = json_deep_copy(record->network_policy)}};
    STAILQ_INIT(&sandbox->queue);
    if (!id_is_set(&record->worker))
        sandbox->record.worker = control->worker_id;
    sandbox->accessed_at = sandbox->saved_accessed_at = record->accessed_at;
    sandbox->commanded_at = sandbox->saved_commanded_at = record->commanded_at;
    idle_policy_read(record->lifecycle, &sandbox->policy, &(Error){0});
    *record = (SandboxRecord){0};
    return sandbox;
}

Sandbox *sandbox_ref(Sandbox *sandbox)
{
    sandbox->references++;
    return sandbox;
}

void sandbox_unref(Sandbox *sandbox)
{
    if (--sandbox->references > 0)
        return;
    for (Queued *queued = STAILQ_FIRST(&sandbox->queue), *next; queued; queued = next) {
        next = STAILQ_NEXT(queued, link);
        operation_record_free(&queued->operation);
        free(queued);
    }
    if (sandbox->machine)
        (sandbox->custody == CUSTODY_GONE ? machine_destroy : machine_unref)(sandbox->machine);
    FOR_EACH (machine, sandbox->egress.machines) {
        if (*machine)
            machine_unref(*machine);
    }
    json_decref(sandbox->egress.policy);
    sandbox_record_free(&sandbox->record);
    strings_free(&sandbox->writers);
    free(sandbox);
}

void registry_add(Sandbox *sandbox)
{
    LOCK(&sandbox->control->lock);

    sandbox_ref(sandbox);
    sandbox->is_registered = true;
    LIST_INSERT_HEAD(&sandbox->control->registry[bucket_of(sandbox->id.text)], sandbox, link);
}

void registry_remove(Sandbox *sandbox)
{
    {
        LOCK(&sandbox->control->lock);

        if (!sandbox->is_registered)
            return;
        LIST_REMOVE(sandbox, link);
        sandbox->control->occupants -= sandbox->takes_room;
        sandbox->is_registered = sandbox->takes_room = false;
        notifier_notify(&sandbox->control->changed);
    }
    sandbox_unref(sandbox);
}

Sandbox *registry_find_here(Control *control, const char *id)
{
    LOCK(&control->lock);

    for (Sandbox *sandbox = LIST_FIRST(&control->registry[bucket_of(id)]); sandbox;
         sandbox = LIST_NEXT(sandbox, link)) {
        if (text_equal(sandbox->id.text, id))
            return sandbox_ref(sandbox);
    }
    return NULL;
}

static Sandbox *find(Control *control, const Id *tenant, const char *id, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(control, id);

    if (!fleet_has_lease(control))
        error_set(err, ERROR_ELSEWHERE, "this worker has lost touch with the cluster");
    else if (!sandbox)
        return adoption_find(control, tenant, id, err);
    else if (!tenant || text_equal(sandbox->tenant.text, tenant->text))
        return TAKE(sandbox);
    else
        sandbox_not_found(id, err);
    return NULL;
}

Sandbox *registry_find(const Caller *caller, const char *id, Error *err)
{
    return find(caller->control, &caller->tenant, id, err);
}

Sandbox *registry_find_any(Control *control, const char *id, Error *err)
{
    return find(control, NULL, id, err);
}

static void hold_all(Control *control, Buffer *pointers)
{
    LOCK(&control->lock);

    FOR_EACH (bucket, control->registry) {
        for (Sandbox *sandbox = LIST_FIRST(bucket); sandbox; sandbox = LIST_NEXT(sandbox, link))
            buffer_append(pointers, &(Sandbox *){sandbox_ref(sandbox)}, sizeof(Sandbox *));
    }
}

void registry_each(Control *control, void (*visit)(Sandbox *sandbox, void *context), void *context)
{
    AUTO_BUFFER Buffer pointers = {0};

    hold_all(control, &pointers);
    for (size_t i = 0; i < pointers.size / sizeof(Sandbox *); i++) {
        AUTO(sandbox_unref) Sandbox *sandbox = ((Sandbox **)(void *)pointers.data)[i];

        visit(sandbox, context);
    }
}

Shape sandbox_shape(const SandboxRecord *record)
{
    return (Shape){record->runtime,
                   record->image,
                   {(uint32_t)record->vcpus, (uint32_t)record->memory_mib, (uint32_t)record->disk_mib}};
}

int sandbox_not_found(const char *id, Error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "sandbox %s not found", id);
}

int sandbox_elsewhere(const char *id, Error *err)
{
    return error_set(err, ERROR_ELSEWHERE, "sandbox %s is on another worker, or on its way there", id);
}

int sandbox_not_running(const SandboxRecord *record, Error *err)
{
    const char *state = SANDBOX_STATE_NAMES[record->state];

    if (record->state == SANDBOX_DELETED)
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s was deleted", record->id.text);
    if (record->state == SANDBOX_FAILED)
        error_set(err, ERROR_CONFLICT, "sandbox %s has failed: %s", record->id.text, record->failure);
    else
        error_set(err, ERROR_CONFLICT, "sandbox %s is %s", record->id.text, state);
    error_add_detail(err, "reason", "sandbox_not_running");
    error_add_detail(err, "state", "%s", state);
    return -1;
}
