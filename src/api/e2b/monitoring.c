/* Health, metrics and logs. None of them wakes a sandbox. */
#include "api/e2b/handlers.h"
#include "base/text.h"
#include "control/samples.h"
#include "control/term.h"

enum {
    LOG_ENTRIES_MAX = 1000,
};

int e2b_get_health(E2bRequest *request, Error *err)
{
    int state = sandbox_expected_state(&request->caller, request->sandbox.text, err);

    if (state != SANDBOX_RUNNING)
        return state < 0 ? -1 : error_set(err, ERROR_CONFLICT, "the sandbox is not running");
    return e2b_reply_empty(request, err);
}

typedef struct {
    int64_t start, end; /* in seconds */
    json_t *metrics;
} Window;

static void collect_sample(void *context, const Sample *sample)
{
    const Window *window = context;
    int64_t second = sample->time / SECONDS(1);

    if (second < window->start || second > window->end)
        return;

    json_t *json = json_object();

    json_set(json, "timestamp", json_text(time_format(SECONDS(second)).text));
    json_set(json, "timestampUnix", json_integer(second));
    json_set(json, "cpuCount", json_integer(sample->vcpus));
    json_set(json, "cpuUsedPct", json_real(sample->cpu_percent));
    json_set(json, "memUsed", json_integer(sample->memory_used));
    json_set(json, "memTotal", json_integer(sample->memory_max));
    json_set(json, "memCache", json_integer(sample->memory_cached));
    json_set(json, "diskUsed", json_integer(sample->disk_used));
    json_set(json, "diskTotal", json_integer(sample->disk_max));
    json_array_append_new(window->metrics, json);
}

int e2b_get_metrics(E2bRequest *request, Error *err)
{
    AUTO(json_decref) json_t *metrics = json_array();
    Window window = {0, INT64_MAX, metrics};

    if (pairs_number(&request->query, "start", INT64_MAX, &window.start, err) < 0 ||
        pairs_number(&request->query, "end", INT64_MAX, &window.end, err) < 0 ||
        sandbox_samples(&request->caller, request->sandbox.text, collect_sample, &window, err) < 0)
        return -1;
    return e2b_reply(request, 200, TAKE(metrics), err);
}

/* In both of the forms that the answer has. */
static void add_log_entry(const OperationRecord *operation, json_t *lines, json_t *entries)
{
    AUTO(free)
    char *message = operation->error ? text_duplicate(operation->error)
                                     : text_printf("%s: now %s", ACTION_NAMES[operation->action],
                                                   json_get_text(operation->result, "state"));
    json_t *entry = json_pack("{so so ss}", "timestamp", json_time(operation->completed_at), "message",
                              json_text(message), "level", operation->error ? "error" : "info");
    AUTO(json_decref) json_t *fields = json_pack("{ss ss}", "logger", "berth", "operation", operation->id.text);
    AUTO(json_decref) json_t *flat = json_copy(entry);

    json_object_update(flat, fields);
    json_object_set(entry, "fields", fields);
    json_array_append_new(entries, entry);

    AUTO(free) char *line = json_canonical(flat);

    json_array_append_new(lines, json_pack("{so ss}", "timestamp", json_time(operation->completed_at), "line", line));
}

int e2b_get_logs(E2bRequest *request, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    AUTO_RECORDS Records operations = {0};
    int64_t start = 0, limit = LOG_ENTRIES_MAX;

    if (pairs_number(&request->query, "start", INT64_MAX, &start, err) < 0 ||
        pairs_number(&request->query, "limit", INT32_MAX, &limit, err) < 0 ||
        sandbox_history(&request->caller, request->sandbox.text, start, (size_t)MIN(limit, LOG_ENTRIES_MAX),
                        &operations, err) < 0 ||
        (operations.count == 0 && start == 0 && sandbox_get(&request->caller, request->sandbox.text, &record, err) < 0))
        return -1;

    json_t *lines = json_array(), *entries = json_array();

    for (size_t i = 0; i < operations.count; i++)
        add_log_entry((OperationRecord *)operations.items + i, lines, entries);
    return e2b_reply(request, 200, json_pack("{so so}", "logs", lines, "logEntries", entries), err);
}
