/* Templates and their tags. Berth has no teams, so a tenant stands for one; and what is public is the system's. */
#include "control/templates.h"

#include "api/e2b/handlers.h"
#include "api/e2b/names.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/builds.h"
#include "control/requests.h"

enum {
    TAGS_MAX = 64,
    BUILDS_MAX = 1000, /* more than a tenant has records of */
};

static char *name_of(const char *reference)
{
    char *native = e2b_native_reference(reference);

    native[strcspn(native, ":")] = '\0';
    return native;
}

char *e2b_tagged(const char *reference, const char *tag)
{
    AUTO(free) char *name = name_of(reference);

    return text_printf("%s:%s", name, text_equal(tag, E2B_DEFAULT_TAG) ? DEFAULT_TAG : tag);
}

int e2b_check_tags(const Caller *caller, const char *reference, const json_t *tags, Error *err)
{
    const json_t *tag;
    size_t i;

    if (json_array_size(tags) == 0 || json_array_size(tags) > TAGS_MAX)
        return error_field(err, ERROR_INVALID, "tags", "tags must be a list of 1 to %d", TAGS_MAX);
    json_array_foreach (tags, i, tag) {
        AUTO(free) char *target = json_is_string(tag) ? e2b_tagged(reference, json_string_value(tag)) : NULL;

        if (!target)
            return error_field(err, ERROR_SCHEMA, "tags", "tags must be strings");
        if (template_check_publication(caller, &(Publication){.target = target}, err) < 0)
            return -1;
    }
    return 0;
}

json_t *e2b_template_names(const Caller *caller, const char *native)
{
    AUTO(json_decref) json_t *id = e2b_template_id(native);

    return json_pack("{sO s[O] s[o] sb}", "templateID", id, "aliases", id, "names",
                     json_sprintf("%s/%s", caller->tenant.text, json_string_value(id)), "public", false);
}

/* The records of builds are forgotten in time, and some releases never had one. Those go by their digest. */
static json_t *build_id_of(const Caller *caller, const TemplateRecord *release)
{
    Id build = build_of_release(caller, &release->digest);

    return e2b_build_id(id_is_set(&build) ? build.text + strlen(BUILD_PREFIX) : release->digest.text);
}

static int find_template(const E2bRequest *request, const char *reference, Records *records, Error *err)
{
    AUTO(free) char *name = name_of(reference);

    if (template_list(&request->caller, name, records, err) < 0)
        return -1;
    return records->count ? 0 : error_set(err, ERROR_NOT_FOUND, "template \"%.300s\" not found", name);
}

static json_t *release_json(const Caller *caller, const TemplateRecord *release)
{
    MachineSize size = template_default_shape(caller->control, release).size;

    return json_pack("{so ss so so so sI sI sI ss}", "buildID", build_id_of(caller, release), "status", "ready",
                     "createdAt", json_time(release->created_at), "updatedAt", json_time(release->updated_at),
                     "finishedAt", json_time(release->created_at), "cpuCount", (json_int_t)size.vcpus, "memoryMB",
                     (json_int_t)size.memory_mib, "diskSizeMB", (json_int_t)size.disk_mib, "envdVersion", ENVD_VERSION);
}

/* For the records of one name. It has the fields of both generations. Creates are not counted. */
static json_t *template_json(const Caller *caller, const TemplateRecord *records, size_t count)
{
    AUTO(json_decref) json_t *releases = json_object();
    const TemplateRecord *usual = NULL;
    int64_t created_at = INT64_MAX, updated_at = 0;

    for (const TemplateRecord *record = records; record < records + count; record++) {
        usual = !usual && text_equal(record->tag, DEFAULT_TAG) ? record : usual;
        created_at = MIN(created_at, record->created_at);
        updated_at = MAX(updated_at, record->updated_at);
        json_set(releases, record->digest.text, json_true());
    }

    json_t *json = release_json(caller, usual ? usual : records);
    bool is_system = !id_is_set(&(usual ? usual : records)->tenant);

    if (usual)
        json_set(json, "defaultBuild", json_copy(json));
    json_object_update_new(json, e2b_template_names(caller, records->name));
    json_object_update_new(json,
                           json_pack("{sb sb ss so so sn sn si sI ss*}", "public", is_system, "isDefault", is_system,
                                     "buildStatus", "ready", "createdAt", json_time(created_at), "updatedAt",
                                     json_time(updated_at), "createdBy", "lastSpawnedAt", "spawnCount", 0, "buildCount",
                                     (json_int_t)json_object_size(releases), "description", records->description));
    return json;
}

/* Takes the list, which is paged by position. */
static int reply_page(E2bRequest *request, json_t *list, Error *err)
{
    AUTO(json_decref) json_t *all = list;
    Page page;

    if (e2b_read_page(request, &page, err) < 0)
        return -1;

    json_t *items = json_array();
    size_t next = (size_t)page.created_at;

    while (next < json_array_size(all) && json_array_size(items) < page.limit - 1)
        json_array_append(items, json_array_get(all, next++));
    if (next < json_array_size(all)) {
        AUTO(free) char *cursor = page_cursor((int64_t)next, &(Id){"position"});

        http_add_header(request->exchange, "X-Next-Token", "%s", cursor);
    }
    return e2b_reply(request, 200, items, err);
}

/* The variant is the generation. The first has no pages. */
int e2b_list_templates(E2bRequest *request, Error *err)
{
    AUTO_RECORDS Records records = {0};

    if (template_list(&request->caller, NULL, &records, err) < 0)
        return -1;

    const TemplateRecord *all = records.items;
    json_t *list = json_array();

    for (size_t first = 0, end = 0; first < records.count; first = end) {
        bool is_own = false;

        for (; end < records.count && text_equal(all[end].name, all[first].name); end++)
            is_own |= id_is_set(&all[end].tenant);
        if (is_own)
            json_array_append_new(list, template_json(&request->caller, all + first, end - first));
    }
    return request->route->variant == 1 ? e2b_reply(request, 200, list, err) : reply_page(request, list, err);
}

static const char *tag_name(const char *tag)
{
    return text_equal(tag, DEFAULT_TAG) ? E2B_DEFAULT_TAG : tag;
}

static void add_releases(const Caller *caller, const Records *records, json_t *builds)
{
    const TemplateRecord *all = records->items;
    AUTO(json_decref) json_t *seen = json_object();

    for (size_t i = 0; i < records->count; i++) {
        json_t *build = json_object_get(seen, all[i].digest.text);

        if (!build) {
            json_set(seen, all[i].digest.text, build = release_json(caller, &all[i]));
            json_set(build, "tags", json_array());
            json_array_append(builds, build);
        }
        if (all[i].tag)
            json_array_append_new(json_object_get(build, "tags"), json_text(tag_name(all[i].tag)));
    }
}

/* Those that have made no release, or none yet. */
static int add_attempts(const Caller *caller, const char *name, json_t *builds, Error *err)
{
    const ControlConfig *config = control_config(caller->control);
    MachineSize usual = control_default_size(vmm_of_runtime(config->runtime.text), config->largest);
    AUTO_RECORDS Records records = {0};

    if (build_list(caller, &(Page){.limit = BUILDS_MAX}, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const BuildRecord *build = (BuildRecord *)records.items + i;
        const char *rest = text_after(build->template, name);
        json_int_t vcpus = json_get_number(build->arguments, "vcpu"),
                   memory = json_get_number(build->arguments, "memory_mib");

        if (build->state != BUILD_SUCCEEDED && rest && *rest == ':')
            json_array_append_new(builds,
                                  json_pack("{so ss so so sI sI s[]}", "buildID",
                                            e2b_build_id(build->id.text + strlen(BUILD_PREFIX)), "status",
                                            e2b_build_status(build->state), "createdAt", json_time(build->created_at),
                                            "updatedAt", json_time(MAX(build->created_at, build->completed_at)),
                                            "cpuCount", vcpus ? vcpus : (json_int_t)usual.vcpus, "memoryMB",
                                            memory ? memory : (json_int_t)usual.memory_mib, "tags"));
    }
    return 0;
}

static bool lists(const char *list, const json_t *item)
{
    AUTO(free) char *all = text_printf(",%s,", list);
    AUTO(free) char *one = text_printf(",%s,", json_string_value(item));

    return strstr(all, one) != NULL;
}

static bool is_wanted(const E2bRequest *request, const json_t *build)
{
    const char *statuses = e2b_query(request, "statuses"), *tags = e2b_query(request, "tags");
    bool has_tag = !tags;
    const json_t *tag;
    size_t i;

    json_array_foreach (json_object_get(build, "tags"), i, tag)
        has_tag = has_tag || lists(tags, tag);
    return has_tag && (!statuses || lists(statuses, json_object_get(build, "status")));
}

int e2b_list_builds(E2bRequest *request, Error *err)
{
    AUTO(free) char *name = name_of(e2b_parameter(request, "template"));
    AUTO(json_decref) json_t *builds = json_array();
    AUTO_RECORDS Records records = {0};
    json_t *build;
    size_t i;

    if (template_list(&request->caller, name, &records, err) < 0 ||
        add_attempts(&request->caller, name, builds, err) < 0)
        return -1;
    add_releases(&request->caller, &records, builds);
    if (json_array_size(builds) == 0)
        return error_set(err, ERROR_NOT_FOUND, "template \"%.300s\" not found", name);

    json_t *newest_first = json_array();

    json_array_foreach (builds, i, build) {
        size_t place = json_array_size(newest_first);

        while (place > 0 && strcmp(json_get_text(json_array_get(newest_first, place - 1), "createdAt"),
                                   json_get_text(build, "createdAt")) < 0)
            place--;
        if (is_wanted(request, build))
            json_array_insert(newest_first, place, build);
    }
    return reply_page(request, newest_first, err);
}

int e2b_get_template(E2bRequest *request, Error *err)
{
    AUTO_RECORDS Records records = {0};

    if (find_template(request, e2b_parameter(request, "template"), &records, err) < 0)
        return -1;
    return e2b_reply(request, 200, template_json(&request->caller, records.items, records.count), err);
}

/* A bare name exists if any tag of it does. */
int e2b_get_alias(E2bRequest *request, Error *err)
{
    const char *alias = e2b_parameter(request, "template");
    AUTO(free) char *source = e2b_resolve_source(&request->caller, alias, err);
    AUTO_RECORDS Records records = {0};

    if (!source && (err->kind == ERROR_INTERNAL || strchr(alias, ':')))
        return err->kind == ERROR_INTERNAL ? -1 : error_as(err, ERROR_NOT_FOUND);
    if (find_template(request, alias, &records, err) < 0 && !source)
        return -1;

    const TemplateRecord *first = records.items;

    return e2b_reply(request, 200,
                     json_pack("{so sb}", "templateID", e2b_template_id(source ? source : first->name), "public",
                               first && !id_is_set(&first->tenant)),
                     err);
}

int e2b_update_template(E2bRequest *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    bool is_public = false;

    if (e2b_check_fields(request->body, E2B_FIELDS("public"), err) < 0 ||
        field_flag(request->body, "public", &is_public, err) < 0 ||
        find_template(request, e2b_parameter(request, "template"), &records, err) < 0)
        return -1;

    const TemplateRecord *first = records.items;

    if (is_public == id_is_set(&first->tenant))
        return e2b_unsupported("publishing a template: the operator shares one with `berth template tag --system`",
                               err);
    return e2b_reply(request, 200, template_json(&request->caller, first, records.count), err);
}

int e2b_delete_template(E2bRequest *request, Error *err)
{
    const char *reference = e2b_parameter(request, "template"), *colon = strchr(reference, ':');
    AUTO(free) char *target = colon ? e2b_tagged(reference, colon + 1) : name_of(reference);

    if (template_delete(&request->caller, target, false, err) == 0)
        return e2b_reply_empty(request, err);
    if (err->kind != ERROR_NOT_FOUND && err->kind != ERROR_INVALID)
        return -1;

    int deleted = e2b_delete_snapshot(request, reference, err);

    if (deleted == 0)
        return error_set(err, ERROR_NOT_FOUND, "no template or snapshot is named \"%.300s\"", reference);
    return deleted < 0 ? -1 : e2b_reply_empty(request, err);
}

int e2b_list_tags(E2bRequest *request, Error *err)
{
    AUTO_RECORDS Records records = {0};

    if (find_template(request, e2b_parameter(request, "template"), &records, err) < 0)
        return -1;

    const TemplateRecord *all = records.items;
    json_t *list = json_array();

    for (size_t i = 0; i < records.count; i++) {
        /* A tenant's tag hides the system's, which follows it. */
        if (all[i].tag && (i == 0 || !text_equal(all[i].tag, all[i - 1].tag)))
            json_array_append_new(list, json_pack("{ss so so}", "tag", tag_name(all[i].tag), "buildID",
                                                  build_id_of(&request->caller, &all[i]), "createdAt",
                                                  json_time(all[i].updated_at)));
    }
    return e2b_reply(request, 200, list, err);
}

static int read_tags(const E2bRequest *request, const char *field, const char **reference, json_t **tags, Error *err)
{
    if (e2b_check_fields(request->body, E2B_FIELDS(field, "tags"), err) < 0 ||
        field_required_text(request->body, field, reference, err) < 0 ||
        field_array(request->body, "tags", tags, err) < 0)
        return -1;
    return e2b_check_tags(&request->caller, *reference, *tags, err);
}

int e2b_assign_tags(E2bRequest *request, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord release = {0};
    json_t *tags = NULL, *tag;
    const char *reference;
    size_t i;

    if (read_tags(request, "target", &reference, &tags, err) < 0)
        return -1;

    AUTO(free) char *source = e2b_native_reference(reference);

    json_array_foreach (tags, i, tag) {
        AUTO(free) char *target = e2b_tagged(reference, json_string_value(tag));

        template_record_free(&release);
        if (template_tag(&request->caller, source, &(Publication){.target = target}, &release, err) < 0)
            return -1;
    }
    return e2b_reply(request, 201,
                     json_pack("{sO so}", "tags", tags, "buildID", build_id_of(&request->caller, &release)), err);
}

int e2b_remove_tags(E2bRequest *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    json_t *tags = NULL, *tag;
    const char *name;
    size_t i;

    if (read_tags(request, "name", &name, &tags, err) < 0 || find_template(request, name, &records, err) < 0)
        return -1;
    json_array_foreach (tags, i, tag) {
        AUTO(free) char *target = e2b_tagged(name, json_string_value(tag));

        if (template_delete(&request->caller, target, false, err) < 0 && err->kind != ERROR_NOT_FOUND)
            return -1;
    }
    return e2b_reply_empty(request, err);
}
