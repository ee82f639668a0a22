/* `berth mcp`. */
#include "base/log.h"
#include "base/text.h"
#include "cli/client/creation.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/mcp/protocol.h"

/* An agent may pause for hours. What is still idle after a day has lost its `berth mcp` to a kill. */
#define SUSPEND_AFTER "15m"
#define DELETE_AFTER "1d"

enum {
    SANDBOXES_MAX = 100, /* fewer than one request can delete */
    SNAPSHOTS_MAX = 1000,
    OUTPUT_LEAST = 256,
    OUTPUT_MOST = 4 * 1024 * 1024,
};

static const Option USER_OPTION = {"user", 'u', "NAME", "whom the tools act as (default: the template's user)", NULL};
static const Option TIMEOUT_OPTION = {"timeout", 0, "DURATION", "the longest that a command may take", "10m"};
static const Option OUTPUT_OPTION = {"max-output", 0, "BYTES", "cut a command's output or a file at this", "32768"};
static const Option SANDBOXES_OPTION = {"max-sandboxes", 0, "N", "how many the agent may have at once", "8"};
static const Option SNAPSHOTS_OPTION = {"max-snapshots", 0, "N", "how many the agent may have at once", "32"};
static const Option KEEP_OPTION = {"keep", 0, NULL, "leave the agent's sandboxes and snapshots when it has gone", NULL};

static json_t *orphan_lifecycle(void)
{
    return json_pack("{s{s[s]} s{s{ss ss}} s[{ss ss ss} {ss ss ss}]}", "wake", "on", "access", "condition_sets",
                     "access_idle", "kind", "inactivity", "activity_source", "access", "stages", "condition_set",
                     "access_idle", "at", SUSPEND_AFTER, "action", "suspend", "condition_set", "access_idle", "at",
                     DELETE_AFTER, "action", "delete");
}

static int read_holdings(const Invocation *invocation, bool keeps, Holdings *holdings, Error *err)
{
    uint32_t sandboxes = 0, snapshots = 0;

    if (text_equal(option_text(invocation, &POLICY_OPTION), "-"))
        return error_set(err, ERROR_INVALID, "--policy needs a file here, since standard input is the agent's");

    AUTO(json_decref) json_t *creation = creation_request(invocation, err);

    if (!creation || put_env(creation, invocation, err) < 0 || put_metadata(creation, invocation, err) < 0 ||
        option_number(invocation, &SANDBOXES_OPTION, 1, SANDBOXES_MAX, &sandboxes, err) < 0 ||
        option_number(invocation, &SNAPSHOTS_OPTION, 0, SNAPSHOTS_MAX, &snapshots, err) < 0)
        return -1;
    if (!keeps)
        json_set(creation, "auto_lifecycle", orphan_lifecycle());
    holdings_init(holdings, TAKE(creation), sandboxes, snapshots);
    return 0;
}

static int read_toolbox(const Invocation *invocation, Toolbox *toolbox, Error *err)
{
    toolbox->user = option_text(invocation, &USER_OPTION);
    if ((toolbox->user && client_discard(argument_json(toolbox->user, err)) < 0) ||
        option_duration(invocation, &TIMEOUT_OPTION, &toolbox->timeout, err) < 0)
        return -1;
    return option_number(invocation, &OUTPUT_OPTION, OUTPUT_LEAST, OUTPUT_MOST, &toolbox->output_max, err);
}

/*
 * A client gives us only seconds to leave, so the deletes do not wait for calls that are under way. They are repeated
 * for whatever those calls went on to make.
 */
static int converse(const Toolbox *toolbox, Client *client, bool keeps, Error *err)
{
    AUTO_CLIENT Client own = {0};
    Error failure;

    if (client_init(&own, client->url, client->key, client->authority_path, err) < 0)
        return -1;

    Conversation *conversation = conversation_new(toolbox, client);
    int result = conversation_run(conversation, err);
    int deleted = keeps ? 0 : holdings_delete_all(toolbox->holdings, &own, &failure);

    if (conversation_finish(conversation) && !keeps)
        deleted = holdings_delete_all(toolbox->holdings, &own, &failure);
    if (deleted < 0)
        log_warning("%s", failure.message);
    return result;
}

static int serve_agent(const Invocation *invocation, Error *err)
{
    AUTO_HOLDINGS Holdings holdings = {0};
    AUTO_CLIENT Client client = {0};
    Toolbox toolbox = {.holdings = &holdings};
    bool keeps = false;

    /* A wrong address or key is for the operator to hear of now, and not for the agent later. */
    if (option_flag(invocation, &KEEP_OPTION, &keeps, err) < 0 ||
        read_holdings(invocation, keeps, &holdings, err) < 0 || read_toolbox(invocation, &toolbox, err) < 0 ||
        client_open(&client, invocation, err) < 0 ||
        client_discard(client_call(&client, "GET", NULL, err, "/v1/info")) < 0 || interrupts_catch(err) < 0)
        return -1;
    interrupts_heed(HEED_IF_REPEATED);
    return interrupt_status(converse(&toolbox, &client, keeps, err));
}

const Command MCP_COMMAND = {
    .name = "mcp",
    .summary = "Give an agent sandboxes as tools, by the Model Context Protocol on standard input and output",
    .details = "These options fix the template, the size and the network policy, and no tool changes them. The agent\n"
               "reaches only what it has made, all of which is deleted when it has gone.",
    .options = OPTIONS(CREATION_OPTIONS, &ENV_OPTION, &METADATA_OPTION, &USER_OPTION, &TIMEOUT_OPTION, &OUTPUT_OPTION,
                       &SANDBOXES_OPTION, &SNAPSHOTS_OPTION, &KEEP_OPTION, CLIENT_OPTIONS),
    .run = serve_agent,
};
