/* `berth tenant`, which takes the operator's key. */
#include "base/text.h"
#include "cli/client/discovery.h"
#include "cli/commands.h"
#include "cli/listing.h"

enum {
    ERASE_PAUSE = 100,
};

static const Option MAX_SANDBOXES_OPTION = {"max-sandboxes", 0, "N", "how many sandboxes it may have, or none", NULL};
static const Option MAX_MEMORY_OPTION = {"max-memory", 0, "SIZE", "how much memory they may have together, or none",
                                         NULL};
static const Option MAX_STORAGE_OPTION = {"max-storage", 0, "SIZE", "how much its snapshots may take, or none", NULL};

#define LIMIT_OPTIONS &MAX_SANDBOXES_OPTION, &MAX_MEMORY_OPTION, &MAX_STORAGE_OPTION

static int option_count(const Invocation *invocation, const Option *option, uint32_t *value, Error *err)
{
    return option_number(invocation, option, 0, INT32_MAX, value, err);
}

static const struct {
    const char *field;
    const Option *option;
    int (*read)(const Invocation *invocation, const Option *option, uint32_t *value, Error *err);
} LIMITS[] = {
    {"max_sandboxes", &MAX_SANDBOXES_OPTION, option_count},
    {"max_memory_mib", &MAX_MEMORY_OPTION, option_mib},
    {"max_storage_mib", &MAX_STORAGE_OPTION, option_mib},
};

static const ListingColumn COLUMNS[] = {
    {"NAME", "id", NULL},
    {"STATE", "state", NULL},
    {"SANDBOXES", "usage.sandboxes", NULL},
    {"MAX", "max_sandboxes", NULL},
    {"MEMORY", "usage.memory_mib", show_mib},
    {"MAX", "max_memory_mib", show_mib},
    {"STORAGE", "usage.storage_mib", show_mib},
    {"MAX", "max_storage_mib", show_mib},
    {0},
};

/* Variables do not count here: BERTH_MAX_MEMORY is the server's limit on one sandbox. */
static int put_limits(json_t *request, const Invocation *invocation, Error *err)
{
    FOR_EACH (limit, LIMITS) {
        const char *text = option_is_given(invocation, limit->option) ? option_text(invocation, limit->option) : NULL;
        uint32_t value = 0;

        if (!text)
            continue;
        if (text_equal(text, "none"))
            json_set(request, limit->field, json_null());
        else if (limit->read(invocation, limit->option, &value, err) == 0)
            json_set(request, limit->field, json_integer(value));
        else
            return -1;
    }
    return 0;
}

static int check_name(const char *name, Error *err)
{
    if (!id_is_valid(name, ""))
        return error_set(err, ERROR_INVALID, "a tenant's name has 1 to %d letters, digits, \"_\" and \"-\"",
                         ID_MAX - 1);
    return 0;
}

/* Gives 1, or 0 if there is no such tenant. */
static int find(Client *client, const char *name, Error *err)
{
    if (client_discard(client_call(client, "GET", NULL, err, "/v1/tenants/%s", name)) == 0)
        return 1;
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

/* The API has one verb for both. Telling them apart keeps a typing error from making or changing the wrong tenant. */
static int put(const Invocation *invocation, bool is_new, Error *err)
{
    const char *name = invocation->arguments.items[0];
    AUTO(json_decref) json_t *request = json_object();
    AUTO_CLIENT Client client = {0};

    if (check_name(name, err) < 0 || put_limits(request, invocation, err) < 0 ||
        client_open(&client, invocation, err) < 0)
        return -1;

    int found = find(&client, name, err);

    if (found < 0)
        return -1;
    if (found && is_new)
        return error_set(err, ERROR_CONFLICT, "tenant %s exists already (berth tenant set)", name);
    if (!found && !is_new)
        return error_set(err, ERROR_NOT_FOUND, "tenant %s not found (berth tenant ls)", name);
    return client_discard(client_call(&client, "PUT", request, err, "/v1/tenants/%s", name));
}

static int create(const Invocation *invocation, Error *err)
{
    return put(invocation, true, err);
}

static int set(const Invocation *invocation, Error *err)
{
    return put(invocation, false, err);
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};

    if (client_open(&client, invocation, err) < 0)
        return -1;
    return listing_print(invocation, COLUMNS, client_list(&client, err, "/v1/tenants"), err);
}

static int erase_one(Client *client, const Invocation *invocation, const char *name, Error *err)
{
    int found;

    (void)invocation;
    if (check_name(name, err) < 0 ||
        client_discard(client_call(client, "DELETE", NULL, err, "/v1/tenants/%s", name)) < 0)
        return -1;
    while ((found = find(client, name, err)) > 0)
        wait_pause(ERASE_PAUSE, WAIT_FOREVER, err);
    return found;
}

static int erase(const Invocation *invocation, Error *err)
{
    return client_for_each(invocation, erase_one, err);
}

const Command TENANT_CREATE_COMMAND = {
    .name = "tenant create",
    .arguments = "NAME",
    .summary = "Create a tenant",
    .details = "\"berth key create --tenant NAME\" then gives it a key. Limits are not read from variables.",
    .options = OPTIONS(LIMIT_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = create,
};

const Command TENANT_SET_COMMAND = {
    .name = "tenant set",
    .arguments = "NAME",
    .summary = "Change a tenant's limits",
    .details = "A limit that is not named stays, and \"none\" lifts one. Limits are not read from variables.",
    .options = OPTIONS(LIMIT_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = set,
};

const Command TENANT_LS_COMMAND = {
    .name = "tenant ls",
    .summary = "List tenants, with what they use and may use",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .run = list,
};

const Command TENANT_RM_COMMAND = {
    .name = "tenant rm",
    .arguments = "NAME...",
    .summary = "Erase tenants and all that they own",
    .details = "It returns once their sandboxes, snapshots, pools and keys are gone.",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = erase,
};
