/* `berth policy`. */
#include <stdio.h>

#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/policy.h"
#include "cli/commands.h"

static int open_sandbox(const Invocation *invocation, Client *client, Id *id, Error *err)
{
    return argument_sandbox(invocation->arguments.items[0], id, err) < 0 ? -1 : client_open(client, invocation, err);
}

/* The sandbox's own, or else the server's default. */
static json_t *policy_in_force(Client *client, const Id *id, Error *err)
{
    AUTO(json_decref) json_t *sandbox = client_call(client, "GET", NULL, err, "/v1/sandboxes/%s", id->text);
    json_t *policy = json_object_get(sandbox, "network_policy");

    if (!sandbox || json_is_object(policy))
        return json_incref(policy);

    AUTO(json_decref) json_t *info = client_call(client, "GET", NULL, err, "/v1/info");

    return info ? json_pack("{s{sO?} ss}", "egress", "default_action", json_object_get(info, "egress_default"),
                            "version", "v1")
                : NULL;
}

/* A null policy is the template's. */
static int replace(Client *client, const Id *id, json_t *policy, Error *err)
{
    AUTO(json_decref)
    json_t *request = json_pack("{s{ss sO*}}", "network_policy", "mode", policy ? "set" : "inherit_template_default",
                                "policy", policy);

    return client_discard(client_operate(client, "PATCH", request, err, "/v1/sandboxes/%s", id->text));
}

static int show(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    Id id;
    AUTO(json_decref)
    json_t *policy = open_sandbox(invocation, &client, &id, err) < 0 ? NULL : policy_in_force(&client, &id, err);

    if (!policy)
        return -1;
    json_dumpf(policy, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
    return 0;
}

static int refuse_no_rules(const Invocation *invocation, Error *err)
{
    return error_set(err, ERROR_INVALID, "give a rule, as with --allow HOST (berth %s --help)",
                     invocation->command->name);
}

static int set(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *request = json_object();
    AUTO_CLIENT Client client = {0};
    Id id;

    if (put_policy(request, invocation, err) < 0)
        return -1;
    if (json_object_size(request) == 0)
        return refuse_no_rules(invocation, err);
    if (open_sandbox(invocation, &client, &id, err) < 0)
        return -1;
    return replace(&client, &id, json_object_get(request, "network_policy"), err);
}

static int add(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    Id id;
    AUTO(json_decref)
    json_t *policy = open_sandbox(invocation, &client, &id, err) < 0 ? NULL : policy_in_force(&client, &id, err);
    int added = policy ? policy_add_options(policy, invocation, err) : -1;

    if (added <= 0)
        return added < 0 ? -1 : refuse_no_rules(invocation, err);
    return replace(&client, &id, policy, err);
}

static int reset(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};
    Id id;

    return open_sandbox(invocation, &client, &id, err) < 0 ? -1 : replace(&client, &id, NULL, err);
}

#define ON_SANDBOX .arguments = "SANDBOX", .arguments_min = 1, .arguments_max = 1

const Command POLICY_SHOW_COMMAND = {
    .name = "policy show",
    .summary = "Print a sandbox's network policy, as --policy takes it",
    .options = OPTIONS(CLIENT_OPTIONS),
    .run = show,
    ON_SANDBOX,
};

const Command POLICY_SET_COMMAND = {
    .name = "policy set",
    .summary = "Replace a sandbox's network policy",
    .details = "It is in force when the command ends, for open connections too.",
    .options = OPTIONS(POLICY_OPTIONS, CLIENT_OPTIONS),
    .run = set,
    ON_SANDBOX,
};

const Command POLICY_ADD_COMMAND = {
    .name = "policy add",
    .summary = "Add rules to a sandbox's network policy",
    .details = "What no rule names is treated as before, unless --default-action says otherwise.",
    .options = OPTIONS(RULE_OPTIONS, CLIENT_OPTIONS),
    .run = add,
    ON_SANDBOX,
};

const Command POLICY_RESET_COMMAND = {
    .name = "policy reset",
    .summary = "Give a sandbox its template's network policy, or else the server's default",
    .options = OPTIONS(CLIENT_OPTIONS),
    .run = reset,
    ON_SANDBOX,
};
