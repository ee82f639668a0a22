/* The commands that capture a sandbox, or go back to a capture: snapshot, rollback, fork and diff. */
#include "base/log.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/policy.h"
#include "cli/commands.h"
#include "cli/listing.h"

enum {
    FORKS_MAX = 100,
};

static const Option NAME_OPTION = {"name", 0, "TEXT", "a name for rollback and diff to find it by", NULL};
static const Option COUNT_OPTION = {"count", 'n', "N", "how many copies", "1"};
static const Option SNAPSHOT_OPTION = {"snapshot", 0, "SNAPSHOT", "compare with this name or id, not with the template",
                                       NULL};
static const Option PATH_OPTION = {"path", 0, "DIR", "only what is below this directory", NULL};

static const ListingColumn SNAPSHOT_COLUMNS[] = {
    {"ID", "id", NULL},
    {"NAME", "label", NULL},
    {"SANDBOX", "sandbox_id", NULL},
    {"SIZE", "size_bytes", show_bytes},
    {"CREATED", "created_at", show_time},
    {0},
};

static const ListingColumn CHANGE_COLUMNS[] = {
    {"CHANGE", "change", NULL},
    {"TYPE", "file_type", NULL},
    {"PATH", "path", NULL},
    {0},
};

/* Gives the result of an operation on the sandbox that the first argument names. */
static json_t *operate(const Invocation *invocation, const char *suffix, const json_t *request, Error *err)
{
    AUTO_CLIENT Client client = {0};
    Id id;

    if (argument_sandbox(invocation->arguments.items[0], &id, err) < 0 || client_open(&client, invocation, err) < 0)
        return NULL;
    return client_operate(&client, "POST", request, err, "/v1/sandboxes/%s%s", id.text, suffix);
}

static int create(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *request = json_object();

    if (put_text(request, "name", invocation, &NAME_OPTION, err) < 0)
        return -1;

    AUTO(json_decref) json_t *result = operate(invocation, "/snapshots", request, err);

    return result ? print_answer_id(result, "snapshot_id", err) : -1;
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    Id id = {0};

    if ((invocation->arguments.count > 0 && argument_sandbox(invocation->arguments.items[0], &id, err) < 0) ||
        client_open(&client, invocation, err) < 0)
        return -1;
    return listing_print(invocation, SNAPSHOT_COLUMNS,
                         client_list(&client, err, "/v1%s%s/snapshots", id_is_set(&id) ? "/sandboxes/" : "", id.text),
                         err);
}

static int delete_one(Client *client, const Invocation *invocation, const char *id, Error *err)
{
    (void)invocation;
    if (!id_is_valid(id, "snap_"))
        return error_set(err, ERROR_INVALID, "\"%s\" is not the id of a snapshot (berth snapshot ls)", id);
    return client_discard(client_call(client, "DELETE", NULL, err, "/v1/snapshots/%s", id));
}

static int remove_all(const Invocation *invocation, Error *err)
{
    return client_for_each(invocation, delete_one, err);
}

static int roll_back(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *request = json_object();

    if (put_argument(request, "snapshot_name", invocation->arguments.items[1], err) < 0 ||
        put_flag(request, "from_disk", invocation, &FROM_DISK_OPTION, err) < 0)
        return -1;
    return client_discard(operate(invocation, ":rollback", request, err));
}

static int print_forks(const json_t *forks, Error *err)
{
    int status = EXIT_SUCCESS;
    const json_t *fork;
    size_t i;

    json_array_foreach (forks, i, fork) {
        const json_t *failure = json_object_get(fork, "error");

        if ((json_is_object(failure) ? error_from_json(failure, err) : print_answer_id(fork, "sandbox_id", err)) < 0) {
            log_error("copy %zu of %zu: %s", i + 1, json_array_size(forks), err->message);
            status = EXIT_FAILURE;
        }
    }
    return status;
}

static int fork_sandbox(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *request = json_object();
    uint32_t count = 0;

    if (option_number(invocation, &COUNT_OPTION, 1, FORKS_MAX, &count, err) < 0 ||
        put_metadata(request, invocation, err) < 0 || put_policy(request, invocation, err) < 0)
        return -1;
    json_set(request, "count", json_integer(count));

    AUTO(json_decref) json_t *result = operate(invocation, ":fork", request, err);

    return result ? print_forks(json_object_get(result, "results"), err) : -1;
}

static int diff(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    AUTO_BUFFER Buffer query = {0};
    Id id;

    put_query(&query, invocation, &SNAPSHOT_OPTION);
    put_query(&query, invocation, &PATH_OPTION);
    if (argument_sandbox(invocation->arguments.items[0], &id, err) < 0 || client_open(&client, invocation, err) < 0)
        return -1;

    AUTO(json_decref)
    json_t *answer = client_call(&client, "GET", NULL, err, "/v1/sandboxes/%s/diff%s", id.text, buffer_text(&query));

    if (!answer)
        return -1;
    if (json_is_true(json_object_get(answer, "truncated")))
        log_warning("there are more changes than the server lists: narrow them down with --path");
    return listing_print(invocation, CHANGE_COLUMNS, json_pack("O?", json_object_get(answer, "changes")), err);
}

const Command SNAPSHOT_CREATE_COMMAND = {
    .name = "snapshot create",
    .arguments = "SANDBOX",
    .summary = "Capture a sandbox's memory and disk, and print the snapshot's id",
    .details = "The sandbox runs on. The snapshot outlives it, and its id works as a --template.",
    .options = OPTIONS(&NAME_OPTION, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = create,
};

const Command SNAPSHOT_LS_COMMAND = {
    .name = "snapshot ls",
    .arguments = "[SANDBOX]",
    .summary = "List snapshots",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .arguments_max = 1,
    .run = list,
};

const Command SNAPSHOT_RM_COMMAND = {
    .name = "snapshot rm",
    .arguments = "SNAPSHOT_ID...",
    .summary = "Delete snapshots",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = remove_all,
};

const Command ROLLBACK_COMMAND = {
    .name = "rollback",
    .arguments = "SANDBOX SNAPSHOT",
    .summary = "Take a sandbox back to a snapshot, by name or id",
    .options = OPTIONS(&FROM_DISK_OPTION, CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = 2,
    .run = roll_back,
};

const Command FORK_COMMAND = {
    .name = "fork",
    .arguments = "SANDBOX",
    .summary = "Copy a sandbox with its processes and memory, and print the copies' ids",
    .options = OPTIONS(&COUNT_OPTION, &METADATA_OPTION, POLICY_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = fork_sandbox,
};

const Command DIFF_COMMAND = {
    .name = "diff",
    .arguments = "SANDBOX",
    .summary = "List the files that a sandbox has added, changed and removed",
    .options = OPTIONS(&SNAPSHOT_OPTION, &PATH_OPTION, &JSON_OPTION, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = diff,
};
