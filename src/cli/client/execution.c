#include "cli/client/execution.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/interrupt.h"
#include "cli/client/terminal.h"
#include "http/websocket.h"

enum {
    /* The server may be busy sending to us, so a frame has to fit in the sockets' buffers. */
    INPUT_PIECE_MAX = 64 * 1024,
    ATTACH_TIMEOUT = 2 * 60 * 1000,
    SILENCE_MAX = 2 * 60 * 1000, /* the server pings much more often */
    SEND_TIMEOUT = 20 * 1000,
    STEADY_TIME = 5 * 1000, /* a connection that lasted this long, or carried data, renews our patience */
    EXIT_STATUS_MAX = 255,
};

typedef enum {
    INPUT_OPEN,    /* we wait for standard input */
    INPUT_SENDING, /* a piece is not acknowledged yet */
    INPUT_CLOSING, /* the end is not */
    INPUT_CLOSED,
} InputState;

typedef struct {
    Client *client;
    Id sandbox, session, process;
    bool is_terminal;
    Retry retry;

    WebSocket *socket; /* null between two connections */
    bool has_started;  /* as this connection has told us */
    Error complaint;   /* the server's last, which is the reason if it then closes the stream */

    int64_t cursor;
    Buffer output;
    bool had_gap, was_rewound;

    InputState input_state;
    Buffer input;
    int64_t input_offset; /* of that piece */
    bool input_was_refused;

    bool has_passed_interrupt;
    json_t *ending;
} Execution;

typedef int FrameHandler(Execution *execution, json_t *frame, Error *err);

static void execution_free(Execution *execution)
{
    buffer_free(&execution->output);
    buffer_free(&execution->input);
    json_decref(execution->ending);
}

/* Takes the fields. */
static int send_frame(Execution *execution, const char *type, json_t *fields, Error *err)
{
    AUTO(json_decref) json_t *frame = fields;
    AUTO_BUFFER Buffer text = {0};

    json_set(frame, "type", json_string(type));
    json_append(&text, frame);
    if (websocket_send(execution->socket, WEBSOCKET_TEXT, buffer_bytes(&text), interruptible(SEND_TIMEOUT), err) < 0)
        return client_lost(execution->client, err);
    return 0;
}

static int send_unacknowledged_input(Execution *execution, Error *err)
{
    AUTO_BUFFER Buffer encoded = {0};

    if (execution->input_state == INPUT_CLOSING)
        return send_frame(execution, "close_stdin", json_object(), err);
    if (execution->input_state != INPUT_SENDING)
        return 0;
    base64_encode(buffer_bytes(&execution->input), &encoded);
    return send_frame(
        execution, "input",
        json_pack("{ss sI}", "data_base64", buffer_text(&encoded), "offset", (json_int_t)execution->input_offset), err);
}

static int read_input(Execution *execution, Error *err)
{
    Buffer *input = &execution->input;
    ssize_t length = read(STDIN_FILENO, buffer_reserve(input, INPUT_PIECE_MAX), INPUT_PIECE_MAX);

    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    /* These two say that there is no input for us: we run in the background, or under nohup. */
    if (length < 0 && errno != EIO && errno != EBADF)
        return error_system(err, "read standard input");
    input->size = (size_t)MAX(length, 0);
    execution->input_state = length > 0 ? INPUT_SENDING : INPUT_CLOSING;
    return send_unacknowledged_input(execution, err);
}

static int on_started(Execution *execution, json_t *frame, Error *err)
{
    /* After a rollback the process has had less than we sent. */
    execution->input_offset = MIN(execution->input_offset, json_get_number(frame, "input_offset"));
    execution->has_started = true;
    if (execution->is_terminal && send_frame(execution, "resize", terminal_size(), err) < 0)
        return -1;
    return send_unacknowledged_input(execution, err);
}

static int write_output(Execution *execution, int fd, const json_t *frame, Error *err)
{
    const char *encoded = json_get_text(frame, "data_base64");

    execution->output.size = 0;
    if (!encoded || !base64_decode(bytes_of_text(encoded), &execution->output))
        return error_set(err, ERROR_PROTOCOL, "the server sent malformed output");
    execution->cursor = json_get_number(frame, "id");
    if (interruptible_write(fd, buffer_bytes(&execution->output), err) < 0)
        return error_wrap(err, "pass on the command's output");
    return 0;
}

static int on_stdout(Execution *execution, json_t *frame, Error *err)
{
    return write_output(execution, STDOUT_FILENO, frame, err);
}

static int on_stderr(Execution *execution, json_t *frame, Error *err)
{
    return write_output(execution, STDERR_FILENO, frame, err);
}

static int on_acknowledgement(Execution *execution, json_t *frame, Error *err)
{
    (void)frame, (void)err;
    execution->input_offset += (int64_t)execution->input.size;
    execution->input.size = 0;
    execution->input_was_refused = false;
    execution->input_state = execution->input_state == INPUT_SENDING ? INPUT_OPEN : INPUT_CLOSED;
    return 0;
}

static int on_resync(Execution *execution, json_t *frame, Error *err)
{
    bool is_rewind = text_equal(json_get_text(frame, "reason"), "cursor_replay_unavailable");

    (void)err;
    execution->had_gap |= !is_rewind;
    execution->was_rewound |= is_rewind;
    execution->cursor = json_get_number(frame, "id");
    return 0;
}

static int on_exited(Execution *execution, json_t *frame, Error *err)
{
    (void)err;
    execution->ending = json_incref(frame);
    return 0;
}

/*
 * Input is refused after a rollback, and a new connection learns the right offset. A second refusal is the end, since a
 * command that went on without part of its input would seem to have succeeded.
 */
static int on_error(Execution *execution, json_t *frame, Error *err)
{
    bool is_second = execution->input_was_refused;

    error_from_json(frame, &execution->complaint);
    if (execution->complaint.kind == ERROR_BUSY)
        execution->complaint.kind = ERROR_UNAVAILABLE;
    if (!text_equal(json_get_text(frame, "code"), "input_not_supported"))
        return 0;
    execution->input_was_refused = true;
    return error_set(err, is_second ? ERROR_INVALID : ERROR_UNAVAILABLE, "pass on standard input: %s",
                     execution->complaint.message);
}

static int on_closed(Execution *execution, json_t *frame, Error *err)
{
    if (text_equal(json_get_text(frame, "reason"), "revoked"))
        return error_set(err, ERROR_FORBIDDEN, "the command's session was revoked");
    *err = execution->complaint;
    return -1;
}

static const struct {
    const char *type;
    FrameHandler *handle;
} FRAMES[] = {
    {"stdout", on_stdout},
    {"stderr", on_stderr},
    {"input_accepted", on_acknowledgement},
    {"control_accepted", on_acknowledgement},
    {"process_started", on_started},
    {"process_exited", on_exited},
    {"resync_required", on_resync},
    {"error", on_error},
    {"closed", on_closed},
};

static int receive(Execution *execution, Error *err)
{
    int kind = websocket_receive(execution->socket, interruptible(SILENCE_MAX), err);

    if (kind != WEBSOCKET_TEXT)
        return kind < 0 ? client_lost(execution->client, err) : 0;

    AUTO(json_decref) json_t *frame = json_parse(buffer_bytes(&execution->socket->message), err);

    if (!frame)
        return error_wrap(err, "the server sent a malformed frame");
    FOR_EACH (known, FRAMES) {
        if (text_equal(known->type, json_get_text(frame, "type")))
            return known->handle(execution, frame, err);
    }
    return 0;
}

/* By a request of its own: the server reads no frame while input waits for the command. */
static int send_signal(Execution *execution, int signal, Error *err)
{
    AUTO(json_decref) json_t *body = json_pack("{si}", "signal", signal);

    return client_discard(client_call(execution->client, "POST", body, err, "/v1/sandboxes/%s/processes/%s:signal",
                                      execution->sandbox.text, execution->process.text));
}

/* One wait, and what it brought. What we have for the process waits until it has started. */
static int step(Execution *execution, const Terminal *terminal, Error *err)
{
    enum {
        SERVER,
        INPUT,
        RESIZE,
        INTERRUPT
    };
    bool has_frame = http_reader_has_input(execution->socket->reader);
    struct pollfd fds[] = {
        [SERVER] = {execution->socket->reader->stream->fd, POLLIN, 0},
        [INPUT] = {execution->input_state == INPUT_OPEN && execution->has_started ? STDIN_FILENO : -1, POLLIN, 0},
        [RESIZE] = {terminal->resizes, POLLIN, 0},
        [INTERRUPT] = {execution->has_started && !execution->has_passed_interrupt ? interrupt_fd() : -1, POLLIN, 0},
    };

    if (wait_any(fds, ARRAY_LEN(fds), interruptible(has_frame ? 0 : SILENCE_MAX), err) < 0 && !has_frame)
        return client_lost(execution->client, err);
    if (fds[INTERRUPT].revents) {
        execution->has_passed_interrupt = true;
        /* If this fails, the process has ended, or is killed when its grace has. */
        send_signal(execution, interrupt_signal(), err);
    }
    if (fds[INPUT].revents && read_input(execution, err) < 0)
        return -1;
    if (fds[RESIZE].revents) {
        terminal_clear_resizes(terminal);
        if (send_frame(execution, "resize", terminal_size(), err) < 0)
            return -1;
    }
    return has_frame || fds[SERVER].revents ? receive(execution, err) : 0;
}

/* The terminal is ours again between two connections, so that Ctrl-C ends the wait for a server. */
static int converse(Execution *execution, Error *err)
{
    AUTO_TERMINAL Terminal terminal = TERMINAL_NONE;

    if (execution->is_terminal && terminal_take(&terminal, err) < 0)
        return -1;
    execution->has_started = false;
    error_set(&execution->complaint, ERROR_UNAVAILABLE, "the server closed the stream");
    while (!execution->ending) {
        if (interrupt_check(err) < 0 || step(execution, &terminal, err) < 0)
            return -1;
    }
    return 0;
}

static int attach(Execution *execution, const json_t *session, Error *err)
{
    const char *token = json_get_text(json_object_get(session, "attach"), "token");

    if (!token || !text_consists_of(token, TEXT_ALNUM "._-"))
        return error_set(err, ERROR_FORBIDDEN, "the command's session was revoked");

    AUTO(http_client_free) HttpClient *connection = client_connect(execution->client, err);
    AUTO(free) char *target = text_printf("/v1/sessions/%s/attach", execution->session.text);
    AUTO(free)
    char *headers = text_printf("Authorization: Bearer %s\r\nLast-Event-ID: %" PRId64 "\r\n", token, execution->cursor);
    AUTO_WEBSOCKET WebSocket socket = {0};

    if (!connection)
        return -1;

    int status = websocket_connect(&socket, connection, target, headers, interruptible(ATTACH_TIMEOUT), err);

    if (status != 101)
        return status < 0 ? client_lost(execution->client, err) : client_refused(execution->client, connection, err);
    execution->socket = &socket;

    int64_t began_at = clock_monotonic(), position = execution->cursor + execution->input_offset;
    int result = converse(execution, err);

    execution->socket = NULL;
    if (clock_monotonic() - began_at > STEADY_TIME || execution->cursor + execution->input_offset > position)
        execution->retry = (Retry){0};
    return result;
}

/* A token lasts minutes, so each connection after the first fetches the session for a fresh one. */
static int follow(Execution *execution, const json_t *session, Error *err)
{
    int result = attach(execution, session, err);

    while (result < 0 && client_retry(execution->client, &execution->retry, err)) {
        AUTO(json_decref)
        json_t *fresh = client_call(execution->client, "GET", NULL, err, "/v1/sandboxes/%s/sessions/%s",
                                    execution->sandbox.text, execution->session.text);

        if (!fresh)
            return error_wrap(err, "lost the command");
        result = attach(execution, fresh, err);
    }
    return result;
}

static int report_ending(const Execution *execution, Error *err)
{
    const json_t *ending = execution->ending, *code = json_object_get(ending, "exit_code");

    if (execution->had_gap)
        log_warning("the output has a gap: part of it was dropped before it could be read");
    if (execution->was_rewound)
        log_warning("the sandbox was rolled back, so the command's output started again");
    if (json_is_true(json_object_get(ending, "oom_killed")))
        log_error("the command ran out of memory, and the OOM killer ended it");
    if (text_equal(json_get_text(ending, "status"), "timed_out"))
        log_error("the command reached its timeout, and was killed");
    if (!json_is_integer(code) || json_integer_value(code) < 0 || json_integer_value(code) > EXIT_STATUS_MAX)
        return error_set(err, ERROR_PROTOCOL, "the command ended with no exit status");
    return (int)json_integer_value(code);
}

/* Nobody is left to read what the command writes. When that is because of a closed pipe, it is no error. */
static int abandon(Execution *execution, const Error *why)
{
    Error unheard;

    interrupts_heed(HEED_IF_REPEATED);
    send_signal(execution, SIGKILL, &unheard);
    return why->kind == ERROR_INTERNAL && why->errnum == EPIPE ? EXIT_SIGNAL_BASE + SIGPIPE : -1;
}

int execute(Client *client, const Id *sandbox, const json_t *spec, Error *err)
{
    __attribute__((cleanup(execution_free))) Execution execution = {
        .client = client,
        .sandbox = *sandbox,
        .is_terminal = json_object_get(spec, "size") != NULL,
        .input_state = json_is_true(json_object_get(spec, "stdin")) ? INPUT_OPEN : INPUT_CLOSED,
    };
    AUTO(json_decref)
    json_t *session = client_call(client, "POST", spec, err, "/v1/sandboxes/%s/%s-sessions", sandbox->text,
                                  execution.is_terminal ? "terminal" : "process");

    if (!session || answer_id(session, "id", &execution.session, err) < 0 ||
        answer_id(session, "process_id", &execution.process, err) < 0 || interrupt_check(err) < 0)
        return -1;
    /* In the background, a read from the terminal is to fail and not to stop us. */
    signal(SIGTTIN, SIG_IGN);
    interrupts_heed(HEED_AFTER_GRACE);

    int status = follow(&execution, session, err) < 0 ? abandon(&execution, err) : report_ending(&execution, err);

    interrupts_heed(HEED_AT_ONCE);
    return status;
}
