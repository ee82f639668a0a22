#include "control/processes.h"

#include "base/text.h"
#include "control/internal.h"
#include "node/agent.h"

enum {
    LISTED_MAX = 4096,
    LISTED_BYTES_MAX = 8 * 1024 * 1024,
    ARGUMENTS_MAX = 4096,
};

void process_info_free(ProcessInfo *info)
{
    strings_free(&info->argv);
    free(info->cwd);
    free(info->user);
    free(info->tag);
    free(info->note);
    *info = (ProcessInfo){0};
}

int process_info_read(const Frame *frame, ProcessInfo *info, Error *err)
{
    const char *id = frame_text(frame, FIELD_PROCESS), *argument;
    uint64_t ending = frame_number(frame, FIELD_ENDING);

    if (!id || !id_is_valid(id, "") || ending > ENDING_OUT_OF_MEMORY)
        return agent_garbage("a malformed process", err);
    process_info_free(info);
    *info = (ProcessInfo){
        .id = id_of(id),
        .pid = agent_number(frame, FIELD_PID),
        .cwd = text_duplicate(frame_text(frame, FIELD_CWD)),
        .user = text_duplicate(frame_text(frame, FIELD_USER)),
        .tag = text_duplicate(frame_text(frame, FIELD_TAG)),
        .note = text_duplicate(frame_text(frame, FIELD_NOTE)),
        .has_terminal = frame_number(frame, FIELD_COLUMNS),
        .ending = (Ending)ending,
        .exit_code = agent_number(frame, FIELD_EXIT_CODE),
        .signal = agent_number(frame, FIELD_SIGNAL),
        .ended_at = agent_number(frame, FIELD_TIME),
    };
    for (size_t position = 0;
         info->argv.count < ARGUMENTS_MAX && (argument = frame_next_text(frame, FIELD_ARGUMENT, &position));)
        strings_add(&info->argv, argument);
    return 0;
}

static int ask_about(const Caller *caller, const char *sandbox, const char *id, Frame *frame, Error *err)
{
    AUTO_VISIT Visit visit = {0};

    frame_put_text(frame, FIELD_PROCESS, id);
    if (visit_open(caller, sandbox, FOR_ACCESS, &visit, err) < 0)
        return -1;
    if (agent_ask(visit.machine, frame, AGENT_TIMEOUT, err) == 0)
        return 0;
    return err->errnum == WIRE_NO_PROCESS ? error_set(err, ERROR_NOT_FOUND, "process %s not found", id) : -1;
}

int process_get(const Caller *caller, const char *sandbox, const char *id, ProcessInfo *info, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_PROCESS};

    return ask_about(caller, sandbox, id, &frame, err) < 0 ? -1 : process_info_read(&frame, info, err);
}

int process_list(const Caller *caller, const char *sandbox, void (*each)(void *context, const ProcessInfo *info),
                 void *context, Error *err)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_CALL Call call = CALL_NONE;
    AUTO_FRAME Frame frame = {.type = REQUEST_PROCESS_LIST};
    AUTO_PROCESS_INFO ProcessInfo info = {0};
    int more;

    if (visit_open(caller, sandbox, FOR_ACCESS, &visit, err) < 0 || call_open(&call, visit.machine, &frame, err) < 0)
        return -1;

    ListBounds bounds = {wait_for(AGENT_TIMEOUT), LISTED_MAX, LISTED_BYTES_MAX};

    while ((more = call_next_item(&call, &frame, &bounds, err)) > 0) {
        if (process_info_read(&frame, &info, err) < 0)
            return -1;
        each(context, &info);
    }
    return more;
}

int process_signal(const Caller *caller, const char *sandbox, const char *id, int signal, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_SIGNAL};

    frame_put_number(&frame, FIELD_SIGNAL, (uint64_t)signal);
    return ask_about(caller, sandbox, id, &frame, err);
}

int process_resize(const Caller *caller, const char *sandbox, const char *id, int64_t columns, int64_t rows, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_RESIZE};

    frame_put_number(&frame, FIELD_COLUMNS, (uint64_t)columns);
    frame_put_number(&frame, FIELD_ROWS, (uint64_t)rows);
    return ask_about(caller, sandbox, id, &frame, err);
}
