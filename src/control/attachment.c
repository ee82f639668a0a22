#include "control/attachment.h"

#include "base/text.h"
#include "control/internal.h"
#include "node/agent.h"

/* A cursor is an offset in the log, below the low bits of the sandbox's epoch. */
#define OFFSET_BITS 42
#define OFFSET_MAX ((1ULL << OFFSET_BITS) - 1)
#define EPOCH_MASK ((1ULL << (53 - OFFSET_BITS)) - 1)

enum {
    STREAMS_MAX = 512, /* on one sandbox */
    FRAME_TIMEOUT = 20 * 1000,
    FAILURES_MAX = 5, /* in a row, on a sandbox that runs */
    RETRY_PAUSE = 200,
};

struct Attachment {
    Sandbox *sandbox;
    SessionRecord session;
    Listener listener;
    bool is_counted, holds_input, is_direct;
    uint64_t revocations;

    Call output;
    Frame frame;
    uint64_t epoch, offset;
    int failures;
    int64_t retry_at;
    ProcessInfo process;
    bool was_truncated;
    bool owes_start, owes_rewind, owes_missed; /* events that come before the next frame */
    int64_t sequence;                          /* of file events */

    Call input;
    Frame pending; /* the request for the input that is under way */
    uint64_t input_offset;
    Error refusal;
};

uint64_t attachment_cursor(int64_t epoch, uint64_t offset)
{
    return ((uint64_t)epoch & EPOCH_MASK) << OFFSET_BITS | (offset & OFFSET_MAX);
}

static int advance_session(const Attachment *attachment, SessionState state, Error *err)
{
    Database *store = attachment->sandbox->control->store;

    return attachment->is_direct ? 0 : store_advance_session(store, attachment->session.id.text, state, err);
}

static bool is_watch(const Attachment *attachment)
{
    return attachment->session.kind == SESSION_FILE_WATCH;
}

static void put_env(Frame *frame, const json_t *env)
{
    const char *name;
    const json_t *value;

    json_object_foreach ((json_t *)env, name, value) {
        AUTO(free) char *assignment = text_printf("%s=%s", name, json_string_value(value));

        frame_put_text(frame, FIELD_ENV, assignment);
    }
}

static void put_command(Frame *frame, const json_t *spec, const Visit *visit, bool has_writer)
{
    const char *cwd = json_get_text(spec, "cwd");
    const json_t *argument;
    size_t i;

    json_array_foreach (json_object_get(spec, "argv"), i, argument)
        frame_put_text(frame, FIELD_ARGUMENT, json_string_value(argument));
    put_env(frame, json_object_get(visit->config, "env"));
    put_env(frame, json_object_get(spec, "env"));
    frame_put_text(frame, FIELD_CWD, cwd ? cwd : json_get_text(visit->config, "workdir"));
    frame_put_text(frame, FIELD_USER, visit_user(visit, json_get_text(spec, "user")));
    frame_put_text(frame, FIELD_TAG, json_get_text(spec, "tag"));
    frame_put_text(frame, FIELD_NOTE, json_get_text(spec, "note"));
    frame_put_number(frame, FIELD_TIMEOUT, (uint64_t)json_get_number(spec, "timeout"));
    frame_put_number(frame, FIELD_STDIN, has_writer && json_is_true(json_object_get(spec, "stdin")));
    if (json_get_number(spec, "columns")) {
        frame_put_number(frame, FIELD_COLUMNS, (uint64_t)json_get_number(spec, "columns"));
        frame_put_number(frame, FIELD_ROWS, (uint64_t)json_get_number(spec, "rows"));
    }
}

static void build_request(Attachment *attachment, const Visit *visit)
{
    const SessionRecord *session = &attachment->session;
    Frame *frame = &attachment->frame;

    if (is_watch(attachment)) {
        frame_reset(frame, REQUEST_WATCH);
        frame_put_text(frame, FIELD_PATH, json_get_text(session->spec, "path"));
        frame_put_text(frame, FIELD_USER, visit_user(visit, json_get_text(session->spec, "user")));
        frame_put_number(frame, FIELD_RECURSIVE, json_is_true(json_object_get(session->spec, "recursive")));
        return;
    }
    frame_reset(frame, session->state == SESSION_PENDING ? REQUEST_RUN : REQUEST_ATTACH);
    frame_put_text(frame, FIELD_PROCESS, session->process.text);
    frame_put_text(frame, FIELD_READER, session->id.text);
    frame_put_number(frame, FIELD_OFFSET, attachment->offset);
    if (session->state == SESSION_PENDING)
        put_command(frame, session->spec, visit, attachment->holds_input || attachment->is_direct);
}

static void rewind_output(Attachment *attachment)
{
    attachment->offset = 0;
    attachment->owes_rewind = true;
}

/* Leaves the agent's reply in the frame. */
static int connect_output(Attachment *attachment, const Visit *visit, Error *err)
{
    if (attachment->offset > 0 && attachment->epoch != ((uint64_t)visit->epoch & EPOCH_MASK))
        rewind_output(attachment);
    attachment->epoch = (uint64_t)visit->epoch & EPOCH_MASK;
    for (;;) {
        build_request(attachment, visit);
        if (call_open(&attachment->output, visit->machine, &attachment->frame, err) == 0 &&
            call_expect(&attachment->output, FRAME_OK, &attachment->frame, AGENT_TIMEOUT, err) == 0)
            return 0;
        call_close(&attachment->output);
        if (err->errnum == WIRE_NO_PROCESS)
            return error_set(err, ERROR_NOT_FOUND, "the sandbox no longer has process %s",
                             attachment->session.process.text);
        if (err->errnum != ERANGE || attachment->offset == 0)
            return -1;
        rewind_output(attachment);
    }
}

static int take_place(Attachment *attachment, bool writes, Error *err)
{
    Sandbox *sandbox = attachment->sandbox;
    const char *process = attachment->session.process.text;

    LOCK(&sandbox->lock);

    if (sandbox->streams == STREAMS_MAX)
        return error_set(err, ERROR_BUSY, "sandbox %s has %d streams open", sandbox->id.text, STREAMS_MAX);
    if (writes && strings_contain(&sandbox->writers, process)) {
        error_set(err, ERROR_CONFLICT, "another client holds the input of process %s", process);
        error_add_detail(err, "reason", "session_already_attached");
        return -1;
    }
    if (writes)
        strings_add(&sandbox->writers, process);
    sandbox->streams++;
    attachment->is_counted = true;
    attachment->holds_input = writes;
    return 0;
}

static void give_up_place(Attachment *attachment)
{
    LOCK(&attachment->sandbox->lock);

    attachment->sandbox->streams -= attachment->is_counted;
    if (attachment->holds_input)
        strings_remove(&attachment->sandbox->writers, attachment->session.process.text);
}

void attachment_close(Attachment *attachment)
{
    call_close(&attachment->output);
    call_close(&attachment->input);
    listener_close(&attachment->listener);
    give_up_place(attachment);
    sandbox_unref(attachment->sandbox);
    session_record_free(&attachment->session);
    process_info_free(&attachment->process);
    frame_free(&attachment->frame);
    frame_free(&attachment->pending);
    free(attachment);
}

void attachment_detach(Attachment *attachment, uint64_t cursor)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_FRAME Frame frame = {.type = REQUEST_DETACH};
    Error ignored;

    call_close(&attachment->output);
    frame_put_text(&frame, FIELD_PROCESS, attachment->session.process.text);
    frame_put_text(&frame, FIELD_READER, attachment->session.id.text);
    frame_put_number(&frame, FIELD_OFFSET, cursor & OFFSET_MAX);
    if (visit_try(attachment->sandbox, &visit, &ignored) == 0)
        agent_ask(visit.machine, &frame, FRAME_TIMEOUT, &ignored);
}

/* Takes the sandbox. It is not connected yet. */
static Attachment *attachment_new(Sandbox *sandbox, const SessionRecord *session, const AttachOptions *options,
                                  Error *err)
{
    AUTO(attachment_close) Attachment *attachment = allocate(sizeof *attachment);
    uint64_t cursor = options->mark ? (uint64_t)json_get_number(options->mark, "cursor") : options->cursor;

    *attachment = (Attachment){.sandbox = sandbox,
                               .is_direct = options->is_direct,
                               .output = CALL_NONE,
                               .input = CALL_NONE,
                               .epoch = cursor >> OFFSET_BITS,
                               .offset = cursor & OFFSET_MAX};
    record_copy(&SESSIONS, session, &attachment->session);
    if (listener_open(&attachment->listener, &sandbox->changed, err) < 0 ||
        take_place(attachment, options->writes && !is_watch(attachment), err) < 0)
        return NULL;
    return TAKE(attachment);
}

json_t *attachment_mark(const Attachment *attachment)
{
    if (attachment->owes_start || attachment->owes_rewind || attachment->process.ending != ENDING_NONE)
        return NULL;
    return json_pack("{ss ss sI sI sI sb}", "session", attachment->session.id.text, "process",
                     attachment->session.process.text, "cursor",
                     (json_int_t)attachment_cursor((int64_t)attachment->epoch, attachment->offset), "input",
                     (json_int_t)attachment->input_offset, "sequence", (json_int_t)attachment->sequence, "truncated",
                     attachment->was_truncated);
}

/* It is then like one that has lost its connection to the agent. */
static Attachment *resume(const Caller *caller, const SessionRecord *session, const AttachOptions *options, Error *err)
{
    Sandbox *sandbox = registry_find(caller, session->sandbox.text, err);
    Attachment *attachment = sandbox ? attachment_new(sandbox, session, options, err) : NULL;

    if (!attachment)
        return NULL;
    attachment->session.state = SESSION_OPEN;
    attachment->input_offset = (uint64_t)json_get_number(options->mark, "input");
    attachment->sequence = json_get_number(options->mark, "sequence");
    attachment->was_truncated = json_is_true(json_object_get(options->mark, "truncated"));
    return attachment;
}

Attachment *attachment_open(Control *control, const SessionRecord *session, const AttachOptions *options, Error *err)
{
    Caller caller = {.control = control, .tenant = session->tenant};
    AUTO_VISIT Visit visit = {0};

    if (options->mark)
        return resume(&caller, session, options, err);
    if (session->kind == SESSION_PORT) {
        error_set(err, ERROR_INVALID, "a port session has no events: use its attach.url");
        return NULL;
    }
    if (!options->writes && !options->is_direct && session->state == SESSION_PENDING &&
        json_get_number(session->spec, "columns")) {
        error_field(err, ERROR_INVALID, "pty", "only a WebSocket can start a command on a terminal");
        return NULL;
    }
    if (visit_open(&caller, session->sandbox.text, session->kind == SESSION_FILE_WATCH ? FOR_ACCESS : FOR_COMMAND,
                   &visit, err) < 0)
        return NULL;

    AUTO(attachment_close) Attachment *attachment = attachment_new(sandbox_ref(visit.sandbox), session, options, err);

    if (!attachment || connect_output(attachment, &visit, err) < 0 ||
        advance_session(attachment, SESSION_OPEN, err) < 0)
        return NULL;
    attachment->session.state = SESSION_OPEN;
    attachment->process = (ProcessInfo){.id = session->process, .pid = agent_number(&attachment->frame, FIELD_PID)};
    attachment->input_offset = (uint64_t)agent_number(&attachment->frame, FIELD_OFFSET);
    attachment->owes_start = !is_watch(attachment);
    attachment->owes_missed = is_watch(attachment) && session->attach_count > 0;
    attachment->owes_rewind &= !is_watch(attachment);
    return TAKE(attachment);
}

bool attachment_is_writing(const Attachment *attachment)
{
    return attachment->pending.type == REQUEST_INPUT;
}

void attachment_write(Attachment *attachment, int64_t offset, Bytes data, bool then_close)
{
    Frame *pending = &attachment->pending;
    Sandbox *sandbox = attachment->sandbox;
    AUTO_VISIT Visit visit = {0};

    /* Input is a request, so it wakes the sandbox if one may. If not, it waits like the output. */
    visit_open(&(Caller){.control = sandbox->control, .tenant = sandbox->tenant}, sandbox->id.text, FOR_COMMAND, &visit,
               &(Error){0});
    frame_reset(pending, REQUEST_INPUT);
    frame_put_text(pending, FIELD_PROCESS, attachment->session.process.text);
    frame_put_number(pending, FIELD_OFFSET, offset < 0 ? attachment->input_offset : (uint64_t)offset);
    frame_put_number(pending, FIELD_CLOSE, then_close);
    frame_put_bytes(pending, FIELD_DATA, data);
}

/* A lost connection is made again. Anything else, or too many, ends the stream. */
static int lose_connection(Attachment *attachment, Call *call, Error *err)
{
    /* A machine that was replaced is no failure of the next one's. */
    if (call->machine && !machine_is_alive(call->machine))
        attachment->failures = 0;
    call_close(call);
    attachment->retry_at = clock_monotonic() + (int64_t)attachment->failures * RETRY_PAUSE;
    if (err->kind != ERROR_CLOSED && err->kind != ERROR_UNAVAILABLE)
        return -1;
    return ++attachment->failures > FAILURES_MAX ? -1 : 0;
}

static bool needs_connection(const Attachment *attachment)
{
    return attachment->output.fd < 0 || (attachment_is_writing(attachment) && attachment->input.fd < 0);
}

/* The process has read less than we sent it. Input goes on from where it now is, which the agent's reply says. */
static void rebase_input(Attachment *attachment)
{
    AUTO_FRAME Frame old = attachment->pending;

    attachment->pending = (Frame){0};
    attachment->input_offset = (uint64_t)agent_number(&attachment->frame, FIELD_OFFSET);
    call_close(&attachment->input);
    if (old.type == REQUEST_INPUT)
        attachment_write(attachment, -1, frame_bytes(&old, FIELD_DATA), frame_number(&old, FIELD_CLOSE));
}

static int reconnect(Attachment *attachment, Error *err)
{
    AUTO_VISIT Visit visit = {0};

    if (!needs_connection(attachment) || clock_monotonic() < attachment->retry_at)
        return 0;

    int result = visit_try(attachment->sandbox, &visit, err);

    /* The listener tells when it runs again. */
    if (result != 0) {
        attachment->failures = 0;
        attachment->retry_at = NO_DEADLINE;
        return MIN(result, 0);
    }
    if (attachment->output.fd < 0) {
        bool was_rolled_back = attachment->epoch != ((uint64_t)visit.epoch & EPOCH_MASK);

        if (connect_output(attachment, &visit, err) < 0)
            return lose_connection(attachment, &attachment->output, err);
        if (was_rolled_back)
            rebase_input(attachment);
        attachment->owes_missed = is_watch(attachment);
    }
    if (needs_connection(attachment) && call_open(&attachment->input, visit.machine, &attachment->pending, err) < 0)
        return lose_connection(attachment, &attachment->input, err);
    return 0;
}

static int read_output(Attachment *attachment, Event *event, Error *err)
{
    const Frame *frame = &attachment->frame;
    uint64_t offset = frame_number(frame, FIELD_OFFSET);
    Bytes data = frame_bytes(frame, FIELD_DATA);

    if (frame->type == FRAME_OUTPUT && offset == attachment->offset && data.size > 0 &&
        offset + data.size <= OFFSET_MAX) {
        attachment->offset += data.size;
        *event = (Event){EVENT_OUTPUT, .sequence = agent_number(frame, FIELD_SEQUENCE),
                         .is_stderr = frame_number(frame, FIELD_STREAM) == 2, .data = data};
    } else if (frame->type == FRAME_GAP && offset > attachment->offset && offset <= OFFSET_MAX) {
        attachment->offset = offset;
        attachment->was_truncated = true;
        event->type = EVENT_GAP;
    } else if (frame->type == FRAME_EXIT && frame_number(frame, FIELD_ENDING) != ENDING_NONE) {
        if (process_info_read(frame, &attachment->process, err) < 0)
            return -1;
        attachment->process.id = attachment->session.process;
        event->type = EVENT_EXITED;
        /* This only lets the record be forgotten sooner. */
        advance_session(attachment, SESSION_CLOSED, err);
    } else {
        return agent_garbage("output out of turn", err);
    }
    return 0;
}

static int read_change(Attachment *attachment, Event *event, Error *err)
{
    const Frame *frame = &attachment->frame;
    const char *path = frame_text(frame, FIELD_PATH);
    uint64_t change = frame_number(frame, FIELD_CHANGE);

    if (frame->type == FRAME_GAP)
        event->type = EVENT_FILES_MISSED;
    else if (frame->type == FRAME_ITEM && path && change >= CHANGE_CREATED && change <= CHANGE_ATTRIBUTES)
        *event =
            (Event){EVENT_FILE_CHANGED, .sequence = ++attachment->sequence, .text = path, .change = (Change)change};
    else
        return agent_garbage("a malformed change", err);
    return 0;
}

static int receive_output(Attachment *attachment, Event *event, Error *err)
{
    if (call_receive(&attachment->output, &attachment->frame, FRAME_TIMEOUT, err) < 0)
        return lose_connection(attachment, &attachment->output, err);
    attachment->failures = 0;
    return is_watch(attachment) ? read_change(attachment, event, err) : read_output(attachment, event, err);
}

static int receive_input_result(Attachment *attachment, Event *event, Error *err)
{
    Frame *pending = &attachment->pending;

    if (call_expect(&attachment->input, FRAME_OK, &attachment->frame, FRAME_TIMEOUT, err) == 0) {
        uint64_t end = frame_number(pending, FIELD_OFFSET) + frame_bytes(pending, FIELD_DATA).size;

        attachment->input_offset = MAX(attachment->input_offset, end);
        event->type = EVENT_INPUT_WRITTEN;
    } else if (err->kind == ERROR_INVALID || err->kind == ERROR_NOT_FOUND) {
        attachment->refusal = *err;
        *event = (Event){EVENT_INPUT_REFUSED, .text = attachment->refusal.message};
    } else {
        return lose_connection(attachment, &attachment->input, err);
    }
    attachment->failures = 0;
    call_close(&attachment->input);
    frame_reset(pending, 0);
    return 0;
}

static bool saw_revocation(Attachment *attachment)
{
    LOCK(&attachment->sandbox->lock);
    uint64_t before = attachment->revocations;

    attachment->revocations = attachment->sandbox->revocations;
    return before != attachment->revocations;
}

static void notice_change(Attachment *attachment, Event *event)
{
    AUTO_RECORD(session_record) SessionRecord now = {0};
    Error ignored;

    listener_clear(&attachment->listener);
    attachment->retry_at = 0;
    if (saw_revocation(attachment) &&
        store_find_session(attachment->sandbox->control->store, attachment->session.id.text, &now, &ignored) > 0 &&
        now.state == SESSION_REVOKED)
        event->type = EVENT_REVOKED;
}

static bool settle_debt(bool *is_owed, EventType type, Event *event)
{
    if (*is_owed)
        event->type = type;
    *is_owed = false;
    return event->type != EVENT_NONE;
}

/* One wait, and the handling of one thing that it brought. */
static int step(Attachment *attachment, struct pollfd *client, Wait wait, Event *event, Error *err)
{
    enum {
        CHANGED,
        CLIENT,
        INPUT,
        INPUT_LIFELINE,
        OUTPUT,
        OUTPUT_LIFELINE
    };

    if (reconnect(attachment, err) < 0)
        return -1;
    if (settle_debt(&attachment->owes_start, EVENT_STARTED, event) ||
        settle_debt(&attachment->owes_rewind, EVENT_REWOUND, event) ||
        settle_debt(&attachment->owes_missed, EVENT_FILES_MISSED, event))
        return 0;

    struct pollfd fds[] = {
        [CHANGED] = {attachment->listener.fd, POLLIN, 0},
        [CLIENT] = *client,
        [INPUT] = {attachment->input.fd, POLLIN, 0},
        [INPUT_LIFELINE] = {call_lifeline(&attachment->input), POLLIN, 0},
        [OUTPUT] = {attachment->output.fd, POLLIN, 0},
        [OUTPUT_LIFELINE] = {call_lifeline(&attachment->output), POLLIN, 0},
    };

    if (needs_connection(attachment))
        wait.deadline = MIN(wait.deadline, attachment->retry_at);
    if (wait_any(fds, ARRAY_LEN(fds), wait, err) < 0)
        return err->kind == ERROR_TIMEOUT ? 0 : -1;
    client->revents = fds[CLIENT].revents;
    if (fds[CHANGED].revents) {
        notice_change(attachment, event);
        return 0;
    }
    if (fds[INPUT].revents || fds[INPUT_LIFELINE].revents)
        return receive_input_result(attachment, event, err);
    return fds[OUTPUT].revents || fds[OUTPUT_LIFELINE].revents ? receive_output(attachment, event, err) : 0;
}

int attachment_next(Attachment *attachment, struct pollfd *client, Wait wait, Event *event, Error *err)
{
    *event = (Event){EVENT_NONE};
    client->revents = 0;
    do {
        if (step(attachment, client, wait, event, err) < 0)
            return -1;
    } while (event->type == EVENT_NONE && !client->revents && !wait_is_over(wait));
    event->cursor = attachment_cursor((int64_t)attachment->epoch, attachment->offset);
    event->process = &attachment->process;
    event->input_offset = (int64_t)attachment->input_offset;
    event->was_truncated = attachment->was_truncated;
    return 0;
}
