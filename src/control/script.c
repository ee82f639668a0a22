#include "control/script.h"

#include <signal.h>

#include "base/text.h"

enum {
    TAIL_BYTES = 320,
};

static void put_command(Frame *frame, const json_t *command)
{
    const json_t *argument;
    size_t i;

    if (json_is_string(command)) {
        frame_put_text(frame, FIELD_ARGUMENT, "/bin/sh");
        frame_put_text(frame, FIELD_ARGUMENT, "-c");
        frame_put_text(frame, FIELD_ARGUMENT, json_string_value(command));
    }
    json_array_foreach (command, i, argument)
        frame_put_text(frame, FIELD_ARGUMENT, json_string_value(argument));
}

int script_start(Script *script, Machine *machine, const ScriptSpec *spec, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_RUN};
    const json_t *value;
    const char *name;

    script->id = spec->id ? id_of(spec->id) : id_generate("proc_");
    frame_put_text(&frame, FIELD_PROCESS, script->id.text);
    frame_put_text(&frame, FIELD_USER, spec->user);
    frame_put_text(&frame, FIELD_CWD, spec->workdir);
    put_command(&frame, spec->command);
    json_object_foreach ((json_t *)spec->env, name, value) {
        AUTO(free) char *assignment = text_printf("%s=%s", name, json_string_value(value));

        frame_put_text(&frame, FIELD_ENV, assignment);
    }
    if (frame.fields.size > WIRE_PAYLOAD_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the command and its environment pass %d bytes", WIRE_PAYLOAD_MAX);
    if (call_open(&script->call, machine, &frame, err) < 0)
        return -1;
    return call_expect(&script->call, FRAME_OK, &frame, AGENT_TIMEOUT, err);
}

static void take_output(Script *script, Bytes bytes)
{
    Buffer *tail = &script->tail;

    if (script->build)
        build_output(script->build, bytes);
    buffer_append(tail, bytes.data, bytes.size);
    if (tail->size > TAIL_BYTES) {
        memmove(tail->data, tail->data + tail->size - TAIL_BYTES, TAIL_BYTES);
        tail->size = TAIL_BYTES;
    }
}

static int take_frame(Script *script, Frame *frame, Error *err)
{
    if (call_receive(&script->call, frame, AGENT_TIMEOUT, err) < 0)
        return -1;
    if (frame->type == FRAME_OUTPUT)
        take_output(script, frame_bytes(frame, FIELD_DATA));
    if (frame->type != FRAME_EXIT)
        return 0;
    if (process_info_read(frame, &script->end, err) < 0)
        return -1;
    return script_has_ended(script) ? 0 : agent_garbage("an exit with no ending", err);
}

int script_follow(Script *script, Wait wait, Error *err)
{
    AUTO_FRAME Frame frame = {0};

    while (!script_has_ended(script)) {
        /* The cancellation is among them since endless output would otherwise win over it. */
        struct pollfd fds[] = {
            {wait.cancel_fd, POLLIN, 0}, {script->call.fd, POLLIN, 0}, {call_lifeline(&script->call), POLLIN, 0}};

        if (wait_any(fds, ARRAY_LEN(fds), wait_or_cancel(wait, -1), err) < 0)
            return err->kind == ERROR_TIMEOUT ? 0 : -1;
        if (fds[0].revents)
            return error_set(err, ERROR_CLOSED, "the wait for the command was cancelled");
        if (take_frame(script, &frame, err) < 0)
            return -1;
        if (wait_is_over(wait))
            break;
    }
    return 0;
}

int script_kill(Script *script, Error *err)
{
    AUTO_FRAME Frame frame = {.type = REQUEST_SIGNAL};

    frame_put_text(&frame, FIELD_PROCESS, script->id.text);
    frame_put_number(&frame, FIELD_SIGNAL, SIGKILL);
    return agent_ask(script->call.machine, &frame, AGENT_TIMEOUT, err);
}

void script_close(Script *script)
{
    call_close(&script->call);
    buffer_free(&script->tail);
    process_info_free(&script->end);
}

int script_failed(Script *script, const char *what, Error *err)
{
    const ProcessInfo *end = &script->end;
    char *words = text_trim(buffer_text(&script->tail));
    char how[64] = "did not end";

    if (end->ending == ENDING_OUT_OF_MEMORY)
        TEXT_COPY(how, "ran out of memory");
    else if (end->ending == ENDING_EXITED)
        TEXT_FORMAT(how, "exited with status %jd", (intmax_t)end->exit_code);
    else if (end->ending != ENDING_NONE)
        TEXT_FORMAT(how, "was killed by signal %jd", (intmax_t)end->signal);
    /* The tail begins anywhere, and a whole line reads better. */
    if (script->tail.size == TAIL_BYTES && strchr(words, '\n'))
        words = strchr(words, '\n') + 1;
    text_flatten(words);
    return error_set(err, ERROR_INVALID, "%s %s%s%s", what, how, *words ? ": " : "", words);
}
