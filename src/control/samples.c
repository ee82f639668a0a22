#include "control/samples.h"

#include "control/internal.h"
#include "control/sandboxes.h"
#include "node/agent.h"

enum {
    SAMPLES_MAX = 1024,
    SAMPLES_BYTES_MAX = 1024 * 1024,
};

int sandbox_samples(const Caller *caller, const char *id, void (*each)(void *context, const Sample *sample),
                    void *context, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};
    AUTO_VISIT Visit visit = {0};
    AUTO_CALL Call call = CALL_NONE;
    AUTO_FRAME Frame frame = {.type = REQUEST_SAMPLES};
    int more;

    if (sandbox_get(caller, id, &record, err) < 0)
        return -1;
    if (visit_open(caller, id, FOR_LOOKING, &visit, err) < 0)
        return err->kind == ERROR_CONFLICT ? 0 : -1;
    frame_put_number(&frame, FIELD_TIME, (uint64_t)record.created_at);
    if (call_open(&call, visit.machine, &frame, err) < 0)
        return -1;

    ListBounds bounds = {wait_for(AGENT_TIMEOUT), SAMPLES_MAX, SAMPLES_BYTES_MAX};

    while ((more = call_next_item(&call, &frame, &bounds, err)) > 0)
        each(context, &(Sample){.time = MIN(agent_number(&frame, FIELD_TIME), clock_wall()),
                                .vcpus = record.vcpus,
                                .cpu_percent = MIN((double)agent_number(&frame, FIELD_CPU_SHARE) / 100, 100),
                                .memory_max = agent_number(&frame, FIELD_MEMORY_MAX),
                                .memory_used = agent_number(&frame, FIELD_MEMORY_USED),
                                .memory_cached = agent_number(&frame, FIELD_MEMORY_CACHED),
                                .disk_max = agent_number(&frame, FIELD_DISK_MAX),
                                .disk_used = agent_number(&frame, FIELD_DISK_USED)});
    return more;
}

int sandbox_history(const Caller *caller, const char *id, int64_t since, size_t limit, Records *operations, Error *err)
{
    return store_list_ended_operations(caller->control->store, caller->tenant.text, id, since, limit, operations, err);
}
