#include "control/templates.h"

#include "api/native/handlers.h"
#include "base/arch.h"
#include "base/text.h"

static json_t *variant_json(const Request *request, const TemplateRecord *record)
{
    Shape shape = template_default_shape(request->caller.control, record);
    BootSnapshot boot = template_boot_snapshot(request->caller.control, record);
    json_t *json = json_object(), *snapshots = json_array();

    if (boot.size)
        json_array_append_new(snapshots, json_pack("{sI sI ss}", "vcpu", (json_int_t)shape.size.vcpus, "memory_mib",
                                                   (json_int_t)shape.size.memory_mib, "snapshot_hash", boot.id.text));
    json_set(json, "reference", json_sprintf("%s:%s", record->name, record->tag));
    json_set(json, "content_hash", json_sprintf("sha256:%s", record->image.text));
    json_set(json, "runtime", json_text("firecracker"));
    json_set(json, "arch", json_text(ARCH.name));
    json_set(json, "built_at", json_time(record->updated_at));
    json_set(json, "artifact_size_bytes", json_integer(record->image_size));
    json_set(json, "has_base_snapshot", json_boolean(boot.size));
    json_set(json, "base_snapshot_size_bytes", boot.size ? json_integer((json_int_t)boot.size) : json_null());
    json_set(json, "snapshots", snapshots);
    json_set(json, "resources", size_json(shape.size));
    return json;
}

/* The records come sorted by name. Takes those from *next on that share one. */
static json_t *template_json(const Request *request, const Records *records, size_t *next)
{
    const TemplateRecord *all = records->items, *first = &all[*next];
    int64_t created_at = first->created_at, updated_at = 0;
    json_t *variants = json_array();

    for (; *next < records->count && text_equal(all[*next].name, first->name); ++*next) {
        created_at = MIN(created_at, all[*next].created_at);
        updated_at = MAX(updated_at, all[*next].updated_at);
        json_array_append_new(variants, variant_json(request, &all[*next]));
    }
    return json_pack("{ss ss? so so so}", "name", first->name, "description", first->description, "created_at",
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

int get_template(Request *request, Error *err)
{
    const char *name = request_parameter(request, "template_name");
    AUTO_RECORDS Records records = {0};

    if (template_list(&request->caller, name, &records, err) < 0)
        return -1;
    if (records.count == 0)
        return error_set(err, ERROR_NOT_FOUND, "template \"%.300s\" not found (berth template ls)", name);
    return reply_json(request, 200, template_json(request, &records, &(size_t){0}), err);
}
