#include "control/commands.h"

#include "control/internal.h"
#include "node/agent.h"

enum {
    TAG_MAX = 256,
    WRITE_TIMEOUT = 10 * 60 * 1000, /* for a command that does not read */
};

static SessionRecord unrecorded_session(const Caller *caller, const char *sandbox, const Id *process)
{
    return (SessionRecord){.id = id_generate("direct_"),
                           .tenant = caller->tenant,
                           .sandbox = id_of(sandbox),
                           .kind = SESSION_PROCESS,
                           .state = process ? SESSION_OPEN : SESSION_PENDING,
                           .process = process ? *process : id_generate("proc_")};
}

static int check_tag(const char *tag, Error *err)
{
    return tag && strlen(tag) > TAG_MAX ? error_field(err, ERROR_INVALID, "tag", "tag is longer than %d bytes", TAG_MAX)
                                        : 0;
}

Attachment *command_run(const Caller *caller, const char *sandbox, const CommandSpec *spec, const CommandLabels *labels,
                        Error *err)
{
    AUTO_RECORD(session_record) SessionRecord session = unrecorded_session(caller, sandbox, NULL);

    if (check_argv(spec->argv, 1, err) < 0 || check_env(spec->env, false, err) < 0 ||
        check_path(spec->cwd, "cwd", err) < 0 || check_user(spec->user, err) < 0 || check_tag(labels->tag, err) < 0)
        return NULL;
    session.spec = command_spec_json(spec);
    json_set(session.spec, "tag", json_text(labels->tag));
    json_set(session.spec, "note", json_text(labels->note));
    return attachment_open(caller->control, &session, &(AttachOptions){.is_direct = true}, err);
}

static int locate(const Caller *caller, const char *sandbox, const CommandSelector *selector, ProcessInfo *info,
                  uint64_t *cursor, Error *err)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_FRAME Frame frame = {.type = REQUEST_PROCESS_FIND};

    if (check_tag(selector->tag, err) < 0 || visit_open(caller, sandbox, FOR_COMMAND, &visit, err) < 0)
        return -1;
    frame_put_number(&frame, FIELD_PID, (uint64_t)selector->pid);
    frame_put_text(&frame, FIELD_TAG, selector->tag);
    if (agent_ask(visit.machine, &frame, AGENT_TIMEOUT, err) < 0)
        return -1;
    *cursor = attachment_cursor(visit.epoch, frame_number(&frame, FIELD_OFFSET));
    return process_info_read(&frame, info, err);
}

int command_find(const Caller *caller, const char *sandbox, const CommandSelector *selector, ProcessInfo *info,
                 Error *err)
{
    return locate(caller, sandbox, selector, info, &(uint64_t){0}, err);
}

Attachment *command_rejoin(const Caller *caller, const char *sandbox, const CommandSelector *selector,
                           bool *has_terminal, Error *err)
{
    AUTO_PROCESS_INFO ProcessInfo info = {0};
    AttachOptions options = {.is_direct = true};

    if (locate(caller, sandbox, selector, &info, &options.cursor, err) < 0)
        return NULL;

    SessionRecord session = unrecorded_session(caller, sandbox, &info.id);

    *has_terminal = info.has_terminal;
    return attachment_open(caller->control, &session, &options, err);
}

Attachment *command_resume(const Caller *caller, const char *sandbox, const json_t *mark, Error *err)
{
    const char *reader = json_get_text(mark, "session"), *process = json_get_text(mark, "process");

    if (!reader || !process) {
        error_set(err, ERROR_PROTOCOL, "the stream's mark names no process");
        return NULL;
    }

    Id id = id_of(process);
    SessionRecord session = unrecorded_session(caller, sandbox, &id);

    session.id = id_of(reader);
    return attachment_open(caller->control, &session, &(AttachOptions){.is_direct = true, .mark = mark}, err);
}

/* A stream that holds the input counts its bytes, and would take ours for a repetition of its own. */
static int check_input_is_free(Sandbox *sandbox, const Id *process, Error *err)
{
    LOCK(&sandbox->lock);

    if (strings_contain(&sandbox->writers, process->text))
        return error_set(err, ERROR_CONFLICT, "another client holds the input of process %s", process->text);
    return 0;
}

int command_write(const Caller *caller, const char *sandbox, const Id *process, Bytes data, bool then_close, Error *err)
{
    AUTO_FRAME Frame frame = {0};
    size_t done = 0;

    do {
        AUTO_VISIT Visit visit = {0};
        size_t size = MIN(data.size - done, WIRE_DATA_MAX);

        frame_reset(&frame, REQUEST_INPUT);
        frame_put_text(&frame, FIELD_PROCESS, process->text);
        frame_put_number(&frame, FIELD_APPEND, true);
        if (size > 0)
            frame_put_bytes(&frame, FIELD_DATA, (Bytes){(const char *)data.data + done, size});
        done += size;
        frame_put_number(&frame, FIELD_CLOSE, then_close && done == data.size);
        if (visit_open(caller, sandbox, FOR_COMMAND, &visit, err) < 0 ||
            check_input_is_free(visit.sandbox, process, err) < 0 ||
            agent_ask(visit.machine, &frame, WRITE_TIMEOUT, err) < 0)
            return done > size ? error_after_effect(err) : -1;
    } while (done < data.size);
    return 0;
}
