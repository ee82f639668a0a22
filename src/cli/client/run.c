/* `berth run`, `exec` and `shell`. */
#include <unistd.h>

#include "cli/choice.h"
#include "cli/client/creation.h"
#include "cli/client/egress.h"
#include "cli/client/execution.h"
#include "cli/client/interrupt.h"
#include "cli/client/private.h"
#include "cli/client/terminal.h"
#include "cli/commands.h"
#include "cli/server.h"

/* The server deletes the sandbox of a client that was killed, this long after its command has ended. */
#define ORPHAN_TIMEOUT "5m"

enum {
    EXIT_BERTH_FAILED = 125, /* as with env and timeout: few commands use it themselves */
};

static const Option USER_OPTION = {"user", 'u', "NAME", "whom to run as (default: the template's user)", NULL};
static const Option CWD_OPTION = {"cwd", 0, "DIR",
                                  "where to run (default: the template's directory, or the user's home)", NULL};
static const Option TIMEOUT_OPTION = {"timeout", 0, "DURATION", "kill the command after this long, as in 90s or 2h",
                                      NULL};
static const Option TTY_OPTION = {"tty", 't', NULL, "give the command a terminal", NULL};

#define PROCESS_OPTIONS &ENV_OPTION, &USER_OPTION, &CWD_OPTION, &TIMEOUT_OPTION

static json_t *process_request(const Invocation *invocation, bool has_terminal, Error *err)
{
    AUTO(json_decref)
    json_t *spec = json_pack("{sb so*}", "stdin", true, "size", has_terminal ? terminal_size() : NULL);

    if (put_env(spec, invocation, err) < 0 || put_text(spec, "user", invocation, &USER_OPTION, err) < 0 ||
        put_text(spec, "cwd", invocation, &CWD_OPTION, err) < 0 ||
        put_duration(spec, "timeout", invocation, &TIMEOUT_OPTION, err) < 0)
        return NULL;
    return TAKE(spec);
}

static json_t *command_request(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *argv = json_array();
    bool has_terminal = false;

    if (option_flag(invocation, &TTY_OPTION, &has_terminal, err) < 0)
        return NULL;
    for (char **word = invocation->arguments.items + invocation->command->command_at - 1; *word; word++) {
        if (json_array_append_new(argv, argument_json(*word, err)) < 0)
            return NULL;
    }

    json_t *spec = process_request(invocation, has_terminal, err);

    if (spec)
        json_set(spec, "command", TAKE(argv));
    return spec;
}

static int run_in_new_sandbox(const Invocation *invocation, const json_t *request, const json_t *spec, Error *err)
{
    AUTO_PRIVATE_SERVER PrivateServer own = PRIVATE_SERVER_NONE;
    AUTO_CLIENT Client client = {0};
    AUTO_STRINGS Strings variables = {0};
    Id sandbox;

    option_texts(invocation, &ENV_OPTION, &variables);
    if (client_open_or_serve(&client, &own, invocation, &variables, err) < 0 ||
        creation_run(&client, request, &sandbox, err) < 0)
        return -1;

    int status = execute(&client, &sandbox, spec, err);

    /* Only for a person: a program that reads standard error gets the command's alone. */
    if (status > 0 && !interrupt_signal() && isatty(STDERR_FILENO))
        egress_mention_denials(&client, &sandbox);
    creation_undo(&client, &sandbox);
    return status;
}

static int run(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *spec = command_request(invocation, err);
    AUTO(json_decref) json_t *request = spec ? creation_request(invocation, err) : NULL;

    if (!request || interrupts_catch(err) < 0)
        return -1;
    json_set(request, "metadata", json_pack("{sb}", RUN_MARKER, true));
    json_set(request, "idle_timeout", json_string(ORPHAN_TIMEOUT));
    json_set(request, "idle_action", json_string("delete"));
    return interrupt_status(run_in_new_sandbox(invocation, request, spec, err));
}

static int run_in_named_sandbox(const Invocation *invocation, const json_t *spec, Error *err)
{
    AUTO_CLIENT Client client = {0};
    Id sandbox;

    if (argument_sandbox(invocation->arguments.items[0], &sandbox, err) < 0 ||
        client_open(&client, invocation, err) < 0 || interrupts_catch(err) < 0)
        return -1;
    return interrupt_status(execute(&client, &sandbox, spec, err));
}

static int exec(const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *spec = command_request(invocation, err);

    return spec ? run_in_named_sandbox(invocation, spec, err) : -1;
}

/* A script that is piped in gets no terminal, which would echo it and could miss its end. */
static int shell(const Invocation *invocation, Error *err)
{
    bool has_terminal = isatty(STDIN_FILENO);
    AUTO(json_decref) json_t *spec = process_request(invocation, has_terminal, err);

    if (!spec)
        return -1;
    if (!has_terminal)
        json_set(spec, "command", json_pack("[sss]", "sh", "-c", "exec \"$(command -v bash || echo sh)\" -l"));
    return run_in_named_sandbox(invocation, spec, err);
}

const Command RUN_COMMAND = {
    .name = "run",
    .arguments = "[--] COMMAND [ARGUMENT...]",
    .summary = "Run a command in a new sandbox, and delete the sandbox",
    .details = "It exits as the command does, or with 125 if Berth failed. Where no server is configured or running,\n"
               "it starts a private one, which takes root.",
    .options = OPTIONS(CREATION_OPTIONS, PROCESS_OPTIONS, &TTY_OPTION, CLIENT_OPTIONS, &VMM_OPTION, &REQUIRE_KVM_OPTION,
                       &FIRECRACKER_OPTION),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .command_at = 1,
    .run = run,
    .failure_status = EXIT_BERTH_FAILED,
};

const Command EXEC_COMMAND = {
    .name = "exec",
    .arguments = "SANDBOX [--] COMMAND [ARGUMENT...]",
    .summary = "Run a command in a sandbox",
    .details = "It exits as the command does, or with 125 if Berth failed.",
    .options = OPTIONS(PROCESS_OPTIONS, &TTY_OPTION, CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = SIZE_MAX,
    .command_at = 2,
    .run = exec,
    .failure_status = EXIT_BERTH_FAILED,
};

const Command SHELL_COMMAND = {
    .name = "shell",
    .arguments = "SANDBOX",
    .summary = "Open a login shell in a sandbox",
    .options = OPTIONS(PROCESS_OPTIONS, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = shell,
    .failure_status = EXIT_BERTH_FAILED,
};
