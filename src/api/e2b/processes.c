/* The service process.Process. Its streams are cursors on the guest's log, so they go on after a pause. */
#include <signal.h>

#include "api/e2b/connect.h"
#include "api/e2b/handlers.h"
#include "api/e2b/names.h"
#include "base/digest.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/commands.h"
#include "http/forward.h"

enum {
    KILL_GRACE = 5 * 1000, /* after a command's time is up, for the guest to say that it has killed it */
    PROMPT_PATIENCE = 3 * 1000,
    UTF8_CHARACTER_MAX = 4,
    DEFAULT_COLUMNS = 80,
    DEFAULT_ROWS = 24,
};

static const char *const CHANNEL_NAMES[] = {"stdout", "stderr"};

/* Old clients decode each message by itself, so a character that is not whole yet waits here for its rest. */
typedef struct {
    const char *name;
    Buffer pending;
} Channel;

typedef struct {
    ConnectStream stream;
    bool has_terminal;
    bool awaits_prompt; /* clients type as soon as they hear of the start, so that waits for the first output */
    Channel channels[2];
    bool allows_gap;    /* before the first output of a reconnect */
    uint64_t delivered; /* the cursor after the last that the client was sent */
} Relay;

static void relay_free(Relay *relay)
{
    connect_stream_free(&relay->stream);
    FOR_EACH (channel, relay->channels)
        buffer_free(&channel->pending);
}

#define AUTO_RELAY __attribute__((cleanup(relay_free)))

static size_t unfinished_size(const Buffer *text)
{
    for (size_t size = 1; size < UTF8_CHARACTER_MAX && size <= text->size; size++) {
        uint8_t byte = (uint8_t)text->data[text->size - size];
        size_t needed = byte >= 0xF0 ? 4 : byte >= 0xE0 ? 3 : byte >= 0xC0 ? 2 : 1;

        if ((byte & 0xC0) != 0x80)
            return needed > size ? size : 0;
    }
    return 0;
}

/* Written by hand, since it is most of the traffic and base64 needs no escapes. */
static void queue_output(Relay *relay, Channel *channel, size_t size)
{
    Buffer *out = &relay->stream.out;

    if (size == 0)
        return;

    size_t start = envelope_open(out, ENVELOPE_MESSAGE);

    buffer_printf(out, "{\"event\":{\"data\":{\"%s\":\"", relay->has_terminal ? "pty" : channel->name);
    base64_encode((Bytes){channel->pending.data, size}, out);
    buffer_append_text(out, "\"}}}");
    envelope_close(out, start);
    buffer_drop(&channel->pending, size);
}

/* Gives the number of the event's bytes that are held back. */
static size_t relay_output(Relay *relay, const Event *event)
{
    Channel *channel = &relay->channels[event->is_stderr];
    Buffer *pending = &channel->pending;

    buffer_append(pending, event->data.data, event->data.size);
    queue_output(relay, channel, pending->size - (relay->has_terminal ? 0 : unfinished_size(pending)));
    relay->allows_gap = false;
    return MIN(pending->size, event->data.size);
}

/* Some clients compare these words. */
static json_t *end_json(const ProcessInfo *process)
{
    bool has_exited = process->signal == 0;
    const char *description = has_exited ? NULL : sigdescr_np((int)MIN(process->signal, NSIG));
    char status[128];

    if (has_exited)
        TEXT_FORMAT(status, "exit status %d", (uint8_t)process->exit_code);
    else if (description)
        TEXT_FORMAT(status, "signal: %c%s", *description | ' ', description + 1);
    else
        TEXT_FORMAT(status, "signal: signal %jd", (intmax_t)process->signal);

    int code = has_exited ? (uint8_t)process->exit_code : -1;
    json_t *end = json_pack("{si sb ss}", "exitCode", code, "exited", has_exited, "status", status);

    if (code != 0)
        json_set(end, "error",
                 json_sprintf("%s%s", status, process->ending == ENDING_OUT_OF_MEMORY ? " (out of memory)" : ""));
    return end;
}

static int relay_end(Relay *relay, const ProcessInfo *process, Error *err)
{
    FOR_EACH (channel, relay->channels)
        queue_output(relay, channel, channel->pending.size);
    if (process->ending == ENDING_TIMED_OUT)
        return connect_flush(&relay->stream, err) < 0 ? -1 : error_set(err, ERROR_TIMEOUT, "the command's time is up");
    connect_queue(&relay->stream, json_pack("{s{so}}", "event", "end", end_json(process)));
    return connect_end(&relay->stream, err);
}

/* For the next write, so that another worker could go on after it. */
static void relay_mark(const Relay *relay, const Attachment *attachment)
{
    HttpExchange *exchange = relay->stream.request->exchange;
    json_t *mark = exchange->is_forwarded ? attachment_mark(attachment) : NULL;

    for (size_t i = 0; mark && i < ARRAY_LEN(relay->channels); i++) {
        AUTO_BUFFER Buffer text = {0};

        base64_encode(buffer_bytes(&relay->channels[i].pending), &text);
        json_set(mark, CHANNEL_NAMES[i], json_text(buffer_text(&text)));
    }
    if (mark)
        json_object_update_new(mark, json_pack("{sb sb}", "terminal", relay->has_terminal, "gap", relay->allows_gap));
    connect_mark(&relay->stream, mark);
}

/* Gives 1 when the command has ended, and 0 when the client has left. */
static int relay_until_end(Relay *relay, Attachment *attachment, Error *err)
{
    for (;;) {
        struct pollfd hangup = http_hangup(relay->stream.request->exchange);
        Wait wait = connect_wait(&relay->stream);
        size_t held_back = 0;
        Event event;

        if (relay->stream.out.size > 0)
            wait = wait_at_most(wait, PROMPT_PATIENCE);
        if (attachment_next(attachment, &hangup, wait, &event, err) < 0)
            return -1;
        if (event.type == EVENT_EXITED) {
            connect_mark(&relay->stream, NULL);
            return relay_end(relay, event.process, err) < 0 ? -1 : 1;
        }
        if (event.type == EVENT_GAP && !relay->allows_gap)
            return error_set(err, ERROR_BUSY, "output was lost, since it was not read in time: the command runs on");
        if (event.type == EVENT_STARTED)
            connect_queue(&relay->stream,
                          json_pack("{s{s{sI}}}", "event", "start", "pid", (json_int_t)event.process->pid));
        if (event.type == EVENT_STARTED && relay->awaits_prompt)
            continue;
        if (event.type == EVENT_OUTPUT)
            held_back = relay_output(relay, &event);
        relay_mark(relay, attachment);
        if (hangup.revents || connect_flush(&relay->stream, err) < 0)
            return hangup.revents ? 0 : -1;
        if (event.type != EVENT_NONE)
            relay->delivered = event.cursor - held_back;
        if (connect_keep_up(&relay->stream, "{\"event\":{\"keepalive\":{}}}", err) < 0)
            return -1;
    }
}

/* What the guest had sent and the client has not been is left for the next client. */
static int relay_events(Relay *relay, Attachment *attachment, Error *err)
{
    relay->channels[0].name = CHANNEL_NAMES[0];
    relay->channels[1].name = CHANNEL_NAMES[1];

    int result = relay_until_end(relay, attachment, err);

    if (result <= 0)
        attachment_detach(attachment, relay->delivered);
    return MIN(result, 0);
}

static int resume(E2bRequest *request, const json_t *mark, Error *err)
{
    AUTO_RELAY Relay relay = {.has_terminal = json_is_true(json_object_get(mark, "terminal")),
                              .allows_gap = json_is_true(json_object_get(mark, "gap")),
                              .delivered = (uint64_t)json_get_number(mark, "cursor")};

    if (connect_stream_resume(&relay.stream, request, mark, err) < 0 ||
        field_base64(mark, CHANNEL_NAMES[0], &relay.channels[0].pending, err) < 0 ||
        field_base64(mark, CHANNEL_NAMES[1], &relay.channels[1].pending, err) < 0)
        return -1;

    AUTO(attachment_close) Attachment *attachment = command_resume(&request->caller, request->sandbox.text, mark, err);

    return attachment ? relay_events(&relay, attachment, err) : -1;
}

/* A size of 0 is left out of a message, so it reads as no choice. Gives 1 if the body has a terminal. */
static int read_terminal(const json_t *body, int64_t *columns, int64_t *rows, Error *err)
{
    json_t *terminal = NULL, *size = NULL;
    int found = field_object(body, "pty", &terminal, err);

    if (found <= 0)
        return found;
    if (field_object(terminal, "pty.size", &size, err) < 0 ||
        field_number(size, "pty.size.cols", 0, UINT16_MAX, columns, err) < 0 ||
        field_number(size, "pty.size.rows", 0, UINT16_MAX, rows, err) < 0)
        return -1;
    *columns = *columns ? *columns : DEFAULT_COLUMNS;
    *rows = *rows ? *rows : DEFAULT_ROWS;
    return 1;
}

/* The spec's argv and env are the caller's, and get what the request says added. */
static int read_command(const json_t *body, CommandSpec *spec, json_t **own_env, Error *err)
{
    json_t *process = NULL, *arguments = NULL;
    const char *program = NULL;

    if (field_object(body, "process", &process, err) < 0 ||
        field_required_text(process, "process.cmd", &program, err) < 0 ||
        field_array(process, "process.args", &arguments, err) < 0 ||
        field_object(process, "process.envs", own_env, err) < 0 ||
        field_text(process, "process.cwd", &spec->cwd, err) < 0 ||
        field_flag(body, "stdin", &spec->has_stdin, err) < 0 ||
        read_terminal(body, &spec->columns, &spec->rows, err) < 0)
        return -1;
    json_array_append_new(spec->argv, json_string(program));
    json_array_extend(spec->argv, arguments);
    json_object_update(spec->env, *own_env);
    spec->cwd = spec->cwd && *spec->cwd ? spec->cwd : NULL;
    return 0;
}

static int add_identity(const E2bRequest *request, json_t *env, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};

    if (sandbox_get(&request->caller, request->sandbox.text, &record, err) < 0)
        return -1;
    e2b_add_variables(&record, env);
    return 0;
}

/* The call's timeout is the command's life. A client that leaves does not end it. */
int e2b_start_process(E2bRequest *request, Error *err)
{
    AUTO(json_decref) json_t *argv = json_array(), *env = json_object();
    CommandSpec spec = {.argv = argv, .env = env, .user = request->user, .has_stdin = true};
    AUTO_RELAY Relay relay = {0};
    CommandLabels labels = {0};
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);
    json_t *own_env = NULL;

    if (mark)
        return resume(request, mark, err);
    if (add_identity(request, env, err) < 0 || read_command(request->body, &spec, &own_env, err) < 0 ||
        field_text(request->body, "tag", &labels.tag, err) < 0 || connect_stream_init(&relay.stream, request, err) < 0)
        return -1;

    AUTO(json_decref) json_t *listed = json_pack("{sO* ss*}", "envs", own_env, "cwd", spec.cwd);
    AUTO(free) char *note = json_canonical(listed);

    labels.note = note;
    spec.timeout = relay.stream.timeout;
    relay.has_terminal = relay.awaits_prompt = spec.columns > 0;

    AUTO(attachment_close)
    Attachment *attachment = command_run(&request->caller, request->sandbox.text, &spec, &labels, err);

    if (spec.timeout)
        relay.stream.deadline = clock_monotonic() + spec.timeout + KILL_GRACE;
    return attachment ? relay_events(&relay, attachment, err) : -1;
}

static int read_selector(const json_t *message, CommandSelector *selector, Error *err)
{
    json_t *process = NULL;

    *selector = (CommandSelector){.pid = -1};
    if (field_object(message, "process", &process, err) < 0 ||
        field_number(process, "process.pid", 0, UINT32_MAX, &selector->pid, err) < 0 ||
        field_text(process, "process.tag", &selector->tag, err) < 0)
        return -1;
    return selector->pid < 0 && !selector->tag ? error_set(err, ERROR_INVALID, "process needs a pid or a tag") : 0;
}

static int no_such_process(const CommandSelector *selector, Error *err)
{
    if (selector->tag)
        return error_set(err, ERROR_NOT_FOUND, "process with tag %s not found", selector->tag);
    return error_set(err, ERROR_NOT_FOUND, "process with pid %jd not found", (intmax_t)selector->pid);
}

static int find_running(const E2bRequest *request, const json_t *message, ProcessInfo *info, Error *err)
{
    CommandSelector selector;

    if (read_selector(message, &selector, err) < 0)
        return -1;
    if (command_find(&request->caller, request->sandbox.text, &selector, info, err) < 0)
        return err->errnum == WIRE_NO_PROCESS ? no_such_process(&selector, err) : -1;
    return info->ending == ENDING_NONE ? 0 : no_such_process(&selector, err);
}

int e2b_connect_process(E2bRequest *request, Error *err)
{
    AUTO_RELAY Relay relay = {.allows_gap = true};
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);
    CommandSelector selector;

    if (mark)
        return resume(request, mark, err);
    if (read_selector(request->body, &selector, err) < 0 || connect_stream_init(&relay.stream, request, err) < 0)
        return -1;

    AUTO(attachment_close)
    Attachment *attachment =
        command_rejoin(&request->caller, request->sandbox.text, &selector, &relay.has_terminal, err);

    if (!attachment)
        return err->errnum == WIRE_NO_PROCESS ? no_such_process(&selector, err) : -1;
    return relay_events(&relay, attachment, err);
}

/* The note went through the guest, so only what has the right shape is taken from it. */
static json_t *config_json(const ProcessInfo *info)
{
    AUTO(json_decref) json_t *note = info->note ? json_parse_request(bytes_of_text(info->note), &(Error){0}) : NULL;
    json_t *arguments = json_array(), *env = json_object(), *value;
    const char *name, *cwd = note ? json_get_text(note, "cwd") : info->cwd;

    for (size_t i = 1; i < info->argv.count; i++)
        json_array_append_new(arguments, json_text(info->argv.items[i]));
    json_object_foreach (json_object_get(note, "envs"), name, value) {
        if (json_is_string(value))
            json_object_set(env, name, value);
    }
    return json_pack("{so so so so*}", "cmd", json_text(info->argv.count ? info->argv.items[0] : ""), "args", arguments,
                     "envs", env, "cwd", cwd ? json_text(cwd) : NULL);
}

static void collect_process(void *processes, const ProcessInfo *info)
{
    json_array_insert_new(processes, 0,
                          json_pack("{sI so* so}", "pid", (json_int_t)info->pid, "tag",
                                    info->tag ? json_text(info->tag) : NULL, "config", config_json(info)));
}

int e2b_list_processes(E2bRequest *request, Error *err)
{
    AUTO(json_decref) json_t *processes = json_array();

    if (process_list(&request->caller, request->sandbox.text, collect_process, processes, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_pack("{sO}", "processes", processes), err);
}

static int write_input(const E2bRequest *request, const ProcessInfo *process, const json_t *message, Error *err)
{
    AUTO_BUFFER Buffer data = {0};
    json_t *input = NULL;

    if (field_object(message, "input", &input, err) < 0 ||
        field_base64(input, process->has_terminal ? "input.pty" : "input.stdin", &data, err) < 0)
        return error_wrap(err, "process %jd has %s terminal", (intmax_t)process->pid,
                          process->has_terminal ? "a" : "no");
    if (command_write(&request->caller, request->sandbox.text, &process->id, buffer_bytes(&data), false, err) == 0)
        return 0;
    if (err->errnum == EBADF)
        error_set(err, ERROR_PRECONDITION, "stdin not enabled or closed: start the command with stdin set");
    return -1;
}

int e2b_send_input(E2bRequest *request, Error *err)
{
    AUTO_PROCESS_INFO ProcessInfo process = {0};

    if (find_running(request, request->body, &process, err) < 0 ||
        write_input(request, &process, request->body, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_object(), err);
}

static int take_input_event(const E2bRequest *request, const json_t *message, ProcessInfo *process, Error *err)
{
    const json_t *start = json_object_get(message, "start"), *data = json_object_get(message, "data");

    if (start)
        return find_running(request, start, process, err);
    if (data && !id_is_set(&process->id))
        return error_set(err, ERROR_INVALID, "the first message must name the process");
    return data ? write_input(request, process, data, err) : 0;
}

int e2b_stream_input(E2bRequest *request, Error *err)
{
    AUTO_ENVELOPE_READER EnvelopeReader reader = {.limit = CONNECT_MESSAGE_MAX};
    AUTO_CONNECT_STREAM ConnectStream stream = {0};
    AUTO_PROCESS_INFO ProcessInfo process = {0};
    int more = connect_stream_init(&stream, request, err) < 0 ? -1 : 1;

    while (more > 0) {
        AUTO(json_decref) json_t *message = NULL;

        if ((more = connect_receive(request, &reader, &message, err)) > 0 &&
            take_input_event(request, message, &process, err) < 0)
            return id_is_set(&process.id) ? error_after_effect(err) : -1;
    }
    if (more < 0)
        return -1;
    connect_queue(&stream, json_object());
    return connect_end(&stream, err);
}

int e2b_close_input(E2bRequest *request, Error *err)
{
    AUTO_PROCESS_INFO ProcessInfo process = {0};

    if (find_running(request, request->body, &process, err) < 0)
        return -1;
    if (process.has_terminal)
        return error_set(err, ERROR_PRECONDITION, "a terminal has no stdin to close: send it Ctrl+D (0x04)");
    if (command_write(&request->caller, request->sandbox.text, &process.id, (Bytes){0}, true, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_object(), err);
}

/* An enum travels as its name or its number. */
int e2b_signal_process(E2bRequest *request, Error *err)
{
    AUTO_PROCESS_INFO ProcessInfo process = {0};
    const char *name = json_get_text(request->body, "signal");
    int64_t signal = text_equal(name, "SIGNAL_SIGKILL")   ? SIGKILL
                     : text_equal(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                          : json_get_number(request->body, "signal");

    if (signal != SIGKILL && signal != SIGTERM)
        return error_set(err, ERROR_INVALID, "signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    if (find_running(request, request->body, &process, err) < 0 ||
        process_signal(&request->caller, request->sandbox.text, process.id.text, (int)signal, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_object(), err);
}

int e2b_update_process(E2bRequest *request, Error *err)
{
    AUTO_PROCESS_INFO ProcessInfo process = {0};
    int64_t columns = 0, rows = 0;
    int resizes = read_terminal(request->body, &columns, &rows, err);

    if (resizes < 0 || find_running(request, request->body, &process, err) < 0 ||
        (resizes && process_resize(&request->caller, request->sandbox.text, process.id.text, columns, rows, err) < 0))
        return -1;
    return e2b_reply(request, 200, json_object(), err);
}
