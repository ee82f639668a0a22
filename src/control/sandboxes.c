#include "control/sandboxes.h"

#include "base/text.h"
#include "control/internal.h"
#include "control/templates.h"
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

static int describe(const Caller *caller, const SandboxSpec *spec, SandboxRecord *record, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord template = {0};
    MachineSize size = spec->size;
    int64_t now = clock_wall();

    if (spec->name && strlen(spec->name) > NAME_MAX_BYTES)
        return error_field(err, ERROR_INVALID, "name", "name is longer than %d bytes", NAME_MAX_BYTES);
    if (check_env(spec->env, false, err) < 0 || check_metadata(spec->metadata, err) < 0 ||
        check_size(caller->control, &size, err) < 0)
        return -1;
    /* The request is what is wrong, and not its URL. */
    if (template_resolve(caller, spec->template, &template, err) < 0) {
        error_add_detail(err, "field", "template");
        return err->kind == ERROR_NOT_FOUND ? error_as(err, ERROR_INVALID) : -1;
    }
    *record = (SandboxRecord){
        .id = id_generate("sbx_"),
        .tenant = caller->tenant,
        .name = text_duplicate(spec->name),
        .template = text_printf("%s:%s", template.name, template.tag),
        .image = template.image,
        .runtime = caller->control->config.runtime,
        .vcpus = size.vcpus,
        .memory_mib = size.memory_mib,
        .disk_mib = size.disk_mib,
        .config = merge_env(template.config, spec->env),
        .metadata = spec->metadata ? json_deep_copy(spec->metadata) : json_object(),
        .created_at = now,
        .updated_at = now,
    };
    return 0;
}

int sandbox_create(const Caller *caller, const SandboxSpec *spec, const RequestKey *key, OperationRecord *operation,
                   Error *err)
{
    SandboxRecord record;
    int seen = operation_replay(caller->control, key, operation, err);

    if (seen != 0 || describe(caller, spec, &record, err) < 0)
        return seen > 0 ? 0 : -1;

    AUTO(sandbox_unref) Sandbox *sandbox = sandbox_new(caller->control, &record);

    return operation_submit(sandbox, ACTION_CREATE, NULL, key, operation, err);
}

int sandbox_act(const Caller *caller, const char *id, Action action, const RequestKey *key, OperationRecord *operation,
                Error *err)
{
    int seen = operation_replay(caller->control, key, operation, err);
    AUTO(sandbox_unref) Sandbox *sandbox = seen == 0 ? registry_find(caller, id, err) : NULL;

    if (!sandbox)
        return seen > 0 ? 0 : -1;
    return operation_submit(sandbox, action, NULL, key, operation, err);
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
    return !filter->state || text_equal(filter->state, SANDBOX_STATE_NAMES[record->state]);
}

int sandbox_list(const Caller *caller, const SandboxFilter *filter, const Page *page, Records *records, Error *err)
{
    Page next = {page->created_at, page->id, filter->metadata || filter->state ? LIST_BATCH : page->limit};

    for (bool more = true; more && records->count < page->limit;) {
        AUTO_RECORDS Records batch = {0};

        if (store_list_sandboxes(caller->control->store, caller->tenant.text, &next, &batch, err) < 0)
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

    if (visit_open(caller, id, &visit, err) < 0 || agent_ask(visit.machine, &frame, AGENT_TIMEOUT, err) < 0)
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
    };
    return 0;
}
