/* The commands that make, list and delete sandboxes, and move them from one state to another. */
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/client/creation.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/listing.h"

static const Option NAME_OPTION = {"name", 0, "TEXT", "a name to show in lists", NULL};
static const Option IDLE_TIMEOUT_OPTION = {"idle-timeout", 0, "DURATION",
                                           "how long it may go without a request or a running command", NULL};
static const Option IDLE_ACTION_OPTION = {"idle-action", 0, "ACTION",
                                          "what happens then: suspend, the default, or delete", NULL};
static const Option MAX_LIFETIME_OPTION = {"max-lifetime", 0, "DURATION", "delete it after this long, in any state",
                                           NULL};
static const Option FILTER_OPTION = {"metadata", 0, "KEY=VALUE", "those with this label; may be repeated", NULL};
static const Option STATE_OPTION = {"state", 0, "STATE", "those in this state", NULL};

static const ListingColumn COLUMNS[] = {
    {"ID", "id", NULL},
    {"NAME", "name", NULL},
    {"STATE", "state", NULL},
    {"TEMPLATE", "template", NULL},
    {"CPUS", "resources.vcpu", NULL},
    {"MEMORY", "resources.memory_mib", show_mib},
    {"CREATED", "created_at", show_time},
    {"METADATA", "metadata", show_pairs},
    {0},
};

static int create(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *request = creation_request(invocation, err);
    AUTO_CLIENT Client client = {0};
    Id sandbox;

    if (!request || put_env(request, invocation, err) < 0 || put_metadata(request, invocation, err) < 0 ||
        put_text(request, "name", invocation, &NAME_OPTION, err) < 0 ||
        put_duration(request, "idle_timeout", invocation, &IDLE_TIMEOUT_OPTION, err) < 0 ||
        put_text(request, "idle_action", invocation, &IDLE_ACTION_OPTION, err) < 0 ||
        put_duration(request, "max_lifetime", invocation, &MAX_LIFETIME_OPTION, err) < 0 ||
        client_open(&client, invocation, err) < 0 || interrupts_catch(err) < 0)
        return -1;
    if (creation_run(&client, request, &sandbox, err) < 0)
        return interrupt_status(-1);
    puts(sandbox.text);
    return EXIT_SUCCESS;
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    AUTO_BUFFER Buffer query = {0};

    put_query(&query, invocation, &FILTER_OPTION);
    put_query(&query, invocation, &STATE_OPTION);
    if (client_open(&client, invocation, err) < 0)
        return -1;
    return listing_print(invocation, COLUMNS, client_list(&client, err, "/v1/sandboxes%s", buffer_text(&query)), err);
}

static int delete_one(Client *client, const Invocation *invocation, const char *argument, Error *err)
{
    Id id;

    (void)invocation;
    if (argument_sandbox(argument, &id, err) < 0)
        return -1;
    return client_discard(client_operate(client, "DELETE", NULL, err, "/v1/sandboxes/%s", id.text));
}

/* Prints the ids, since the user has not seen them. */
static int await_deletes(Client *client, const json_t *handles, Error *err)
{
    int status = EXIT_SUCCESS;
    const json_t *handle;
    size_t i;

    json_array_foreach (handles, i, handle) {
        if (client_discard(client_await(client, handle, err)) < 0 || print_answer_id(handle, "sandbox_id", err) < 0) {
            log_error("%s", err->message);
            status = EXIT_FAILURE;
        }
    }
    return status;
}

static int delete_matching(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    AUTO_BUFFER Buffer query = {0};

    put_query(&query, invocation, &FILTER_OPTION);
    if (client_open(&client, invocation, err) < 0)
        return -1;
    for (;;) {
        AUTO(json_decref)
        json_t *page = client_call(&client, "DELETE", NULL, err, "/v1/sandboxes%s", buffer_text(&query));
        int status = page ? await_deletes(&client, json_object_get(page, "data"), err) : -1;

        if (status != EXIT_SUCCESS || !json_is_true(json_object_get(page, "has_more")))
            return status;
    }
}

/* BERTH_METADATA does not count here, or `berth rm $ID` with an empty ID would delete all that has that label. */
static int remove_all(const Invocation *invocation, Error *err)
{
    bool has_filter = option_is_given(invocation, &FILTER_OPTION);

    if (has_filter == (invocation->arguments.count > 0))
        return error_set(err, ERROR_INVALID, "name the sandboxes either by id or by --metadata (berth rm --help)");
    return has_filter ? delete_matching(invocation, err) : client_for_each(invocation, delete_one, err);
}

/* The command's name is the API's verb. */
static int act_on_one(Client *client, const Invocation *invocation, const char *argument, Error *err)
{
    const char *verb = invocation->command->name;
    Id id;

    if (argument_sandbox(argument, &id, err) < 0)
        return -1;
    if (client_discard(client_operate(client, "POST", NULL, err, "/v1/sandboxes/%s:%s", id.text, verb)) < 0)
        return error_wrap(err, "cannot %s %s", verb, id.text);
    return 0;
}

static int act(const Invocation *invocation, Error *err)
{
    return client_for_each(invocation, act_on_one, err);
}

const Command CREATE_COMMAND = {
    .name = "create",
    .summary = "Create a sandbox, and print its id",
    .options = OPTIONS(CREATION_OPTIONS, &ENV_OPTION, &NAME_OPTION, &METADATA_OPTION, &IDLE_TIMEOUT_OPTION,
                       &IDLE_ACTION_OPTION, &MAX_LIFETIME_OPTION, CLIENT_OPTIONS),
    .run = create,
};

const Command LS_COMMAND = {
    .name = "ls",
    .summary = "List sandboxes",
    .options = OPTIONS(&FILTER_OPTION, &STATE_OPTION, LISTING_OPTIONS, CLIENT_OPTIONS),
    .run = list,
};

const Command RM_COMMAND = {
    .name = "rm",
    .arguments = "[SANDBOX...]",
    .summary = "Delete sandboxes",
    .options = OPTIONS(&FILTER_OPTION, CLIENT_OPTIONS),
    .arguments_max = SIZE_MAX,
    .run = remove_all,
};

#define ACTION(verb, description)                                                                                \
    {                                                                                                            \
        .name = (verb), .arguments = "SANDBOX...", .summary = (description), .options = OPTIONS(CLIENT_OPTIONS), \
        .arguments_min = 1, .arguments_max = SIZE_MAX, .run = act,                                               \
    }

const Command PAUSE_COMMAND = ACTION("pause", "Freeze sandboxes in memory");
const Command SUSPEND_COMMAND = ACTION("suspend", "Save sandboxes' memory and disk, and free the machine");
const Command WAKE_COMMAND = ACTION("wake", "Let paused or suspended sandboxes go on");
const Command STOP_COMMAND = ACTION("stop", "Shut sandboxes down, and keep their disks");
const Command START_COMMAND = ACTION("start", "Boot stopped sandboxes from their disks, or wake them");
const Command KILL_COMMAND = ACTION("kill", "Stop sandboxes at once, without a shutdown");
