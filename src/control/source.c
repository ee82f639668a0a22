#include "control/source.h"

#include "base/text.h"
#include "control/snapshots.h"
#include "control/start.h"
#include "control/templates.h"

typedef struct {
    Control *control;
    const json_t *config;
    Build *build;
} Preparation;

Id hostname_of(const Id *sandbox)
{
    Id name = *sandbox;

    *strchr(name.text, '_') = '-';
    return name;
}

Shape snapshot_shape(const SnapshotRecord *record)
{
    return (Shape){record->runtime,
                   record->image,
                   {(uint32_t)record->vcpus, (uint32_t)record->memory_mib, (uint32_t)record->disk_mib}};
}

void source_free(Source *source)
{
    free(source->template);
    json_decref(source->config);
    snapshot_record_free(&source->snapshot);
}

static int resolve_snapshot(const Caller *caller, const char *id, MachineSize size, Source *source, Error *err)
{
    if (snapshot_get(caller, id, &source->snapshot, err) < 0)
        return -1;
    source->shape = snapshot_shape(&source->snapshot);
    source->template = text_duplicate(source->snapshot.template);
    source->config = json_incref(source->snapshot.config);

    const MachineSize *own = &source->shape.size;

    if ((size.vcpus && size.vcpus != own->vcpus) || (size.memory_mib && size.memory_mib != own->memory_mib) ||
        (size.disk_mib && size.disk_mib != own->disk_mib))
        return error_field(err, ERROR_INVALID, "resources",
                           "a sandbox has the size of its snapshot: leave resources out");
    return 0;
}

int source_of_image(Control *control, const Id *owner, const Id *image, const json_t *config, MachineSize size,
                    Source *source, Error *err)
{
    const json_t *resources = json_object_get(config, "resources");

    size.vcpus = size.vcpus ? size.vcpus : (uint32_t)json_get_number(resources, "vcpu");
    size.memory_mib = size.memory_mib ? size.memory_mib : (uint32_t)json_get_number(resources, "memory_mib");
    size.disk_mib = size.disk_mib ? size.disk_mib : (uint32_t)json_get_number(resources, "disk_mib");
    if (check_size(control, &size, err) < 0)
        return -1;
    source->shape = (Shape){control->config.runtime, *image, size};
    source->config = start_settle(config, owner);
    return 0;
}

static int resolve_template(const Caller *caller, const char *reference, MachineSize size, Source *source, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord template = {0};

    if (template_resolve(caller, reference, &template, err) < 0)
        return -1;
    source->template = template_reference(&template);
    if (source_of_image(caller->control, &template.tenant, &template.image, template.config, size, source, err) < 0)
        return -1;
    json_set(source->config, CONFIG_RELEASE, json_text(template.digest.text));
    return 0;
}

int source_resolve(const Caller *caller, const char *reference, MachineSize size, Source *source, Error *err)
{
    if ((id_is_valid(reference, SNAPSHOT_PREFIX) ? resolve_snapshot : resolve_template)(caller, reference, size, source,
                                                                                        err) == 0)
        return 0;
    if (err->detail_count == 0)
        error_add_detail(err, "field", "template");
    /* The request is what is wrong, and not its URL. */
    return err->kind == ERROR_NOT_FOUND ? error_as(err, ERROR_INVALID) : -1;
}

static int prepare(void *context, Machine *machine, Error *err)
{
    const Preparation *preparation = context;

    return start_template(preparation->control, machine, preparation->config, preparation->build, err);
}

static WarmUp recipe_of(Preparation *preparation)
{
    WarmUp warm_up = warm_up_of(preparation->config);

    if (start_is_wanted(preparation->config)) {
        warm_up.prepare = prepare;
        warm_up.context = preparation;
        warm_up.recipe = start_digest(preparation->config);
    }
    return warm_up;
}

BootSnapshot source_find_boot(Control *control, const Source *source)
{
    Preparation preparation = {control, source->config, NULL};
    WarmUp warm_up = recipe_of(&preparation);

    return node_find_boot_snapshot(control->node, &source->shape, &warm_up);
}

Snapshot *source_boot(Control *control, const Source *source, Build *build, Error *err)
{
    TIMED(PHASE_LOAD);
    Preparation preparation = {control, source->config, build};
    WarmUp warm_up = recipe_of(&preparation);

    return node_boot_snapshot(control->node, &source->shape, &warm_up, err);
}

Id source_id(Control *control, const Source *source)
{
    return id_is_set(&source->snapshot.id) ? source->snapshot.id : source_find_boot(control, source).id;
}

Snapshot *snapshot_load_as(Control *control, const SnapshotRecord *record, const Id *id, Error *err)
{
    TIMED(PHASE_LOAD);
    Source template = {.shape = snapshot_shape(record), .config = record->config};
    StoredSnapshot stored = {control->vault, record->tenant.text, record->manifest,
                             .like = source_find_boot(control, &template).id};
    Snapshot *snapshot = NULL;

    if (node_check_restorable(control->node, &record->runtime, record->processor, err) == 0)
        snapshot = node_load_snapshot(control->node, id, &stored, err);
    if (snapshot || err->kind != ERROR_PRECONDITION)
        return snapshot;

    Error why = *err;

    error_set(err, ERROR_PRECONDITION,
              "the snapshot cannot be restored: %s. To boot from its disk, without its processes, %s", why.message,
              record->is_rest ? "stop the sandbox and start it (:stop, :start)" : "add \"from_disk\": true");
    return NULL;
}

Machine *machine_start_from(Control *control, const Shape *shape, Snapshot *snapshot, Sandbox *owner,
                            const char *hostname, Error *err)
{
    AUTO_ADMISSION Admission admission = {0};
    AUTO(machine_destroy) Machine *machine = NULL;

    if (admission_enter(control, owner, &admission, err) < 0 ||
        !(machine = machine_restore(control->node, shape, snapshot, err)) ||
        (owner && egress_attach(owner, machine, err) < 0) || machine_greet(machine, hostname, err) < 0)
        return NULL;
    return TAKE(machine);
}

Machine *source_start(Control *control, const Source *source, Sandbox *owner, const char *hostname, Error *err)
{
    const SnapshotRecord *record = &source->snapshot;
    AUTO(snapshot_unref)
    Snapshot *snapshot = id_is_set(&record->id) ? snapshot_load_as(control, record, &record->id, err)
                                                : source_boot(control, source, NULL, err);

    if (!snapshot)
        return NULL;
    if (record->is_rest)
        node_drop_snapshot(control->node, &record->id);
    return machine_start_from(control, &source->shape, snapshot, owner, hostname, err);
}
