#include "cli/mcp/protocol.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/client/interrupt.h"

#define META_VERSION "io.modelcontextprotocol/protocolVersion"
#define META_SERVER "io.modelcontextprotocol/serverInfo"
#define STATELESS_VERSION "2026-07-28"

enum {
    CALLS_MAX = 32,
    MESSAGE_MAX = 16 * 1024 * 1024,
    PIECE_SIZE = 64 * 1024,
};

typedef enum {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_UNSUPPORTED_VERSION = -32022,
} RpcCode;

/* The newest first. */
static const char *const HANDSHAKE_VERSIONS[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", NULL};

typedef struct {
    Conversation *conversation;
    json_t *request; /* null while the place is free */
    const Tool *tool;
    pthread_t thread;
    int cancel_fd;
    atomic_bool is_cancelled, is_done;
} Job;

struct Conversation {
    const Toolbox *toolbox;
    const Client *client;
    pthread_mutex_t output_lock;
    Job jobs[CALLS_MAX];

    Buffer line;
    bool is_line_too_long;
};

static json_t *parameter(const json_t *request, const char *name)
{
    return json_object_get(json_object_get(request, "params"), name);
}

/* Null in the revisions that have a handshake. */
static const char *version_of(const json_t *request)
{
    return json_get_text(parameter(request, "_meta"), META_VERSION);
}

static json_t *id_of_request(const json_t *request)
{
    json_t *id = json_object_get(request, "id");

    return json_is_string(id) || json_is_number(id) ? id : NULL;
}

static json_t *identity(void)
{
    return json_pack("{ss ss}", "name", "berth", "version", BERTH_VERSION);
}

/* Takes the value. If the client has gone, the end of our input says so. */
static void respond(Conversation *conversation, const json_t *request, const char *field, json_t *value)
{
    AUTO(json_decref)
    json_t *response = json_pack("{ss sO? so}", "jsonrpc", "2.0", "id", id_of_request(request), field, value);
    AUTO_BUFFER Buffer line = {0};

    json_append(&line, response);
    buffer_append_text(&line, "\n");

    LOCK(&conversation->output_lock);

    interruptible_write(STDOUT_FILENO, buffer_bytes(&line), &(Error){0});
}

static void refuse(Conversation *conversation, const json_t *request, RpcCode code, const char *message)
{
    respond(conversation, request, "error", json_pack("{si so}", "code", code, "message", json_text(message)));
}

/* Takes the result. */
static void answer(Conversation *conversation, const json_t *request, json_t *result)
{
    if (version_of(request)) {
        json_set(result, "resultType", json_string("complete"));
        json_set(result, "_meta", json_pack("{so}", META_SERVER, identity()));
    }
    respond(conversation, request, "result", result);
}

/* A tool's failure is a result, so that the model gets to read it. */
static void answer_call(Conversation *conversation, const json_t *request, const char *text, bool is_error)
{
    answer(conversation, request,
           json_pack("{s[{ss so}] sb}", "content", "type", "text", "text", json_text(text), "isError", is_error));
}

static void *run_job(void *argument)
{
    Job *job = argument;
    const Client *model = job->conversation->client;
    json_t *given = parameter(job->request, "arguments");
    AUTO(json_decref) json_t *arguments = json_is_object(given) ? json_incref(given) : json_object();
    AUTO_CLIENT Client client = {0};
    AUTO_BUFFER Buffer text = {0};
    Error err;
    int result = client_init(&client, model->url, model->key, model->authority_path, &err);

    client.patience = model->patience;
    if (result == 0)
        result = tool_call(job->tool, job->conversation->toolbox, &client, arguments, job->cancel_fd, &text, &err);
    /* Before the answer, since the client may send its next call at once. */
    job->is_done = true;
    if (!job->is_cancelled)
        answer_call(job->conversation, job->request, result < 0 ? err.message : buffer_text(&text), result < 0);
    return NULL;
}

static void job_release(Job *job)
{
    fd_close(&job->cancel_fd);
    json_decref(TAKE(job->request));
}

static void job_finish(Job *job)
{
    pthread_join(job->thread, NULL);
    job_release(job);
}

static void job_cancel(Job *job)
{
    job->is_cancelled = true;
    eventfd_write(job->cancel_fd, 1);
}

static int job_start(Conversation *conversation, json_t *request, const Tool *tool, Error *err)
{
    FOR_EACH (job, conversation->jobs) {
        if (job->request && !job->is_done)
            continue;
        if (job->request)
            job_finish(job);
        *job = (Job){conversation, json_incref(request), tool, .cancel_fd = eventfd(0, EFD_CLOEXEC)};
        if ((job->cancel_fd < 0 ? error_system(err, "start the call")
                                : thread_start(&job->thread, run_job, job, err)) == 0)
            return 0;
        job_release(job);
        return -1;
    }
    return error_set(err, ERROR_BUSY, "%d calls are under way: wait for one to end", CALLS_MAX);
}

static void call_tool(Conversation *conversation, json_t *request)
{
    const Tool *tool = tool_find(json_string_value(parameter(request, "name")));
    const json_t *arguments = parameter(request, "arguments");
    Error err;

    if (!tool)
        refuse(conversation, request, RPC_INVALID_PARAMS, "there is no such tool");
    else if (arguments && !json_is_null(arguments) && !json_is_object(arguments))
        refuse(conversation, request, RPC_INVALID_PARAMS, "arguments must be an object");
    else if (job_start(conversation, request, tool, &err) < 0)
        answer_call(conversation, request, err.message, true);
}

static json_t *introduction(const Conversation *conversation)
{
    return json_pack("{s{s{}} so}", "capabilities", "tools", "instructions", tools_instructions(conversation->toolbox));
}

/* The next `berth mcp` may have other options, so nothing is worth keeping. */
static json_t *uncached(json_t *result)
{
    json_set(result, "ttlMs", json_integer(0));
    json_set(result, "cacheScope", json_string("private"));
    return result;
}

static void initialize(Conversation *conversation, json_t *request)
{
    int wanted = text_index(HANDSHAKE_VERSIONS, json_string_value(parameter(request, "protocolVersion")));
    json_t *result = introduction(conversation);

    json_set(result, "protocolVersion", json_string(HANDSHAKE_VERSIONS[MAX(wanted, 0)]));
    json_set(result, "serverInfo", identity());
    answer(conversation, request, result);
}

static void discover(Conversation *conversation, json_t *request)
{
    json_t *result = uncached(introduction(conversation));

    json_set(result, "supportedVersions", json_pack("[s]", STATELESS_VERSION));
    answer(conversation, request, result);
}

static void list_tools(Conversation *conversation, json_t *request)
{
    json_t *result = json_pack("{so}", "tools", tools_json());

    answer(conversation, request, version_of(request) ? uncached(result) : result);
}

static void ping(Conversation *conversation, json_t *request)
{
    answer(conversation, request, json_object());
}

static const struct {
    const char *name;
    void (*handle)(Conversation *conversation, json_t *request);
} METHODS[] = {
    {"initialize", initialize}, {"server/discover", discover}, {"ping", ping},
    {"tools/list", list_tools}, {"tools/call", call_tool},
};

static void take_request(Conversation *conversation, json_t *request)
{
    const char *version = version_of(request);

    if (version && !text_equal(version, STATELESS_VERSION)) {
        respond(conversation, request, "error",
                json_pack("{si ss s{ss s[ss]}}", "code", RPC_UNSUPPORTED_VERSION, "message",
                          "this revision of the protocol is not supported", "data", "requested", version, "supported",
                          STATELESS_VERSION, HANDSHAKE_VERSIONS[0]));
        return;
    }
    FOR_EACH (method, METHODS) {
        if (text_equal(method->name, json_get_text(request, "method"))) {
            method->handle(conversation, request);
            return;
        }
    }
    refuse(conversation, request, RPC_METHOD_NOT_FOUND, "there is no such method");
}

static void take_notification(Conversation *conversation, const json_t *notification)
{
    if (!text_equal(json_get_text(notification, "method"), "notifications/cancelled"))
        return;
    FOR_EACH (job, conversation->jobs) {
        if (job->request && json_equal(id_of_request(job->request), parameter(notification, "requestId")))
            job_cancel(job);
    }
}

/* A client waits for an answer with its id. So that is looked for even in what we will not take, such as a NUL. */
static void refuse_unparsed(Conversation *conversation, const char *line, const Error *why)
{
    AUTO(json_decref) json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);

    refuse(conversation, request, request ? RPC_INVALID_REQUEST : RPC_PARSE_ERROR, why->message);
}

static void take_message(Conversation *conversation, Buffer *line)
{
    Error err;
    AUTO(json_decref) json_t *message = json_parse_request(buffer_bytes(line), &err);
    bool is_call = text_equal(json_get_text(message, "jsonrpc"), "2.0") && json_get_text(message, "method");

    if (!message)
        refuse_unparsed(conversation, buffer_text(line), &err);
    else if (is_call && id_of_request(message))
        take_request(conversation, message);
    else if (is_call && !json_object_get(message, "id"))
        take_notification(conversation, message);
    else if (!json_object_get(message, "result") && !json_object_get(message, "error"))
        refuse(conversation, message, RPC_INVALID_REQUEST, "expected one request or notification of JSON-RPC 2.0");
}

static void end_line(Conversation *conversation)
{
    Buffer *line = &conversation->line;

    if (conversation->is_line_too_long)
        refuse(conversation, NULL, RPC_INVALID_REQUEST, "a message may have 16 MiB");
    else if (strspn(buffer_text(line), " \t\r") < line->size)
        take_message(conversation, line);
    conversation->is_line_too_long = false;
    buffer_free(line);
}

static void take_input(Conversation *conversation, const char *input, size_t size)
{
    while (size > 0) {
        const char *end = memchr(input, '\n', size);
        size_t length = end ? (size_t)(end - input) : size;

        conversation->is_line_too_long |= conversation->line.size + length > MESSAGE_MAX;
        if (!conversation->is_line_too_long)
            buffer_append(&conversation->line, input, length);
        if (!end)
            return;
        end_line(conversation);
        input = end + 1;
        size -= length + 1;
    }
}

static int read_messages(Conversation *conversation, Error *err)
{
    AUTO(free) char *piece = allocate(PIECE_SIZE);

    while (wait_fd(STDIN_FILENO, POLLIN, wait_or_cancel(WAIT_FOREVER, interrupt_fd()), err) == 0 &&
           !interrupt_signal()) {
        ssize_t length = read(STDIN_FILENO, piece, PIECE_SIZE);

        if (length < 0 && errno != EINTR && errno != EAGAIN)
            return error_system(err, "read standard input");
        if (length == 0) {
            end_line(conversation);
            return 0;
        }
        take_input(conversation, piece, (size_t)MAX(length, 0));
    }
    return interrupt_signal() ? 0 : -1;
}

Conversation *conversation_new(const Toolbox *toolbox, const Client *client)
{
    Conversation *conversation = allocate(sizeof *conversation);

    conversation->toolbox = toolbox;
    conversation->client = client;
    pthread_mutex_init(&conversation->output_lock, NULL);
    return conversation;
}

int conversation_run(Conversation *conversation, Error *err)
{
    int result = read_messages(conversation, err);

    FOR_EACH (job, conversation->jobs) {
        if (job->request && job->is_done)
            job_finish(job);
        else if (job->request)
            job_cancel(job);
    }
    return result;
}

bool conversation_finish(Conversation *conversation)
{
    bool has_waited = false;

    FOR_EACH (job, conversation->jobs) {
        has_waited |= job->request != NULL;
        if (job->request)
            job_finish(job);
    }
    buffer_free(&conversation->line);
    free(conversation);
    return has_waited;
}
