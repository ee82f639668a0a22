/* Making sandboxes, and describing them. */
#include <strings.h>

#include "api/e2b/handlers.h"
#include "api/e2b/names.h"
#include "api/e2b/network.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/idle.h"
#include "control/ports.h"
#include "control/term.h"
#include "http/forward.h"
#include "http/url.h"

enum {
    UNPAGED_MAX = 10000,
};

int e2b_read_seconds(const json_t *body, const char *name, int64_t least, int64_t *duration, Error *err)
{
    int64_t seconds;
    int found = field_number(body, name, least, TERM_SECONDS_MAX, &seconds, err);

    if (found > 0)
        *duration = SECONDS(seconds);
    return found;
}

int e2b_read_size(const json_t *body, MachineSize *size, Error *err)
{
    int64_t vcpus = 0, memory = 0;

    if (field_number(body, "cpuCount", 1, INT32_MAX, &vcpus, err) < 0 ||
        field_number(body, "memoryMB", 1, INT32_MAX, &memory, err) < 0)
        return -1;
    *size = (MachineSize){(uint32_t)vcpus, (uint32_t)memory, 0};
    return 0;
}

static int read_term(const E2bRequest *request, Term *term, bool *resumes, Error *err)
{
    const json_t *body = request->body;
    bool pauses = false, keeps_memory = true;
    json_t *resume = NULL;

    *term = (Term){.length = SECONDS(request->route->variant)};
    if (e2b_read_seconds(body, "timeout", 0, &term->length, err) < 0 ||
        e2b_read_seconds(body, "pausedRetentionSeconds", 1, &term->retention, err) < 0 ||
        field_flag(body, "autoPause", &pauses, err) < 0 ||
        field_flag(body, "autoPauseMemory", &keeps_memory, err) < 0 ||
        field_object(body, "autoResume", &resume, err) < 0 ||
        e2b_check_fields(resume, E2B_FIELDS("enabled"), err) < 0 ||
        field_flag(resume, "autoResume.enabled", resumes, err) < 0)
        return -1;
    if (!keeps_memory && (!pauses || *resumes))
        return error_set(err, ERROR_INVALID, "autoPauseMemory: false needs autoPause, and rules out autoResume");
    term->action = !pauses ? ACTION_DELETE : keeps_memory ? ACTION_SUSPEND : ACTION_STOP;
    return 0;
}

/* "secure" asks for nothing that is not so anyway. */
int e2b_create_sandbox(E2bRequest *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    AUTO(json_decref) json_t *policy = NULL, *ingress = NULL;
    const json_t *body = request->body;
    const char *reference = NULL;
    bool resumes = false;
    Term term;
    SandboxSpec spec = {.term = &term};

    if (e2b_check_fields(body,
                         E2B_FIELDS("templateID", "timeout", "metadata", "envVars", "secure", "autoPause",
                                    "autoPauseMemory", "autoResume", "pausedRetentionSeconds", "cpuCount", "memoryMB",
                                    "allow_internet_access", "network"),
                         err) < 0 ||
        field_required_text(body, "templateID", &reference, err) < 0 || read_term(request, &term, &resumes, err) < 0 ||
        field_object(body, "metadata", &spec.metadata, err) < 0 || field_object(body, "envVars", &spec.env, err) < 0 ||
        e2b_read_size(body, &spec.size, err) < 0 || e2b_read_network(request, &policy, &ingress, err) < 0)
        return -1;

    AUTO(free) char *source = e2b_resolve_source(&request->caller, reference, err);
    AUTO(json_decref)
    json_t *lifecycle = resumes ? json_pack("{s{s[ss]}}", "wake", "on", "access", "command") : json_object();

    spec.template = source;
    spec.lifecycle = lifecycle;
    spec.network_policy = policy;
    spec.ingress = ingress;
    if (!source || sandbox_create(&request->caller, &spec, &request->key, &operation, err) < 0 ||
        e2b_finish(request, &operation, err) < 0)
        return -1;

    json_t *handle = e2b_sandbox_handle(request, operation.sandbox.text, err);

    return handle ? e2b_reply(request, 201, handle, err) : -1;
}

/* Every state in which the sandbox can be brought back is "paused". Null if it is on its way out. */
static const char *state_of(const SandboxRecord *record)
{
    switch (record->state) {
    case SANDBOX_DELETING:
    case SANDBOX_DELETED:
        return NULL;
    case SANDBOX_CREATING:
    case SANDBOX_RUNNING:
        return "running";
    default:
        return "paused";
    }
}

static json_t *identity_json(const SandboxRecord *record)
{
    json_t *json = json_object();

    json_set(json, "sandboxID", json_text(e2b_id(&record->id)));
    json_set(json, "templateID", e2b_template_id(record->template));
    json_set(json, "alias", e2b_template_id(record->template));
    json_set(json, "clientID", json_text("berth"));
    json_set(json, "envdVersion", json_text(ENVD_VERSION));
    json_set(json, "cpuCount", json_integer(record->vcpus));
    json_set(json, "memoryMB", json_integer(record->memory_mib));
    return json;
}

static void add_access(json_t *json, const E2bRequest *request, const SandboxRecord *record)
{
    const Control *control = request->caller.control;

    json_set(json, "envdAccessToken", json_text(e2b_access_token(control, &record->id).text));
    json_set(json, "domain", json_text(forward_domain(request->exchange, control_config(control)->domain)));
    if (!e2b_is_public(record))
        json_set(json, "trafficAccessToken", json_text(ports_token(control, &record->id).text));
}

json_t *e2b_sandbox_handle(const E2bRequest *request, const char *id, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};

    if (sandbox_get(&request->caller, id, &record, err) < 0)
        return NULL;

    json_t *json = identity_json(&record);

    add_access(json, request, &record);
    return json;
}

/* The native API also takes numbers and booleans. */
static json_t *metadata_json(const json_t *metadata)
{
    json_t *texts = json_object(), *value;
    const char *key;

    json_object_foreach ((json_t *)metadata, key, value) {
        AUTO(free) char *text = json_is_string(value) ? NULL : json_canonical(value);

        json_set(texts, key, text ? json_string(text) : json_incref(value));
    }
    return texts;
}

/* The clients need a time also for a sandbox that has no end. */
static int64_t end_of(const Caller *caller, const SandboxRecord *record)
{
    Term term;

    if (term_of(record, &term))
        return term.ends_at ? term.ends_at : clock_wall() + term.length;

    int64_t end = sandbox_idle_deadline(caller, record->id.text);

    end = end ? end : record->created_at + SECONDS(TERM_SECONDS_MAX);
    return record->deletes_at ? MIN(end, record->deletes_at) : end;
}

static json_t *listed_json(const Caller *caller, const SandboxRecord *record)
{
    json_t *json = identity_json(record);
    Term term;

    term_of(record, &term);
    json_set(json, "state", json_text(state_of(record)));
    json_set(json, "startedAt", json_time(record->created_at));
    json_set(json, "endAt", json_time(end_of(caller, record)));
    json_set(json, "diskSizeMB", json_integer(record->disk_mib));
    json_set(json, "metadata", metadata_json(record->metadata));
    json_set(json, "volumeMounts", json_array());
    json_set(json, "pausedRetentionSeconds", term.retention ? json_integer(term.retention / SECONDS(1)) : json_null());
    json_set(json, "expiresAt",
             json_time(term.retention && text_equal(state_of(record), "paused") ? term.ends_at + term.retention : 0));
    return json;
}

static void add_lifecycle(json_t *json, const SandboxRecord *record)
{
    SandboxState state = record->state;
    IdlePolicy policy;
    Term term;

    idle_policy_read(record->lifecycle, &policy, &(Error){0});

    Action action = term_of(record, &term) ? term.action : policy.stage_count ? policy.stages[0].action : ACTION_DELETE;

    json_set(json, "lifecycle",
             json_pack("{sb ss}", "autoResume", policy.wakes_on_command, "onTimeout",
                       action == ACTION_DELETE ? "kill" : "pause"));
    if (state == SANDBOX_PAUSED || state == SANDBOX_SUSPENDED)
        json_set(json, "pauseMode", json_text("full"));
    if (state == SANDBOX_STOPPED || state == SANDBOX_FAILED)
        json_set(json, "pauseMode", json_text("filesystem"));
}

int e2b_get_sandbox(E2bRequest *request, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};

    if (sandbox_get(&request->caller, request->sandbox.text, &record, err) < 0)
        return -1;
    if (!state_of(&record))
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s was killed", record.id.text);

    json_t *json = listed_json(&request->caller, &record);

    add_access(json, request, &record);
    add_lifecycle(json, &record);
    e2b_describe_network(request->caller.control, &record, json);
    return e2b_reply(request, 200, json, err);
}

typedef struct {
    Strings states;
    int64_t started_after;
    char *template;
} Selection;

static void selection_free(Selection *selection)
{
    strings_free(&selection->states);
    free(selection->template);
}

static bool is_selected(const void *context, const SandboxRecord *record)
{
    const Selection *selection = context;
    const char *state = state_of(record);
    size_t size = selection->template ? strlen(selection->template) : 0;

    if (size &&
        (strncasecmp(record->template, selection->template, size) != 0 || !strchr(":@", record->template[size])))
        return false;
    return state && (selection->states.count == 0 || strings_contain(&selection->states, state)) &&
           record->created_at >= selection->started_after;
}

static int read_states(const E2bRequest *request, Strings *states, Error *err)
{
    for (size_t i = 0; i < request->query.count; i += 2) {
        AUTO(free) char *list = text_duplicate(request->query.items[i + 1]);
        char *rest = text_equal(request->query.items[i], "state") && *list ? list : NULL;

        for (const char *state; (state = strsep(&rest, ","));) {
            if (!text_equal(state, "running") && !text_equal(state, "paused"))
                return error_set(err, ERROR_INVALID, "state takes \"running\" and \"paused\"");
            strings_add(states, state);
        }
    }
    return 0;
}

/* The filter is a query within the query, and the clients escape its names and values once more. */
static int read_metadata_filter(const char *filter, json_t *metadata, Error *err)
{
    AUTO_STRINGS Strings pairs = {0};

    if (filter && url_parse_query(filter, &pairs, err) < 0)
        return error_wrap(err, "the metadata filter");
    for (size_t i = 0; i < pairs.count; i += 2) {
        AUTO(free) char *name = url_decode(pairs.items[i], strlen(pairs.items[i]), false);
        AUTO(free) char *value = url_decode(pairs.items[i + 1], strlen(pairs.items[i + 1]), false);

        if (!name || !value || json_object_set_new(metadata, name, json_string(value)) < 0)
            return error_set(err, ERROR_INVALID, "the metadata filter must be escaped UTF-8");
    }
    return 0;
}

static int read_selection(const E2bRequest *request, Selection *selection, SandboxFilter *filter, Error *err)
{
    const char *after = e2b_query(request, "startedAfter"), *template = e2b_query(request, "template"),
               *order = e2b_query(request, "order");

    if (after && !time_parse(after, &selection->started_after))
        return error_set(err, ERROR_INVALID, "startedAfter must be a time in the form of RFC 3339");
    if (order && !text_equal(order, "asc") && !text_equal(order, "desc"))
        return error_set(err, ERROR_INVALID, "order takes \"asc\" or \"desc\"");
    filter->from_oldest = text_equal(order, "asc");
    selection->template = template ? e2b_native_reference(template) : NULL;
    return read_states(request, &selection->states, err);
}

static json_t *list_item(const Caller *caller, const void *item, Page *place)
{
    const SandboxRecord *record = item;

    *place = (Page){.created_at = record->created_at, .id = record->id};
    return listed_json(caller, record);
}

/* The first generation of this route has no pages, and no paused sandboxes. */
int e2b_list_sandboxes(E2bRequest *request, Error *err)
{
    AUTO(json_decref) json_t *metadata = json_object();
    __attribute__((cleanup(selection_free))) Selection selection = {0};
    SandboxFilter filter = {.metadata = metadata, .accepts = is_selected, .context = &selection};
    AUTO_RECORDS Records records = {0};
    Page page = {.limit = UNPAGED_MAX};

    if (request->route->variant == 1)
        strings_add(&selection.states, "running");
    else if (e2b_read_page(request, &page, err) < 0 || read_selection(request, &selection, &filter, err) < 0)
        return -1;
    if (read_metadata_filter(e2b_query(request, "metadata"), metadata, err) < 0 ||
        sandbox_list(&request->caller, &filter, &page, &records, err) < 0)
        return -1;
    return e2b_reply_page(request, &page, &records, list_item, err);
}
