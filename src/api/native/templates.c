#include "api/native/handlers.h"
#include "base/arch.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/egress.h"
#include "control/imports.h"

static json_t *variant_json(const Request *request, const TemplateRecord *record)
{
    Shape shape = template_default_shape(request->caller.control, record);
    BootSnapshot boot = template_boot_snapshot(request->caller.control, record);
    AUTO(free) char *reference = template_reference(record);
    json_t *json = json_object(), *snapshots = json_array();

    if (boot.size)
        json_array_append_new(snapshots, json_pack("{sI sI ss}", "vcpu", (json_int_t)shape.size.vcpus, "memory_mib",
                                                   (json_int_t)shape.size.memory_mib, "snapshot_hash", boot.id.text));
    json_set(json, "reference", json_text(reference));
    json_set(json, "tag", json_text(record->tag));
    json_set(json, "content_hash", json_sprintf("sha256:%s", record->digest.text));
    json_set(json, "image_hash", json_sprintf("sha256:%s", record->image.text));
    json_set(json, "system", json_boolean(!id_is_set(&record->tenant)));
    json_set(json, "runtime", json_text("firecracker"));
    json_set(json, "arch", json_text(ARCH.name));
    json_set(json, "built_at", json_time(record->created_at));
    json_set(json, "artifact_size_bytes", json_integer(record->image_size));
    json_set(json, "has_base_snapshot", json_boolean(boot.size));
    json_set(json, "base_snapshot_size_bytes", boot.size ? json_integer((json_int_t)boot.size) : json_null());
    json_set(json, "snapshots", snapshots);
    json_set(json, "resources", size_json(shape.size));
    json_set(json, "config", json_incref(record->config));
    return json;
}

/* The records come sorted by name. Takes those from *next on that share one. */
static json_t *template_json(const Request *request, const Records *records, size_t *next)
{
    const TemplateRecord *all = records->items, *first = &all[*next], *described = first;
    int64_t created_at = first->created_at, updated_at = 0;
    json_t *variants = json_array();

    for (; *next < records->count && text_equal(all[*next].name, first->name); ++*next) {
        const TemplateRecord *record = &all[*next];

        if (record->description && (!described->description || record->updated_at > described->updated_at))
            described = record;
        created_at = MIN(created_at, record->created_at);
        updated_at = MAX(updated_at, record->updated_at);
        json_array_append_new(variants, variant_json(request, record));
    }
    return json_pack("{ss ss? so so so}", "name", first->name, "description", described->description, "created_at",
                     json_time(created_at), "updated_at", json_time(updated_at), "variants", variants);
}

/* A name does not fit in a cursor, so this list is paged by position. */
int list_templates(Request *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (query_page(request, &page, err) < 0 || template_list(&request->caller, NULL, &records, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    for (size_t next = (size_t)page.created_at; next < records.count;) {
        json_t *template = template_json(request, &records, &next);

        if (!page_add(&reply, template, (int64_t)next, "template"))
            break;
    }
    return reply_page(request, &reply, err);
}

static int reply_variant(Request *request, const char *reference, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord record = {0};

    if (template_resolve(&request->caller, reference, &record, err) < 0)
        return -1;
    return reply_json(request, 200, template_json(request, &(Records){&TEMPLATES, &record, 1}, &(size_t){0}), err);
}

int get_template(Request *request, Error *err)
{
    const char *name = request_parameter(request, "template_name");
    AUTO_RECORDS Records records = {0};

    if (strpbrk(name, ":@"))
        return reply_variant(request, name, err);
    if (template_list(&request->caller, name, &records, err) < 0)
        return -1;
    if (records.count == 0)
        return error_set(err, ERROR_NOT_FOUND, "template \"%.300s\" not found (berth template ls)", name);
    return reply_json(request, 200, template_json(request, &records, &(size_t){0}), err);
}

int tag_template(Request *request, Error *err)
{
    AUTO(free)
    char *target = text_printf("%s:%s", request_parameter(request, "template_name"), request_parameter(request, "tag"));
    AUTO_RECORD(template_record) TemplateRecord record = {0};
    Publication publication = {.target = target};
    const char *source = NULL;

    if (field_required_text(request->body, "source", &source, err) < 0 ||
        field_flag(request->body, "system", &publication.is_system, err) < 0 ||
        field_text(request->body, "description", &publication.description, err) < 0 ||
        template_tag(&request->caller, source, &publication, &record, err) < 0)
        return -1;
    return reply_json(request, 200, variant_json(request, &record), err);
}

int delete_template(Request *request, Error *err)
{
    bool is_system = false;

    if (query_flag(request, "system", &is_system, err) < 0 ||
        template_delete(&request->caller, request_parameter(request, "template_name"), is_system, err) < 0)
        return -1;
    return reply_ok(request, err);
}

int prune_templates(Request *request, Error *err)
{
    int count = templates_prune(&request->caller, err);

    return count < 0 ? -1 : reply_json(request, 200, json_pack("{si}", "deleted_releases", count), err);
}

static int read_source(const json_t *body, Import *import, Error *err)
{
    json_t *auth = NULL;

    if (field_text(body, "image", &import->pull.reference, err) < 0 ||
        field_text(body, "upload_id", &import->upload, err) < 0 || field_text(body, "pick", &import->pick, err) < 0 ||
        field_object(body, "registry_auth", &auth, err) < 0)
        return -1;
    if (auth && (field_required_text(auth, "registry_auth.username", &import->pull.username, err) < 0 ||
                 field_required_text(auth, "registry_auth.password", &import->pull.password, err) < 0))
        return -1;
    return 0;
}

/* Only what was asked for, so that the rest follows the server's defaults. Null if that is nothing. */
static json_t *given_size_json(MachineSize size)
{
    AUTO(json_decref) json_t *resources = size_json(size);
    const char *name;
    json_t *amount;
    void *next;

    json_object_foreach_safe(resources, next, name, amount)
    {
        if (json_integer_value(amount) == 0)
            json_object_del(resources, name);
    }
    return json_object_size(resources) ? TAKE(resources) : NULL;
}

static json_t *read_config(const Request *request, Error *err)
{
    const json_t *body = request->body;
    const char *user = NULL, *workdir = NULL;
    json_t *env = NULL, *start = NULL, *policy = NULL;
    MachineSize size;

    if (field_text(body, "user", &user, err) < 0 || field_text(body, "workdir", &workdir, err) < 0 ||
        field_object(body, "env", &env, err) < 0 || field_object(body, "start", &start, err) < 0 ||
        read_size(body, &size, err) < 0 || field_object(body, "network_policy", &policy, err) < 0 ||
        (policy && !(policy = egress_check_policy(&request->caller, policy, err))))
        return NULL;
    return json_pack("{ss* ss* sO* sO* so* so*}", "user", user, "workdir", workdir, "env",
                     json_object_size(env) ? env : NULL, "start", json_object_size(start) ? start : NULL, "resources",
                     given_size_json(size), CONFIG_NETWORK_POLICY, policy);
}

int import_template(Request *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};
    AUTO(json_decref) json_t *config = NULL;
    Import import = {0};

    if (field_required_text(request->body, "template", &import.publication.target, err) < 0 ||
        field_flag(request->body, "system", &import.publication.is_system, err) < 0 ||
        field_text(request->body, "description", &import.publication.description, err) < 0 ||
        read_source(request->body, &import, err) < 0 || !(import.config = config = read_config(request, err)) ||
        import_submit(&request->caller, &import, &request->key, &record, err) < 0)
        return -1;
    return reply_build(request, 202, &record, err);
}
