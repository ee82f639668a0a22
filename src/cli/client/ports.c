/* `berth port`. */
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/commands.h"
#include "cli/listing.h"

static const Option PUBLIC_OPTION = {"public", 0, NULL, "let in anyone who knows its name", NULL};

static const ListingColumn COLUMNS[] = {
    {"PORT", "port", NULL},
    {"STATE", "desired_state", NULL},
    {"VISIBILITY", "visibility", NULL},
    {"HOST", "host", NULL},
    {0},
};

static const ListingColumn FIELDS[] = {
    {"Host", "host", NULL},
    {"Visibility", "visibility", NULL},
    {"Token", "token", NULL},
    {0},
};

static json_t *change(const Invocation *invocation, const char *verb, const json_t *request, Error *err)
{
    AUTO(free) char *port = argument_for_url(invocation->arguments.items[1]);
    AUTO_CLIENT Client client = {0};
    Id sandbox;

    if (argument_sandbox(invocation->arguments.items[0], &sandbox, err) < 0 ||
        client_open(&client, invocation, err) < 0)
        return NULL;

    AUTO(json_decref)
    json_t *answer =
        client_call(&client, "POST", request, err, "/v1/sandboxes/%s/ports/%s/%s", sandbox.text, port, verb);

    return answer ? json_incref(json_object_get(answer, "exposure")) : NULL;
}

static int open_port(const Invocation *invocation, Error *err)
{
    /* A variable that was left set must not open a port to all. */
    bool is_public = false;

    if (option_is_given(invocation, &PUBLIC_OPTION) && option_flag(invocation, &PUBLIC_OPTION, &is_public, err) < 0)
        return -1;

    AUTO(json_decref) json_t *request = json_pack("{ss}", "visibility", is_public ? "public" : "private");

    return listing_print_one(invocation, FIELDS, change(invocation, "open", request, err), err);
}

static int close_port(const Invocation *invocation, Error *err)
{
    return client_discard(change(invocation, "close", NULL, err));
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    Id sandbox;

    if (argument_sandbox(invocation->arguments.items[0], &sandbox, err) < 0 ||
        client_open(&client, invocation, err) < 0)
        return -1;

    AUTO(json_decref) json_t *answer = client_call(&client, "GET", NULL, err, "/v1/sandboxes/%s/ports", sandbox.text);

    return answer ? listing_print(invocation, COLUMNS, json_incref(json_object_get(answer, "exposures")), err) : -1;
}

const Command PORT_OPEN_COMMAND = {
    .name = "port open",
    .arguments = "SANDBOX PORT",
    .summary = "Open a port by its host name, with a token or to all",
    .options = OPTIONS(&PUBLIC_OPTION, &JSON_OPTION, CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = 2,
    .run = open_port,
};

const Command PORT_CLOSE_COMMAND = {
    .name = "port close",
    .arguments = "SANDBOX PORT",
    .summary = "Refuse every request to a port by its host name",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = 2,
    .run = close_port,
};

const Command PORT_LS_COMMAND = {
    .name = "port ls",
    .arguments = "SANDBOX",
    .summary = "List the ports that were opened or closed",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = list,
};
