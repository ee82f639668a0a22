#include "control/sandboxes.h"

#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/egress.h"
#include "http/forward.h"

enum {
    DELETED_AT_ONCE = 500,
    STATS_INTERVAL = 1000,
    CPU_PERIOD_US = 100 * 1000,
};

json_t *size_json(MachineSize size)
{
    return json_pack("{sI sI sI}", "vcpu", (json_int_t)size.vcpus, "memory_mib", (json_int_t)size.memory_mib,
                     "disk_mib", (json_int_t)size.disk_mib);
}

int read_size(const json_t *body, MachineSize *size, Error *err)
{
    json_t *resources = NULL;
    int64_t vcpus = 0, memory = 0, disk = 0;

    if (field_object(body, "resources", &resources, err) < 0 ||
        field_number(resources, "resources.vcpu", 1, INT32_MAX, &vcpus, err) < 0 ||
        field_number(resources, "resources.memory_mib", 1, INT32_MAX, &memory, err) < 0 ||
        field_number(resources, "resources.disk_mib", 1, INT32_MAX, &disk, err) < 0)
        return -1;
    *size = (MachineSize){(uint32_t)vcpus, (uint32_t)memory, (uint32_t)disk};
    return 0;
}

static json_t *network_condition_json(const Request *request, const SandboxRecord *record)
{
    bool is_running = record->state == SANDBOX_RUNNING;
    bool is_ready = is_running && sandbox_network_is_ready(&request->caller, record->id.text);
    bool is_down = is_running && !is_ready;

    return json_pack("{ss ss ss ss}", "condition_type", "network_ready", "status", is_ready ? "true" : "false",
                     "reason", is_down ? "gateway_unavailable" : SANDBOX_STATE_NAMES[record->state], "message",
                     is_down ? "nothing leaves the sandbox until its gateway is back" : "");
}

static json_t *conditions_json(const Request *request, const SandboxRecord *record)
{
    bool has_failed = record->state == SANDBOX_FAILED;
    const char *reason = !has_failed               ? SANDBOX_STATE_NAMES[record->state]
                         : record->workload_failed ? "workload_failure"
                                                   : "platform_failure";

    return json_pack("[{ss ss ss so} o]", "condition_type", "ready", "status",
                     record->state == SANDBOX_RUNNING ? "true" : "false", "reason", reason, "message",
                     json_text(has_failed ? record->failure : ""), network_condition_json(request, record));
}

static json_t *sandbox_json(const Request *request, const SandboxRecord *record)
{
    const Vmm *vmm = vmm_of_runtime(record->runtime.text);
    json_t *json = json_object();

    json_set(json, "id", json_text(record->id.text));
    json_set(json, "name", json_text(record->name));
    json_set(json, "state", json_text(SANDBOX_STATE_NAMES[record->state]));
    json_set(json, "template", json_text(record->template));
    json_set(json, "template_digest", json_sprintf("sha256:%s", release_of(record->config, &record->image)));
    json_set(json, "metadata", json_incref(record->metadata));
    json_set(json, "resources", size_json(sandbox_shape(record).size));
    json_set(json, "vmm", json_text(vmm ? vmm->name : NULL));
    json_set(json, "hardware_isolation", json_boolean(vmm && vmm->uses_kvm));
    json_set(json, "failure_code", json_text(record->state == SANDBOX_FAILED ? "runtime_failure" : NULL));
    json_set(json, "conditions", conditions_json(request, record));
    json_set(json, "network_policy", json_pack("O?", record->network_policy));
    json_set(json, "parent_id", json_text_or_null(record->parent.text));
    json_set(json, "origin_snapshot_id", json_text_or_null(record->origin.text));
    json_set(json, "auto_lifecycle", json_incref(record->lifecycle));
    describe_timers(json, &request->caller, record);
    json_set(json, "created_at", json_time(record->created_at));
    json_set(json, "updated_at", json_time(record->updated_at));
    return json;
}

/* In SPACE this chooses a kind of isolation. "A microVM" is the only kind here, and the operator chooses its VMM. */
static int check_runtime(const json_t *body, Error *err)
{
    const char *runtime = "fc";

    if (field_text(body, "runtime", &runtime, err) < 0)
        return -1;
    if (!text_equal(runtime, "fc") && !text_equal(runtime, "firecracker"))
        return error_field(err, ERROR_INVALID, "runtime",
                           "runtime \"%.40s\" is not supported: use \"firecracker\", or leave it out", runtime);
    return 0;
}

int create_sandbox(Request *request, Error *err)
{
    static const char *const unbuilt[] = {"volumes", "volume_mounts"};
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    const json_t *body = request->body;
    AUTO(json_decref) json_t *lifecycle = NULL;
    SandboxSpec spec = {0};

    FOR_EACH (name, unbuilt) {
        if (field_refuse(body, *name, err) < 0)
            return -1;
    }
    if (field_required_text(body, "template", &spec.template, err) < 0 || check_runtime(body, err) < 0 ||
        field_text(body, "name", &spec.name, err) < 0 || field_object(body, "env", &spec.env, err) < 0 ||
        field_object(body, "metadata", &spec.metadata, err) < 0 || read_size(body, &spec.size, err) < 0 ||
        field_object(body, "network_policy", &spec.network_policy, err) < 0 ||
        field_duration(body, "max_lifetime", &spec.max_lifetime, err) < 0 ||
        field_flag(body, "from_disk", &spec.from_disk, err) < 0 || read_lifecycle(body, &lifecycle, err) < 0)
        return -1;
    spec.lifecycle = lifecycle;
    if (sandbox_create(&request->caller, &spec, &request->key, &operation, err) < 0)
        return -1;
    return reply_handle(request, &operation, err);
}

int get_sandbox(Request *request, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};

    if (sandbox_get(&request->caller, request_sandbox(request), &record, err) < 0)
        return -1;
    return reply_json(request, 200, sandbox_json(request, &record), err);
}

/* Each "metadata=KEY=VALUE" of the query must match. */
static int read_filter(const Request *request, json_t **metadata, SandboxFilter *filter, Error *err)
{
    for (size_t i = 0; i < request->query.count; i += 2) {
        const char *pair = request->query.items[i + 1], *equals = strchr(pair, '=');

        if (!text_equal(request->query.items[i], "metadata"))
            continue;
        *metadata = *metadata ? *metadata : json_object();
        if (!equals || json_object_setn_new(*metadata, pair, (size_t)(equals - pair), json_string(equals + 1)) < 0)
            return error_field(err, ERROR_INVALID, "metadata", "a metadata filter has the form KEY=VALUE, in UTF-8");
    }
    *filter = (SandboxFilter){.metadata = *metadata, .state = query_text(request, "state")};
    if (filter->state && text_index(SANDBOX_STATE_NAMES, filter->state) < 0)
        return error_field(err, ERROR_INVALID, "state", "\"%.40s\" is not a state of a sandbox", filter->state);
    return 0;
}

int list_sandboxes(Request *request, Error *err)
{
    AUTO(json_decref) json_t *metadata = NULL;
    AUTO_RECORDS Records records = {0};
    SandboxFilter filter;
    Page page;

    if (query_page(request, &page, err) < 0 || read_filter(request, &metadata, &filter, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    if (sandbox_list(&request->caller, &filter, &page, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const SandboxRecord *record = (SandboxRecord *)records.items + i;

        if (!page_add(&reply, sandbox_json(request, record), record->created_at, record->id.text))
            break;
    }
    return reply_page(request, &reply, err);
}

/* It takes a page at a time, and says if there are more. */
int delete_sandboxes(Request *request, Error *err)
{
    AUTO(json_decref) json_t *metadata = NULL, *handles = json_array(), *elsewhere = json_array();
    AUTO_RECORDS Records records = {0};
    SandboxFilter filter;

    if (read_filter(request, &metadata, &filter, err) < 0)
        return -1;
    if (!metadata)
        return error_field(err, ERROR_INVALID, "metadata", "say which sandboxes to delete, as ?metadata=KEY=VALUE");
    if (sandbox_list(&request->caller, &filter, &(Page){.limit = DELETED_AT_ONCE + 1}, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < MIN(records.count, DELETED_AT_ONCE); i++) {
        AUTO_RECORD(operation_record) OperationRecord operation = {0};
        const char *id = ((SandboxRecord *)records.items)[i].id.text;

        if (sandbox_act(&request->caller, id, ACTION_DELETE, NULL, &operation, err) == 0)
            json_array_append_new(handles, handle_json(&operation));
        else if (err->kind == ERROR_ELSEWHERE)
            json_array_append_new(elsewhere, json_text(id));
        else if (err->kind != ERROR_NOT_FOUND)
            return error_wrap(err, "after %zu deletes were accepted", json_array_size(handles));
    }
    /* An API pod asks the workers of the others, and joins the replies. */
    return reply_json(request, 202,
                      json_pack("{sO sb sO*}", "data", handles, "has_more", records.count > DELETED_AT_ONCE,
                                "elsewhere", request->exchange->is_forwarded ? elsewhere : NULL),
                      err);
}

static json_t *read_stats(const Request *request, Error *err)
{
    SandboxStats stats;

    if (sandbox_stats(&request->caller, request_sandbox(request), &stats, err) < 0)
        return NULL;

    uint64_t forwarded = stats.gateway.bytes_sent + stats.gateway.bytes_received;
    json_t *json = json_object();

    json_set(json, "sandbox_id", json_text(request_sandbox(request)));
    json_set(json, "cpu_max", json_sprintf("%d %d", (int)stats.vcpus * CPU_PERIOD_US, CPU_PERIOD_US));
    json_set(json, "cpu_usage_usec", json_integer(stats.cpu_used));
    json_set(json, "memory_max", json_integer(stats.memory_max));
    json_set(json, "memory_current", json_integer(stats.memory_used));
    json_set(json, "pids_max", json_integer(stats.pids_max));
    json_set(json, "pids_current", json_integer(stats.pids_used));
    json_set(json, "disk_max", json_integer(stats.disk_max));
    json_set(json, "disk_current", json_integer(stats.disk_used));
    json_set(json, "network_tx_bytes", json_integer(stats.bytes_sent));
    json_set(json, "network_rx_bytes", json_integer(stats.bytes_received));
    json_set(json, "net_gateway_reachable", json_boolean(stats.gateway.is_ready));
    json_set(json, "tcp_total_connections", json_integer((json_int_t)stats.gateway.connections));
    json_set(json, "tcp_denied_connections", json_integer((json_int_t)stats.gateway.denied));
    json_set(json, "bytes_forwarded", json_integer((json_int_t)(forwarded & INT64_MAX)));
    json_set(json, "tcp_active_connections", json_integer((json_int_t)stats.gateway.open_connections));
    json_set(json, "udp_active_mappings", json_integer((json_int_t)stats.gateway.open_udp_flows));
    return json;
}

int get_stats(Request *request, Error *err)
{
    json_t *stats = read_stats(request, err);

    return stats ? reply_json(request, 200, stats, err) : -1;
}

int stream_stats(Request *request, Error *err)
{
    AUTO(json_decref) json_t *stats = read_stats(request, err), *mark = forward_resumed(request->exchange);

    if (!stats && (!mark || forward_is_for_another(request->exchange, err)))
        return -1;
    forward_mark(request->exchange, json_object());
    if (events_begin(request, 200, err) < 0)
        return -1;
    for (; stats; stats = read_stats(request, err)) {
        struct pollfd hangup = http_hangup(request->exchange);

        if (event_send(request, "metrics", 0, TAKE(stats), err) < 0 ||
            wait_any(&hangup, 1, wait_for(STATS_INTERVAL), err) == 0)
            return 0;
    }
    if (forward_will_resume(request->exchange, err) ||
        event_send(request, "error", 0, error_json(error_code(err->kind), err), err) < 0)
        return -1;
    return http_stream_end(request->exchange, err);
}
