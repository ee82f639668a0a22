#include "cli/mcp/tools.h"

#include <inttypes.h>

#include "base/fields.h"
#include "base/text.h"
#include "cli/client/copy.h"
#include "cli/client/interrupt.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/transcript.h"

/* Models write for bash, which not every image has. */
#define BEST_SHELL "command -v bash >/dev/null && exec bash -c -- \"$1\"; exec sh -c -- \"$1\""
#define NUMBER_MAX ((int64_t)1 << 50)

enum {
    PARAMETERS_MAX = 4,
    READ_TIMEOUT = 2 * 60 * 1000,
};

typedef struct {
    const Toolbox *toolbox;
    Client *client;
    const json_t *arguments; /* checked against the tool's parameters */
    Id sandbox;              /* if it has that parameter */
    int cancel_fd;
    Buffer *text;
} Call;

typedef struct {
    const char *name, *description;
    bool is_required, is_number;
    int64_t least;
} Parameter;

struct Tool {
    const char *name, *description;
    const Parameter *parameters[PARAMETERS_MAX + 1];
    int (*run)(const Call *call, Error *err);
    bool is_read_only, is_destructive, reaches_outside;
};

static const Parameter SANDBOX = {"sandbox", .description = "A sandbox's id. Leave it out for the default sandbox."};
static const Parameter COMMAND = {"command", "A shell command line, or a script.", .is_required = true};
static const Parameter CWD = {"cwd", .description = "The directory to run in."};
static const Parameter TIMEOUT = {"timeout_seconds", "Kills it sooner than the limit.", .is_number = true, .least = 1};
static const Parameter PATH = {"path", "Absolute, or from the home directory.", .is_required = true};
static const Parameter OFFSET = {"offset", "The byte to start at, from 0.", .is_number = true};
static const Parameter CONTENT = {"content", "The whole text of the file.", .is_required = true};
static const Parameter COUNT = {"count", "How many copies; 1 unless given.", .is_number = true, .least = 1};
static const Parameter SNAPSHOT = {"snapshot", "An id that `snapshot` gave.", .is_required = true};
static const Parameter ID = {"id", "A sandbox's or a snapshot's id.", .is_required = true};

static const char *text_of(const Call *call, const Parameter *parameter)
{
    return json_get_text(call->arguments, parameter->name);
}

static int64_t number_of(const Call *call, const Parameter *parameter)
{
    return json_get_number(call->arguments, parameter->name);
}

static int run_command(const Call *call, Error *err)
{
    const Toolbox *toolbox = call->toolbox;
    int64_t asked = SECONDS(number_of(call, &TIMEOUT));
    int64_t timeout = asked ? MIN(asked, toolbox->timeout) : toolbox->timeout;
    AUTO(json_decref)
    json_t *spec = json_pack("{s[sssss] ss* ss* so}", "command", "sh", "-c", BEST_SHELL, "sh", text_of(call, &COMMAND),
                             "cwd", text_of(call, &CWD), "user", toolbox->user, "timeout",
                             json_sprintf("%" PRId64 "s", howmany(timeout, SECONDS(1))));

    return transcribe(call->client, &call->sandbox, spec, toolbox->output_max, call->cancel_fd, call->text, err);
}

static char *file_target(const Call *call)
{
    return remote_file_target(&(Remote){call->client, call->sandbox, call->toolbox->user}, text_of(call, &PATH));
}

static int fetch(Client *client, const char *target, size_t limit, Buffer *contents, Error *err)
{
    contents->size = 0;
    if (client_send(client, (HttpRequest){.method = "GET", .target = target}, err) < 0 ||
        client_receive_head(client, err) < 0)
        return -1;
    if (http_read_whole_body(&client->connection->reader, limit, contents, interruptible(READ_TIMEOUT), err) < 0)
        return client_lost(client, err);
    return 0;
}

/* It asks for one byte more than it shows, to learn whether the file goes on. */
static int read_file(const Call *call, Error *err)
{
    size_t limit = call->toolbox->output_max;
    int64_t offset = number_of(call, &OFFSET);
    AUTO(free) char *file = file_target(call);
    AUTO(free) char *target = text_printf("%s&offset=%" PRId64 "&length=%zu", file, offset, limit + 1);
    AUTO_BUFFER Buffer contents = {0};

    for (Retry retry = {0}; fetch(call->client, target, limit + 1, &contents, err) < 0;) {
        if (!client_retry(call->client, &retry, err))
            return -1;
    }

    size_t shown = contents.size > limit ? whole_characters((Bytes){contents.data, limit}) : contents.size;

    if (!append_as_text(call->text, (Bytes){contents.data, shown}))
        append_note(call->text, "bytes that are not text are shown as U+FFFD; `run` base64 to get them exactly");
    /* Always after a line break of our own, so that the pieces of a file can be joined. */
    if (shown < contents.size)
        buffer_printf(call->text, "\n[cut here. The file goes on: `read` it with offset %" PRId64 "]\n",
                      offset + (int64_t)shown);
    return 0;
}

static int write_file(const Call *call, Error *err)
{
    AUTO(free) char *target = file_target(call);
    HttpRequest request = {.method = "PUT", .target = target, .body = bytes_of_text(text_of(call, &CONTENT))};
    Retry retry = {0};

    while (client_send(call->client, request, err) < 0 || client_discard(client_receive_json(call->client, err)) < 0) {
        if (!client_retry(call->client, &retry, err))
            return -1;
    }
    buffer_printf(call->text, "wrote %zu bytes", request.body.size);
    return 0;
}

static int take_snapshot(const Call *call, Error *err)
{
    Id id;

    if (holdings_snapshot(call->toolbox->holdings, call->client, &call->sandbox, &id, err) < 0)
        return -1;
    buffer_append_text(call->text, id.text);
    return 0;
}

static int roll_back(const Call *call, Error *err)
{
    Id snapshot;

    if (holdings_find_snapshot(call->toolbox->holdings, text_of(call, &SNAPSHOT), &snapshot, err) < 0)
        return -1;

    AUTO(json_decref) json_t *request = json_pack("{ss}", "snapshot_name", snapshot.text);

    buffer_printf(call->text, "%s is back at %s", call->sandbox.text, snapshot.text);
    return client_discard(
        client_operate(call->client, "POST", request, err, "/v1/sandboxes/%s:rollback", call->sandbox.text));
}

static int fork_sandbox(const Call *call, Error *err)
{
    size_t count = (size_t)MAX(number_of(call, &COUNT), 1);

    return holdings_fork(call->toolbox->holdings, call->client, &call->sandbox, count, call->text, err);
}

static int create_sandbox(const Call *call, Error *err)
{
    Id id;

    if (holdings_create(call->toolbox->holdings, call->client, &id, err) < 0)
        return -1;
    buffer_append_text(call->text, id.text);
    return 0;
}

static int list_holdings(const Call *call, Error *err)
{
    (void)err;
    holdings_describe(call->toolbox->holdings, call->text);
    return 0;
}

static int delete_holding(const Call *call, Error *err)
{
    buffer_printf(call->text, "deleted %s", text_of(call, &ID));
    return holdings_delete(call->toolbox->holdings, call->client, text_of(call, &ID), err);
}

static const Tool TOOLS[] = {
    {"run",
     "Runs a shell command in a sandbox, with no input. Gives its output and errors together, then its exit status. "
     "Files and background programs last from one call to the next; the shell's variables and directory do not.",
     {&COMMAND, &CWD, &TIMEOUT, &SANDBOX},
     run_command,
     .is_destructive = true,
     .reaches_outside = true},
    {"read",
     "Reads a text file in a sandbox. A long one comes in pieces.",
     {&PATH, &OFFSET, &SANDBOX},
     read_file,
     .is_read_only = true},
    {"write",
     "Creates or replaces a text file in a sandbox, and makes the directories above it.",
     {&PATH, &CONTENT, &SANDBOX},
     write_file,
     .is_destructive = true},
    {"snapshot",
     "Saves a sandbox's files, memory and processes, and gives an id for `rollback`. Take one before a risky step.",
     {&SANDBOX},
     .run = take_snapshot},
    {"rollback",
     "Takes a sandbox back to a snapshot. All that happened in it since is lost.",
     {&SNAPSHOT, &SANDBOX},
     roll_back,
     .is_destructive = true},
    {"fork",
     "Copies a sandbox with its files, memory and processes, and gives the ids of the copies, one on each line. Use "
     "them to try several things side by side.",
     {&COUNT, &SANDBOX},
     .run = fork_sandbox},
    {"create", "Makes one more sandbox, a fresh one, and gives its id.", {0}, .run = create_sandbox},
    {"list", "Lists your sandboxes and snapshots.", {0}, list_holdings, .is_read_only = true},
    {"delete",
     "Deletes a sandbox or a snapshot. If that is the default sandbox, the next call gets a fresh one.",
     {&ID},
     delete_holding,
     .is_destructive = true},
};

const Tool *tool_find(const char *name)
{
    FOR_EACH (tool, TOOLS) {
        if (text_equal(tool->name, name))
            return tool;
    }
    return NULL;
}

static json_t *schema_json(const Tool *tool)
{
    json_t *properties = json_object(), *required = json_array();

    for (const Parameter *const *each = tool->parameters; *each; each++) {
        const Parameter *parameter = *each;

        json_set(properties, parameter->name,
                 json_pack("{ss ss so*}", "type", parameter->is_number ? "integer" : "string", "description",
                           parameter->description, "minimum",
                           parameter->is_number ? json_integer(parameter->least) : NULL));
        if (parameter->is_required)
            json_array_append_new(required, json_string(parameter->name));
    }
    return json_pack("{ss so so sb}", "type", "object", "properties", properties, "required", required,
                     "additionalProperties", false);
}

json_t *tools_json(void)
{
    json_t *tools = json_array();

    FOR_EACH (tool, TOOLS) {
        json_array_append_new(tools, json_pack("{ss ss so s{sb sb sb}}", "name", tool->name, "description",
                                               tool->description, "inputSchema", schema_json(tool), "annotations",
                                               "readOnlyHint", tool->is_read_only, "destructiveHint",
                                               tool->is_destructive, "openWorldHint", tool->reaches_outside));
    }
    return tools;
}

json_t *tools_instructions(const Toolbox *toolbox)
{
    const json_t *creation = toolbox->holdings->creation;
    AUTO(free) char *rules = json_canonical(json_object_get(json_object_get(creation, "network_policy"), "egress"));

    return json_sprintf("These tools work in sandboxes: Linux virtual machines that are yours to change or break. A "
                        "default sandbox is made at the first call. A command may take %" PRId64 " seconds, and output "
                        "beyond %u bytes is cut. You cannot change what a sandbox may reach on the network%s%s.",
                        howmany(toolbox->timeout, SECONDS(1)), toolbox->output_max, *rules ? ", which is " : "", rules);
}

static const Parameter *parameter_find(const Tool *tool, const char *name)
{
    const Parameter *const *parameter = tool->parameters;

    while (*parameter && !text_equal((*parameter)->name, name))
        parameter++;
    return *parameter;
}

static int check_argument(const Parameter *parameter, const json_t *arguments, Error *err)
{
    if (parameter->is_required && field_require(arguments, parameter->name, err) < 0)
        return -1;
    if (parameter->is_number)
        return field_number(arguments, parameter->name, parameter->least, NUMBER_MAX, &(int64_t){0}, err);
    return field_text(arguments, parameter->name, &(const char *){0}, err);
}

/* One that is not known is refused, or a model would believe that its "template" or "allow" had been heeded. */
static int check_arguments(const Tool *tool, json_t *arguments, Error *err)
{
    const json_t *value;
    const char *name;

    json_object_foreach (arguments, name, value) {
        if (!parameter_find(tool, name))
            return error_set(err, ERROR_INVALID, "`%s` has no argument \"%.80s\"", tool->name, name);
    }
    for (const Parameter *const *parameter = tool->parameters; *parameter; parameter++) {
        if (check_argument(*parameter, arguments, err) < 0)
            return -1;
    }
    return 0;
}

int tool_call(const Tool *tool, const Toolbox *toolbox, Client *client, json_t *arguments, int cancel_fd, Buffer *text,
              Error *err)
{
    Call call = {.toolbox = toolbox, .client = client, .arguments = arguments, .cancel_fd = cancel_fd, .text = text};

    if (check_arguments(tool, arguments, err) < 0 ||
        (parameter_find(tool, SANDBOX.name) &&
         holdings_find_sandbox(toolbox->holdings, client, text_of(&call, &SANDBOX), &call.sandbox, err) < 0))
        return -1;
    return tool->run(&call, err);
}
