#include "control/telemetry.h"

#include "base/metrics.h"
#include "base/text.h"
#include "control/internal.h"
#include "control/operations.h"

enum {
    NS_PER_MS = 1000 * 1000,
};

static const struct {
    const char *label, *field;
} STAGES[PHASES] = {
#define STAGE(name)      \
    {                    \
        name, name "_ms" \
    }
    [PHASE_DRAIN] = STAGE("drain"),     [PHASE_LOAD] = STAGE("load"),         [PHASE_ADMISSION] = STAGE("admission"),
    [PHASE_DISK] = STAGE("disk"),       [PHASE_VMM] = STAGE("vmm"),           [PHASE_GATEWAY] = STAGE("gateway"),
    [PHASE_RESTORE] = STAGE("restore"), [PHASE_BOOT] = STAGE("boot"),         [PHASE_GREETING] = STAGE("greeting"),
    [PHASE_FREEZE] = STAGE("freeze"),   [PHASE_CAPTURE] = STAGE("capture"),   [PHASE_FLATTEN] = STAGE("flatten"),
    [PHASE_STORE] = STAGE("store"),     [PHASE_CHILDREN] = STAGE("children"), [PHASE_COMMIT] = STAGE("commit"),
#undef STAGE
};

static const char *const EGRESS_TYPES[] = {"lookup", "connection", "request", NULL};

typedef struct {
    int64_t states[SANDBOX_STATES];
    int64_t streams, unfinished, granted_memory, private_memory;
} Census;

/* Gives a reference to its machine, if that runs. */
static Machine *count_record(Sandbox *sandbox, Census *census)
{
    LOCK(&sandbox->lock);

    census->states[sandbox->record.state]++;
    census->streams += (int64_t)sandbox->streams;
    for (const Queued *queued = STAILQ_FIRST(&sandbox->queue); queued; queued = STAILQ_NEXT(queued, link))
        census->unfinished++;
    return sandbox->machine && machine_is_alive(sandbox->machine) ? machine_ref(sandbox->machine) : NULL;
}

static void count_sandbox(Sandbox *sandbox, void *context)
{
    Census *census = context;
    AUTO(machine_unref) Machine *machine = count_record(sandbox, census);

    if (!machine)
        return;
    census->granted_memory += (int64_t)(machine_shape(machine)->size.memory_mib * MIB);
    census->private_memory += (int64_t)machine_private_memory(machine);
}

/* Prometheus sees no increase in a counter that it has never seen at 0. */
static void announce_counters(void)
{
    metric_add(METRIC_POOL_CLAIMS, LABELS("hit"), 0);
    metric_add(METRIC_POOL_CLAIMS, LABELS("miss"), 0);
    for (const char *const *type = EGRESS_TYPES; *type; type++)
        metric_add(METRIC_EGRESS_DENIALS, LABELS(*type), 0);
    for (Action action = 0; action < ACTIONS; action++) {
        for (OperationState result = OPERATION_SUCCEEDED; result < OPERATION_STATES; result++)
            metric_add(METRIC_OPERATIONS, LABELS(ACTION_NAMES[action], OPERATION_STATE_NAMES[result]), 0);
    }
}

void telemetry_measure(Control *control)
{
    Census census = {0};

    announce_counters();
    registry_each(control, count_sandbox, &census);
    for (SandboxState state = 0; state < SANDBOX_DELETED; state++)
        metric_set(METRIC_SANDBOXES, LABELS(SANDBOX_STATE_NAMES[state]), census.states[state]);
    metric_set(METRIC_STREAMS_OPEN, NO_LABELS, census.streams);
    metric_set(METRIC_OPERATIONS_WAITING, NO_LABELS, census.unfinished);
    metric_set(METRIC_GUEST_MEMORY_GRANTED, NO_LABELS, census.granted_memory);
    metric_set(METRIC_GUEST_MEMORY_PRIVATE, NO_LABELS, census.private_memory);
}

void telemetry_begin_work(const Id *sandbox, const char *request)
{
    LogContext context = {.sandbox = *sandbox};

    TEXT_COPY(context.request, request ? request : "");
    log_set_context(&context);
    stopwatch_reset();
}

void telemetry_count_operation(const OperationRecord *operation)
{
    const Stopwatch *watch = stopwatch_read();
    const char *action = ACTION_NAMES[operation->action], *result = OPERATION_STATE_NAMES[operation->state];
    int64_t duration = clock_monotonic_ns() - watch->started_at;
    bool has_succeeded = operation->state == OPERATION_SUCCEEDED;
    LogField fields[4 + PHASES] = {{"operation_id", .text = operation->id.text},
                                   {"action", .text = action},
                                   {"result", .text = result},
                                   {"duration_ms", .number = duration / NS_PER_MS}};
    size_t count = ARRAY_LEN(fields) - PHASES;

    if (!operation_has_ended(operation))
        return;
    for (Phase phase = 0; phase < PHASES; phase++) {
        if (watch->spent[phase] == 0)
            continue;
        fields[count++] = (LogField){STAGES[phase].field, .number = watch->spent[phase] / NS_PER_MS};
        if (has_succeeded)
            metric_observe(METRIC_STAGE_DURATION, LABELS(action, STAGES[phase].label), watch->spent[phase]);
    }
    if (has_succeeded)
        metric_observe(METRIC_OPERATION_DURATION, LABELS(action), duration);
    metric_add(METRIC_OPERATIONS, LABELS(action, result), 1);
    log_event(LOG_LEVEL_DEBUG, "operation", fields, count);
}

void telemetry_count_claim(const OperationRecord *operation, bool is_hit)
{
    if (operation->action == ACTION_CREATE)
        metric_add(METRIC_POOL_CLAIMS, LABELS(is_hit ? "hit" : "miss"), 1);
}

void telemetry_count_egress(const EgressBatch *batch)
{
    for (const EgressEntry *entry = batch->entries; entry < batch->entries + batch->count; entry++) {
        if (entry->verdict == LOGGED_DENIED)
            metric_add(METRIC_EGRESS_DENIALS, LABELS(entry->type), 1);
    }
}
