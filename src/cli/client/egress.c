/* `berth egress`. Entries are printed as they come, so the columns have fixed widths. */
#include "cli/client/egress.h"

#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/listing.h"

#define ROW "%-20s  %-7s  %-10s  %7s  %8s  %s"

enum {
    SILENCE_MAX = 60 * 1000, /* the server sends keep-alives more often */
    HOSTS_MENTIONED_MAX = 5,
    LINE_LENGTH_MAX = 1024 * 1024,
};

static const Option FOLLOW_OPTION = {"follow", 'f', NULL, "go on until the sandbox is deleted", NULL};
static const Option VERDICT_OPTION = {"verdict", 0, "VERDICT", "only what was allowed, denied or failed", NULL};
static const Option LINES_OPTION = {"json", 0, NULL, "print JSON, an entry on each line", NULL};

typedef struct {
    Client client;
    Id sandbox;
    Buffer filter;
    bool is_json, has_title;
    int64_t last; /* the sequence of the last entry that was printed */
} Reader;

static void reader_free(Reader *reader)
{
    client_free(&reader->client);
    buffer_free(&reader->filter);
}

static void append_field(Buffer *out, const json_t *entry, const char *field, const char *before, const char *after)
{
    const char *text = json_get_text(entry, field);

    if (text)
        buffer_printf(out, "%s%s%s", before, text, after);
    else if (json_get_number(entry, field))
        buffer_printf(out, "%s%jd%s", before, (intmax_t)json_get_number(entry, field), after);
}

/* As in "GET https://example.com:443/a 200 (egress.allow[0]) secret=token". */
static const char *describe(const json_t *entry, Buffer *out)
{
    const json_t *secret;
    size_t i;

    append_field(out, entry, "phase", "", " ");
    append_field(out, entry, "method", "", " ");
    append_field(out, entry, "record_type", "", " ");
    if (!text_equal(json_get_text(entry, "type"), "lookup"))
        append_field(out, entry, "protocol", "", "://");
    append_field(out, entry, json_get_text(entry, "host") ? "host" : "address", "", "");
    append_field(out, entry, "port", ":", "");
    append_field(out, entry, "path", "", "");
    append_field(out, entry, "status", " ", "");
    append_field(out, entry, "rule", " (", ")");
    json_array_foreach (json_object_get(entry, "secrets"), i, secret)
        buffer_printf(out, " secret=%s", json_is_string(secret) ? json_string_value(secret) : "");
    append_field(out, entry, "reason", ": ", "");
    return buffer_text(out);
}

static const char *cell(const json_t *entry, const char *field, void (*show)(Buffer *, const json_t *), Buffer *out)
{
    if (show)
        show(out, json_object_get(entry, field));
    else
        append_field(out, entry, field, "", "");
    return buffer_text(out);
}

static void print_row(const json_t *entry)
{
    AUTO_BUFFER Buffer time = {0}, verdict = {0}, type = {0}, sent = {0}, received = {0}, what = {0};
    AUTO(free)
    char *row = text_printf(ROW, cell(entry, "time", show_time, &time), cell(entry, "verdict", NULL, &verdict),
                            cell(entry, "type", NULL, &type), cell(entry, "bytes_sent", show_bytes, &sent),
                            cell(entry, "bytes_received", show_bytes, &received), describe(entry, &what));
    AUTO(free) char *shown = text_for_terminal(row);

    puts(shown);
}

static void print_title(Reader *reader)
{
    if (!reader->is_json && !reader->has_title)
        printf(ROW "\n", "TIME", "VERDICT", "TYPE", "SENT", "RECEIVED", "WHAT");
    reader->has_title = true;
}

static void print_entry(Reader *reader, const json_t *entry)
{
    reader->last = json_get_number(entry, "sequence");
    if (reader->is_json) {
        json_dumpf(entry, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        print_row(entry);
    }
}

static char *target_of(Reader *reader, bool follows)
{
    return text_printf("/v1/sandboxes/%s/egress-log%s%climit=1000&after=%jd%s", reader->sandbox.text,
                       buffer_text(&reader->filter), reader->filter.size ? '&' : '?', (intmax_t)reader->last,
                       follows ? "&follow=true" : "");
}

static int print_all(Reader *reader, Error *err)
{
    AUTO(free) char *target = target_of(reader, false);
    AUTO(json_decref) json_t *entries = client_list(&reader->client, err, "%s", target);
    const json_t *entry;
    size_t i;

    if (!entries)
        return -1;
    print_title(reader);
    json_array_foreach (entries, i, entry)
        print_entry(reader, entry);
    return 0;
}

/* Prints the entries of the whole lines, and keeps the rest. Gives 1 at the stream's last event. */
static int print_events(Reader *reader, Buffer *input, Error *err)
{
    char *line = buffer_text(input);

    for (char *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';

        const char *data = text_after(line, "data: ");
        AUTO(json_decref) json_t *entry = data ? json_parse(bytes_of_text(data), err) : NULL;

        if (text_equal(line, "event: end") || (data && !entry))
            return data ? -1 : 1;
        if (entry)
            print_entry(reader, entry);
    }
    input->size -= (size_t)(line - input->data);
    memmove(input->data, line, input->size);
    return input->size > LINE_LENGTH_MAX ? error_set(err, ERROR_PROTOCOL, "the server's event is too long") : 0;
}

static int follow_once(Reader *reader, Retry *retry, Error *err)
{
    AUTO(free) char *target = target_of(reader, true);
    AUTO_BUFFER Buffer input = {0};
    Client *client = &reader->client;
    int state = 0;

    if (client_send(client, (HttpRequest){.method = "GET", .target = target}, err) < 0 ||
        client_receive_head(client, err) < 0)
        return -1;
    *retry = (Retry){0};
    print_title(reader);
    /* The command's end reports a failed write. */
    while (state == 0 && fflush(stdout) == 0) {
        Bytes piece;
        int got = http_read_body(&client->connection->reader, &piece, interruptible(SILENCE_MAX), err);

        if (got == 0)
            error_set(err, ERROR_CLOSED, "the stream ended early");
        if (got <= 0)
            return client_lost(client, err);
        buffer_append(&input, piece.data, piece.size);
        state = print_events(reader, &input, err);
    }
    return MIN(state, 0);
}

static int egress(const Invocation *invocation, Error *err)
{
    __attribute__((cleanup(reader_free))) Reader reader = {0};
    Retry retry = {0};
    bool follows = false;

    put_query(&reader.filter, invocation, &VERDICT_OPTION);
    if (argument_sandbox(invocation->arguments.items[0], &reader.sandbox, err) < 0 ||
        option_flag(invocation, &FOLLOW_OPTION, &follows, err) < 0 ||
        option_flag(invocation, &LINES_OPTION, &reader.is_json, err) < 0 ||
        client_open(&reader.client, invocation, err) < 0)
        return -1;
    if (!follows)
        return print_all(&reader, err);
    while (follow_once(&reader, &retry, err) < 0) {
        if (!client_retry(&reader.client, &retry, err))
            return -1;
    }
    return 0;
}

void egress_mention_denials(Client *client, const Id *sandbox)
{
    AUTO(json_decref)
    json_t *page =
        client_call(client, "GET", NULL, &(Error){0}, "/v1/sandboxes/%s/egress-log?verdict=denied", sandbox->text);
    AUTO_STRINGS Strings hosts = {0};
    AUTO_BUFFER Buffer list = {0};
    const json_t *entry;
    size_t i;

    json_array_foreach (json_object_get(page, "data"), i, entry) {
        const char *host = json_get_text(entry, json_get_text(entry, "host") ? "host" : "address");

        if (host && hosts.count < HOSTS_MENTIONED_MAX && !strings_contain(&hosts, host)) {
            buffer_printf(&list, "%s%s", hosts.count ? ", " : "", host);
            strings_add(&hosts, host);
        }
    }

    AUTO(free) char *shown = text_for_terminal(buffer_text(&list));

    if (hosts.count > 0)
        log_warning("the network policy denied %s (--allow; berth egress %s)", shown, sandbox->text);
}

const Command EGRESS_COMMAND = {
    .name = "egress",
    .arguments = "SANDBOX",
    .summary = "List the lookups, connections and requests that a sandbox has made",
    .details = "The log can still be read for a while after the sandbox is deleted.",
    .options = OPTIONS(&FOLLOW_OPTION, &VERDICT_OPTION, &LINES_OPTION, CLIENT_OPTIONS),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = egress,
};
