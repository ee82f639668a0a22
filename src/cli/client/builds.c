#include "cli/client/builds.h"

#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/listing.h"

enum {
    PIECE_SIZE = 256 * 1024,
    SEND_TIMEOUT = 2 * 60 * 1000,
    POLL_SECONDS = 30,
};

const Option START_OPTION = {"start", 0, "COMMAND", "what every sandbox begins with, already running", NULL};
const Option READY_OPTION = {"ready", 0, "COMMAND", "succeeds once that has started; tried until it does", NULL};
const Option READY_TIMEOUT_OPTION = {"ready-timeout", 0, "DURATION", "how long that may take; 5m unless given", NULL};

static const ListingColumn COLUMNS[] = {
    {"ID", "id", NULL},
    {"KIND", "kind", NULL},
    {"TEMPLATE", "template", NULL},
    {"STATE", "state", NULL},
    {"CREATED", "created_at", show_time},
    {0},
};

/* As in a Dockerfile, a list in JSON needs no shell. */
static int put_command(json_t *start, const char *field, const Invocation *invocation, const Option *option, Error *err)
{
    const char *text = option_text(invocation, option);
    json_t *list = text && *text == '[' ? json_parse(bytes_of_text(text), err) : NULL;

    if (!list)
        return put_text(start, field, invocation, option, err);
    json_set(start, field, list);
    return 0;
}

int put_start(json_t *request, const Invocation *invocation, Error *err)
{
    AUTO(json_decref) json_t *start = json_object();
    int64_t timeout = 0;

    if (put_command(start, "command", invocation, &START_OPTION, err) < 0 ||
        put_command(start, "ready", invocation, &READY_OPTION, err) < 0 ||
        option_duration(invocation, &READY_TIMEOUT_OPTION, &timeout, err) < 0)
        return -1;
    if (timeout)
        json_set(start, "timeout_seconds", json_integer(howmany(timeout, SECONDS(1))));
    if (json_object_size(start) > 0)
        json_set(request, "start", TAKE(start));
    return 0;
}

static json_t *send_contents(Client *client, int fd, Error *err)
{
    AUTO(free) void *piece = reallocate(NULL, PIECE_SIZE, 1);

    if (client_send(client, (HttpRequest){"POST", "/v1/uploads", .is_chunked = true}, err) < 0)
        return NULL;
    for (ssize_t length = 1; length > 0;) {
        if ((length = interruptible_read(fd, piece, PIECE_SIZE, err)) < 0)
            return NULL;
        if (http_client_send_chunk(client->connection, (Bytes){piece, (size_t)length}, interruptible(SEND_TIMEOUT),
                                   err) == 0)
            continue;
        /* A server that stops reading has said why. */
        if (err->kind != ERROR_CLOSED || client_receive_head(client, err) == 0)
            client_lost(client, err);
        return NULL;
    }
    return client_receive_json(client, err);
}

int upload_send(Client *client, int fd, Id *upload, Error *err)
{
    AUTO(json_decref) json_t *answer = NULL;
    Retry retry = {0};

    do {
        answer = send_contents(client, fd, err);
    } while (!answer && lseek(fd, 0, SEEK_SET) == 0 && client_retry(client, &retry, err));
    return answer ? answer_id(answer, "id", upload, err) : error_wrap(err, "cannot upload");
}

/* On a terminal, each line of progress takes the place of the one before. */
static void show_entry(const json_t *entry, bool *is_in_progress)
{
    const char *level = json_get_text(entry, "level"), *message = json_get_text(entry, "message");
    AUTO(free) char *text = text_for_terminal(message ? message : "");
    AUTO_BUFFER Buffer line = {0};
    bool is_progress = text_equal(level, "progress");

    if (*is_in_progress && isatty(STDERR_FILENO))
        buffer_append_text(&line, "\033[A\033[K");
    buffer_printf(&line, "%s%s",
                  text_equal(level, "warning") ? "warning: "
                  : text_equal(level, "info")  ? ""
                                               : "  ",
                  text);
    if (is_progress) {
        buffer_append_text(&line, ": ");
        show_bytes(&line, json_object_get(entry, "done_bytes"));
    }
    if (is_progress && json_get_number(entry, "total_bytes")) {
        buffer_append_text(&line, " of ");
        show_bytes(&line, json_object_get(entry, "total_bytes"));
    }
    fprintf(stderr, "%s\n", buffer_text(&line));
    *is_in_progress = is_progress;
}

/* Gives the build, once it has ended and all of its log has been shown. */
static json_t *show_log(Client *client, const char *id, Error *err)
{
    AUTO(json_decref) json_t *build = NULL;
    bool is_in_progress = false;

    for (int64_t after = 0;;) {
        AUTO(json_decref)
        json_t *page = client_call(client, "GET", NULL, err, "/v1/builds/%s/log?limit=1000&after=%jd&wait=%d", id,
                                   (intmax_t)after, POLL_SECONDS);
        const json_t *entries = json_object_get(page, "data"), *entry;
        size_t i;

        if (!page)
            return NULL;
        json_array_foreach (entries, i, entry) {
            show_entry(entry, &is_in_progress);
            after = json_get_number(entry, "sequence");
        }
        if (json_array_size(entries) > 0)
            continue;
        if (json_get_text(build, "completed_at"))
            return TAKE(build);
        json_decref(build);
        if (!(build = client_call(client, "GET", NULL, err, "/v1/builds/%s", id)))
            return NULL;
    }
}

static int report(const json_t *build, Error *err)
{
    const char *template = json_get_text(build, "template"), *release = json_get_text(build, "release");

    if (!template || !release)
        return error_from_json(json_object_get(build, "error"), err);

    AUTO(free) char *reference = text_printf("%.*s@%s", (int)strcspn(template, ":"), template, release);
    AUTO(free) char *shown = text_for_terminal(reference);

    puts(shown);
    return EXIT_SUCCESS;
}

int build_run(Client *client, const char *target, const json_t *request, Error *err)
{
    Error failure;
    Id id;

    if (interrupt_check(err) < 0)
        return interrupt_status(-1);
    /* Only the answer tells what there is to cancel. */
    interrupts_heed(HEED_IF_REPEATED);

    AUTO(json_decref) json_t *started = client_call(client, "POST", request, err, "%s", target);

    interrupts_heed(HEED_AT_ONCE);
    if (!started || answer_id(started, "id", &id, err) < 0)
        return interrupt_status(-1);

    AUTO(json_decref) json_t *build = show_log(client, id.text, err);

    if (build || !interrupt_signal())
        return build ? report(build, err) : -1;
    interrupts_heed(HEED_IF_REPEATED);
    if (!(build = client_call(client, "POST", NULL, &failure, "/v1/builds/%s:cancel", id.text)))
        log_warning("the build may go on (berth build cancel %s): %s", id.text, failure.message);
    else if (json_get_text(build, "release"))
        return report(build, err);
    return interrupt_status(-1);
}

static int list(const Invocation *invocation, Error *err)
{
    AUTO_CLIENT Client client = {0};

    if (client_open(&client, invocation, err) < 0)
        return -1;
    return listing_print(invocation, COLUMNS, client_list(&client, err, "/v1/builds"), err);
}

static int follow(const Invocation *invocation, Error *err)
{
    AUTO(free) char *id = argument_for_url(invocation->arguments.items[0]);
    AUTO_CLIENT Client client = {0};
    AUTO(json_decref) json_t *build = client_open(&client, invocation, err) < 0 ? NULL : show_log(&client, id, err);

    return build ? report(build, err) : -1;
}

static int cancel_one(Client *client, const Invocation *invocation, const char *argument, Error *err)
{
    AUTO(free) char *id = argument_for_url(argument);

    (void)invocation;
    return client_discard(client_call(client, "POST", NULL, err, "/v1/builds/%s:cancel", id));
}

static int cancel(const Invocation *invocation, Error *err)
{
    return client_for_each(invocation, cancel_one, err);
}

const Command BUILD_LS_COMMAND = {
    .name = "build ls",
    .summary = "List builds and imports",
    .options = OPTIONS(LISTING_OPTIONS, CLIENT_OPTIONS),
    .run = list,
};

const Command BUILD_LOGS_COMMAND = {
    .name = "build logs",
    .arguments = "BUILD",
    .summary = "Show a build's log, to its end",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = follow,
};

const Command BUILD_CANCEL_COMMAND = {
    .name = "build cancel",
    .arguments = "BUILD...",
    .summary = "Cancel builds",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = SIZE_MAX,
    .run = cancel,
};
