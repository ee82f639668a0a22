#include "control/processes.h"

#include <signal.h>

#include "api/native/handlers.h"
#include "api/native/relay.h"
#include "base/fields.h"

static json_t *process_json(const ProcessInfo *info)
{
    json_t *json = json_object(), *command = json_array();

    for (size_t i = 0; i < info->argv.count; i++)
        json_array_append_new(command, json_text(info->argv.items[i]));
    json_set(json, "process_id", json_text(info->id.text));
    json_set(json, "pid", json_integer(info->pid));
    json_set(json, "command", command);
    json_set(json, "cwd", json_text(info->cwd));
    json_set(json, "user", json_text(info->user));
    json_set(json, "tag", json_null());
    if (info->ending != ENDING_NONE) {
        json_set(json, "state", json_text("exited"));
        json_set(json, "ended_at", json_time(info->ended_at));
        describe_ending(json, "exit_status", info);
    }
    return json;
}

static void collect(void *by_id, const ProcessInfo *info)
{
    json_set(by_id, info->id.text, process_json(info));
}

int list_processes(Request *request, Error *err)
{
    AUTO(json_decref) json_t *by_id = json_object();
    AUTO_STRINGS Strings ids = {0};
    const char *id;
    const json_t *process;
    Page page;

    if (query_page(request, &page, err) < 0 ||
        process_list(&request->caller, request_sandbox(request), collect, by_id, err) < 0)
        return -1;
    json_object_foreach (by_id, id, process) {
        if (strcmp(id, page.id.text) > 0)
            strings_add(&ids, id);
    }
    strings_sort(&ids);

    PageReply reply = page_begin(&page);

    for (size_t i = 0;
         i < ids.count && page_add(&reply, json_incref(json_object_get(by_id, ids.items[i])), 0, ids.items[i]);)
        i++;
    return reply_page(request, &reply, err);
}

int get_process(Request *request, Error *err)
{
    AUTO_PROCESS_INFO ProcessInfo info = {0};

    if (process_get(&request->caller, request_sandbox(request), request_parameter(request, "process_id"), &info, err) <
        0)
        return -1;
    return reply_json(request, 200, process_json(&info), err);
}

static int send_signal(Request *request, int signal, Error *err)
{
    if (process_signal(&request->caller, request_sandbox(request), request_parameter(request, "process_id"), signal,
                       err) < 0)
        return -1;
    return reply_ok(request, err);
}

int kill_process(Request *request, Error *err)
{
    return send_signal(request, SIGKILL, err);
}

int signal_process(Request *request, Error *err)
{
    int64_t signal = 0;

    if (field_require(request->body, "signal", err) < 0 ||
        field_number(request->body, "signal", 1, SIGNAL_MAX, &signal, err) < 0)
        return -1;
    return send_signal(request, (int)signal, err);
}
