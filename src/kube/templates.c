/* A Template is built once for each spec, and one build at a time. The tag "latest" moves only when one succeeds. */
#include "control/templates.h"

#include "base/log.h"
#include "base/text.h"
#include "kube/internal.h"
#include "store/builds.h"
#include "store/templates.h"

typedef struct {
    const char *in_spec, *in_request;
} Field;

static const Field COMMON_FIELDS[] = {{"description", "description"}, {0}};
static const Field IMAGE_FIELDS[] = {
    {"image", "image"},
    {"user", "user"},
    {"workdir", "workdir"},
    {"env", "env"},
    {"networkPolicy", "network_policy"},
    {0},
};
static const Field DOCKERFILE_FIELDS[] = {
    {"dockerfile", "dockerfile"},
    {"buildArgs", "build_args"},
    {"target", "target"},
    {"networkPolicy", "template_network_policy"},
    {"buildNetworkPolicy", "network_policy"},
    {0},
};
static const Field SIZE_FIELDS[] = {{"vcpu", "vcpu"}, {"memoryMiB", "memory_mib"}, {"diskMiB", "disk_mib"}, {0}};
static const Field START_FIELDS[] = {
    {"command", "command"}, {"ready", "ready"}, {"user", "user"}, {"timeoutSeconds", "timeout_seconds"}, {0},
};

static json_t *translate(const json_t *spec, const Field *fields, json_t *request)
{
    for (const Field *field = fields; field->in_spec; field++) {
        if (json_object_get(spec, field->in_spec))
            json_object_set(request, field->in_request, json_object_get(spec, field->in_spec));
    }
    return request;
}

static int add_login(const Scope *scope, const json_t *spec, json_t *request, Error *err)
{
    const char *grant = kube_text(spec, "registryAuth.secret");

    if (!grant)
        return 0;

    AUTO(text_erase) char *password = grant_reveal(scope, grant, err);

    if (!password)
        return error_wrap(err, "registryAuth.secret");
    json_set(request, "registry_auth",
             json_pack("{sO* ss}", "username", kube_get(spec, "registryAuth.username"), "password", password));
    return 0;
}

/* Gives the build. Its key names the one before it, so a request that is repeated after a crash starts no second. */
static json_t *submit(const Scope *scope, const json_t *spec, const ManagedRecord *record, Error *err)
{
    bool is_image = json_object_get(spec, "image");
    AUTO(json_decref) json_t *request = translate(spec, COMMON_FIELDS, json_pack("{ss}", "template", record->name));
    AUTO(free)
    char *key = text_printf("%s/%jd/%s/%s/%jd", record->name, (intmax_t)record->created_at, record->version.text,
                            record->build.text, (intmax_t)record->failures);

    translate(spec, is_image ? IMAGE_FIELDS : DOCKERFILE_FIELDS, request);
    json_set(request, "resources", translate(json_object_get(spec, "resources"), SIZE_FIELDS, json_object()));
    if (json_object_size(json_object_get(spec, "start")))
        json_set(request, "start", translate(json_object_get(spec, "start"), START_FIELDS, json_object()));
    if (add_login(scope, spec, request, err) < 0)
        return NULL;
    return worker_call(
        scope->term,
        &(WorkerCall){&record->tenant, "POST", is_image ? "/v1/templates:import" : "/v1/builds", request, .key = key},
        err);
}

static int start_build(const Scope *scope, const json_t *spec, ManagedRecord *record, Error *err)
{
    Error refusal;
    AUTO(json_decref) json_t *build = submit(scope, spec, record, &refusal);
    const char *id = json_get_text(build, "id");

    if (!build && error_will_pass(&refusal)) {
        *err = refusal;
        return -1;
    }
    record->result = (Id){0};
    if (!id)
        return attempt_fail(scope->term, record, build ? "the worker named no build" : refusal.message, err);
    log_info("building the %s as %s", record->owner, id);
    record->build = id_of(id);
    free(TAKE(record->failure));
    return table_put(scope->term->store, &MANAGED, record, err);
}

/* Gives 1 and its worker while it goes on. One that was lost with its worker, or forgotten, has no release. */
static int find_build(Database *store, const ManagedRecord *record, BuildRecord *build, Records *workers, Error *err)
{
    if (!id_is_set(&record->build))
        return 0;

    /* In this order, so that a worker that finishes and leaves in between is not taken for lost. */
    int found = store_find_builder(store, record->build.text, workers, err) < 0
                    ? -1
                    : store_find_build(store, record->tenant.text, record->build.text, build, err);

    return found <= 0 ? found : build->state < BUILD_SUCCEEDED && workers->count > 0;
}

int template_stop_build(Term *term, const ManagedRecord *record, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord build = {0};
    AUTO_RECORDS Records workers = {0};
    int goes_on = find_build(term->store, record, &build, &workers, err);

    if (goes_on <= 0)
        return goes_on;

    AUTO(free) char *target = text_printf("/v1/builds/%s:cancel", build.id.text);
    AUTO(json_decref)
    json_t *reply = worker_call(term, &(WorkerCall){&record->tenant, "POST", target, .choice = &workers}, err);

    return reply || !error_will_pass(err) ? 1 : -1;
}

static int follow_build(Term *term, ManagedRecord *record, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord build = {0};
    AUTO_RECORDS Records workers = {0};
    int goes_on = find_build(term->store, record, &build, &workers, err);

    if (goes_on != 0)
        return goes_on;
    if (build.state != BUILD_SUCCEEDED)
        return attempt_fail(term, record, build.error ? build.error : "the build was cut short", err);
    record->result = build.release;
    record->failures = 0;
    return table_put(term->store, &MANAGED, record, err);
}

int template_look_up(Database *store, const Id *tenant, const char *text, TemplateRecord *record, Error *err)
{
    AUTO_RECORDS Records releases = {0};
    TemplateReference reference;

    if (template_parse(text, &reference, err) < 0 ||
        store_list_templates(store, tenant->text, reference.name, &releases, err) < 0)
        return -1;
    for (size_t i = 0; i < releases.count; i++) {
        if (template_matches((TemplateRecord *)releases.items + i, &reference)) {
            record_copy(&TEMPLATES, (TemplateRecord *)releases.items + i, record);
            return 1;
        }
    }
    return 0;
}

/* Gives what the name means now, which is nothing if it is the system's. */
static int find_release(Database *store, const ManagedRecord *record, Id *release, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord template = {0};
    int found = template_look_up(store, &record->tenant, record->name, &template, err);

    *release = id_is_set(&template.tenant) ? template.digest : (Id){0};
    return found;
}

static int advance(const Scope *scope, const json_t *spec, ManagedRecord *record, Error *err)
{
    Id version = version_of(spec), release;
    bool is_current = text_equal(record->version.text, version.text);

    if (is_current && !record->failure && !id_is_set(&record->result))
        return follow_build(scope->term, record, err);
    if (is_current && !record->failure) {
        if (find_release(scope->term->store, record, &release, err) < 0)
            return -1;
        if (text_equal(release.text, record->result.text))
            return 0;
    }
    if (!attempt_is_due(record, &version))
        return 0;

    int is_building = template_stop_build(scope->term, record, err);

    return is_building != 0 ? is_building : start_build(scope, spec, record, err);
}

static Readiness judge(const ManagedRecord *record)
{
    if (record->failure)
        return readiness(false, "BuildFailed", "%s", record->failure);
    return id_is_set(&record->result) ? readiness(true, "Built", "sandboxes can start from it")
                                      : readiness(false, "Building", "berth build logs %s", record->build.text);
}

void template_reconcile(const Scope *scope, const json_t *object)
{
    const char *name = kube_text(object, "metadata.name");
    AUTO_RECORD(managed_record)
    ManagedRecord record = {scope->tenant, MANAGED_TEMPLATE, text_duplicate(name),
                            .owner = text_printf("Template %s/%s", scope->namespace, name)};
    Id release;
    Error err;

    if (ownership_claim(scope->term, &record, &err) < 0 ||
        advance(scope, json_object_get(object, "spec"), &record, &err) < 0 ||
        find_release(scope->term->store, &record, &release, &err) < 0) {
        Readiness failed = readiness_of_error(&err);

        status_write(scope, "templates", object, NULL, &failed);
        return;
    }

    Readiness ready = judge(&record);

    status_write(scope, "templates", object,
                 json_pack("{ss* so*}", "build", id_is_set(&record.build) ? record.build.text : NULL, "release",
                           id_is_set(&release) ? json_sprintf("sha256:%s", release.text) : NULL),
                 &ready);
}
