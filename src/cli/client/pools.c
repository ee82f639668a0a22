/* `berth pool`. */
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/commands.h"
#include "cli/listing.h"

static const Option REPLICAS_OPTION = {"replicas", 0, "N", "how many sandboxes to keep ready", NULL};

static const ListingColumn COLUMNS[] = {
    {"TEMPLATE", "template", NULL},
    {"REPLICAS", "replicas", NULL},
    {"READY", "ready", NULL},
    {"CPUS", "resources.vcpu", NULL},
    {"MEMORY", "resources.memory_mib", show_mib},
    {"DISK", "resources.disk_mib", show_mib},
    {0},
};

static int set(const Invocation *invocation, Error *err)
{
    AUTO(free) char *name = argument_for_url(invocation->arguments.items[0]);
    AUTO(json_decref) json_t *request = json_object();
    AUTO_CLIENT Client client = {0};
    uint32_t replicas = 0;

    if (!option_text(invocation, &REPLICAS_OPTION))
        return error_set(err, ERROR_INVALID, "say how many sandboxes to keep ready, with --replicas");
    if (option_number(invocation, &REPLICAS_OPTION, 0, INT32_MAX, &replicas, err) < 0 ||
        put_resources(request, invocation, err) < 0 || client_open(&client, invocation, err) < 0)
        return -1;
    json_set(request, "replicas", json_integer(replicas));
    return client_discard(client_call(&client, "PUT", request, err, "/v1/pools/%s", name));
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};

    if (client_open(&client, invocation, err) < 0)
        return -1;
    return listing_print(invocation, COLUMNS, client_list(&client, err, "/v1/pools"), err);
}

static int delete_one(Client *client, const Invocation *invocation, const char *argument, Error *err)
{
    AUTO(free) char *name = argument_for_url(argument);

    (void)invocation;
    return client_discard(client_call(client, "DELETE", NULL, err, "/v1/pools/%s", name));
}

static int remove_all(const Invocation *invocation, Error *err)
{
    return client_for_each(invocation, delete_one, err);
}

const Command POOL_SET_COMMAND = {
    .name = "pool set",
    .arguments = "TEMPLATE",
    .summary = "Keep sandboxes of a template and size ready for creates",
    .options = OPTIONS(&REPLICAS_OPTION, SIZE_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = set,
};

const Command POOL_LS_COMMAND = {
    .name = "pool ls",
    .summary = "List pools",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .run = list,
};

const Command POOL_RM_COMMAND = {
    .name = "pool rm",
    .arguments = "TEMPLATE...",
    .summary = "Delete pools",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = remove_all,
};
