#include "control/start.h"

#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "control/egress.h"
#include "control/script.h"

enum {
    TIMEOUT_SECONDS_DEFAULT = 5 * 60,
    TIMEOUT_SECONDS_MAX = 60 * 60,
    COMMAND_MAX = 64 * 1024,
    GLANCE = 100,
    CHECK_PAUSE_MIN = 200,
    CHECK_PAUSE_MAX = 2000,
    /* With no check, the command has started when it has all but stopped computing. */
    QUIET_SAMPLE = 750,
    QUIET_PERCENT = 5,
    QUIET_TIMEOUT = 20 * 1000,
};

typedef struct {
    Machine *machine;
    const json_t *start;
    Build *build;
    Wait wait;
    Script command;
    Sandbox *sandbox; /* or null, for a template */
} Start;

static int check_command(const json_t *start, const char *name, Error *err)
{
    const json_t *command = json_object_get(start, name);

    if (json_is_array(command))
        return check_argv(command, 1, err) < 0 ? error_wrap(err, "start.%s", name) : 0;
    if (command && (json_string_length(command) == 0 || json_string_length(command) > COMMAND_MAX))
        return error_field(err, ERROR_INVALID, "start", "start.%s must be a list, or a string of 1 to %d bytes", name,
                           COMMAND_MAX);
    return 0;
}

int start_check(const json_t *start, Error *err)
{
    static const char *const members[] = {"command", "ready", "user", "timeout_seconds", NULL};
    const json_t *timeout = json_object_get(start, "timeout_seconds"), *user = json_object_get(start, "user"), *value;
    const char *name;

    if (start && !json_is_object(start))
        return error_field(err, ERROR_SCHEMA, "start", "start must be an object");
    json_object_foreach ((json_t *)start, name, value) {
        if (text_index(members, name) < 0)
            return error_field(err, ERROR_SCHEMA, "start", "start has no field \"%.80s\"", name);
    }
    if (timeout && (json_integer_value(timeout) < 1 || json_integer_value(timeout) > TIMEOUT_SECONDS_MAX))
        return error_field(err, ERROR_INVALID, "start", "start.timeout_seconds must be a whole number from 1 to %d",
                           TIMEOUT_SECONDS_MAX);
    if (user && !json_is_string(user))
        return error_field(err, ERROR_SCHEMA, "start", "start.user must be a string");
    if (check_command(start, "command", err) < 0 || check_command(start, "ready", err) < 0)
        return -1;
    return check_user(json_string_value(user), err);
}

bool start_is_wanted(const json_t *config)
{
    const json_t *start = json_object_get(config, "start");

    return json_object_get(start, "command") || json_object_get(start, "ready");
}

json_t *start_settle(const json_t *config, const Id *owner)
{
    static const char *const inherited[] = {"user", "workdir", "env", CONFIG_NETWORK_POLICY};
    json_t *copy = json_deep_copy(config), *start = json_object_get(copy, "start");

    if (!start_is_wanted(copy))
        return copy;
    FOR_EACH (name, inherited) {
        if (!json_object_get(start, *name) && json_object_get(config, *name))
            json_set(start, *name, json_deep_copy(json_object_get(config, *name)));
    }
    /* Tenants can have equal images. What the command fetches with one's secrets must not reach another. */
    json_set(start, "tenant", json_text(owner->text));
    return copy;
}

Id start_digest(const json_t *config)
{
    AUTO(free) char *text = json_canonical(json_object_get(config, "start"));

    return id_of(digest_text(digest_of(bytes_of_text(text))).text);
}

static int launch(const Start *start, const char *name, const char *id, Script *script, Error *err)
{
    ScriptSpec spec = {id, json_object_get(start->start, name), json_get_text(start->start, "user"),
                       json_get_text(start->start, "workdir"), json_object_get(start->start, "env")};

    return script_start(script, start->machine, &spec, err);
}

static bool is_awaited(Sandbox *sandbox)
{
    LOCK(&sandbox->lock);

    return STAILQ_NEXT(STAILQ_FIRST(&sandbox->queue), link) != NULL;
}

/* Lets the time pass, and fails as soon as the start command does. One that exits with 0 has left a daemon, or is done.
 */
static int watch_command(Start *start, int64_t duration, Error *err)
{
    Script *command = &start->command;
    Wait wait = wait_at_most(start->wait, duration);

    if (start->sandbox && is_awaited(start->sandbox))
        return error_set(err, ERROR_CONFLICT, "another operation came before the ready check had passed");
    if (id_is_set(&command->id) && script_follow(command, wait, err) < 0)
        return -1;
    if (script_has_ended(command) && !script_has_succeeded(command))
        return script_failed(command, "the start command", err);
    return wait_any(NULL, 0, wait, err) < 0 && err->kind != ERROR_TIMEOUT ? -1 : 0;
}

static int try_check(Start *start, Script *check, Error *err)
{
    if (launch(start, "ready", NULL, check, err) < 0)
        return error_wrap(err, "the ready check");
    while (!script_has_ended(check) && !wait_is_over(start->wait)) {
        if (script_follow(check, wait_at_most(start->wait, GLANCE), err) < 0 || watch_command(start, 1, err) < 0)
            return -1;
    }
    return script_has_ended(check) ? 0 : script_kill(check, err);
}

static int wait_until_ready(Start *start, int64_t seconds, Error *err)
{
    Error last;

    for (int64_t pause = CHECK_PAUSE_MIN;; pause = MIN(pause + pause / 4, CHECK_PAUSE_MAX)) {
        AUTO_SCRIPT Script check = SCRIPT_NONE;

        if (try_check(start, &check, err) < 0)
            return -1;
        if (script_has_succeeded(&check))
            return 0;
        /* A try that the deadline cut short says less than the one before. */
        if (script_has_ended(&check) || pause == CHECK_PAUSE_MIN)
            script_failed(&check, "its last try", &last);
        if (watch_command(start, pause, err) < 0)
            return -1;
        if (wait_is_over(start->wait))
            return error_set(err, ERROR_INVALID, "the ready check did not pass within %jd s, and %s", (intmax_t)seconds,
                             last.message);
    }
}

static int wait_until_quiet(Start *start, Error *err)
{
    start->wait = wait_at_most(start->wait, QUIET_TIMEOUT);
    for (int64_t before = -1; !wait_is_over(start->wait);) {
        AUTO_FRAME Frame stats = {.type = REQUEST_STATS};

        if (agent_ask(start->machine, &stats, AGENT_TIMEOUT, err) < 0)
            return -1;

        int64_t used = agent_number(&stats, FIELD_CPU_USED);

        if (before >= 0 && used - before < (int64_t)QUIET_SAMPLE * 1000 * QUIET_PERCENT / 100)
            break;
        before = used;
        if (watch_command(start, QUIET_SAMPLE, err) < 0)
            return -1;
    }
    return 0;
}

static void announce(const Start *start, const char *title, const json_t *command)
{
    AUTO(free) char *text = json_is_array(command) ? json_canonical(command) : NULL;

    if (start->build)
        build_log(start->build, BUILD_INFO, "%s: %s", title, text ? text : json_string_value(command));
}

static int run_and_wait(Start *start, Error *err)
{
    const json_t *command = json_object_get(start->start, "command"), *ready = json_object_get(start->start, "ready");
    int64_t seconds = json_get_number(start->start, "timeout_seconds");

    seconds = seconds ? seconds : TIMEOUT_SECONDS_DEFAULT;
    start->wait = wait_at_most(start->wait, SECONDS(seconds));
    if (command) {
        announce(start, "Starting", command);
        if (launch(start, "command", START_PROCESS, &start->command, err) < 0)
            return error_wrap(err, "the start command");
    }
    if (!ready)
        return wait_until_quiet(start, err);
    announce(start, "Waiting for", ready);
    return wait_until_ready(start, seconds, err);
}

static int run(Control *control, Machine *machine, const json_t *config, Build *build, Sandbox *sandbox, Error *err)
{
    Start start = {machine,     json_object_get(config, "start"),
                   build,       build ? build_wait(build) : wait_or_cancel(WAIT_FOREVER, control->stop_fd),
                   SCRIPT_NONE, sandbox};

    start.command.build = build;

    int result = run_and_wait(&start, err);

    script_close(&start.command);
    return result;
}

int start_template(Control *control, Machine *machine, const json_t *config, Build *build, Error *err)
{
    const json_t *start = json_object_get(config, "start");
    Id tenant = id_of(json_get_text(start, "tenant"));

    if (egress_apply(control, machine, &tenant, build ? &build_record(build)->id : &(Id){0},
                     json_object_get(start, CONFIG_NETWORK_POLICY), err) < 0)
        return -1;
    return run(control, machine, config, build, NULL, err);
}

void start_again(const Job *job)
{
    const SandboxRecord *record = &job->next;
    Error err;

    if (start_is_wanted(record->config) &&
        run(job->control, job->machine, record->config, NULL, job->sandbox, &err) < 0)
        log_warning("sandbox %s has booted, but %s", record->id.text, err.message);
}
