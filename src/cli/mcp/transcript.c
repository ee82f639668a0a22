#include "cli/mcp/transcript.h"

#include <inttypes.h>

#include "base/digest.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/mcp/excerpt.h"

enum {
    SILENCE_MAX = 2 * 60 * 1000, /* the server sends a comment much more often */
    STEADY_TIME = 5 * 1000,      /* a connection that lasted this long, or carried output, renews our patience */
    EVENT_LINE_MAX = 4 * 1024 * 1024,
};

typedef struct {
    Client *client;
    Id sandbox, session, process;
    int cancel_fd;
    Retry retry;

    int64_t cursor;
    Excerpt output;
    bool has_gap;
    json_t *ending;
} Transcript;

static void transcript_free(Transcript *transcript)
{
    excerpt_free(&transcript->output);
    json_decref(transcript->ending);
}

static Wait patience(const Transcript *transcript)
{
    return wait_or_cancel(wait_for(SILENCE_MAX), transcript->cancel_fd);
}

/* A wait does not notice, for as long as the command floods us. */
static bool is_cancelled(const Transcript *transcript)
{
    return wait_fd(transcript->cancel_fd, POLLIN, wait_for(0), &(Error){0}) == 0;
}

static int take_frame(Transcript *transcript, Bytes text, Error *err)
{
    AUTO(json_decref) json_t *frame = json_parse(text, err);
    const char *type = json_get_text(frame, "type"), *encoded = json_get_text(frame, "data_base64");
    AUTO_BUFFER Buffer output = {0};

    if (!type || (encoded && !base64_decode(bytes_of_text(encoded), &output)))
        return error_set(err, ERROR_PROTOCOL, "the server sent a malformed frame");
    if (text_equal(type, "error"))
        return error_from_json(frame, err);
    if (text_equal(type, "process_exited"))
        transcript->ending = json_incref(frame);
    if (encoded || text_equal(type, "resync_required")) {
        excerpt_add(&transcript->output, buffer_bytes(&output));
        transcript->has_gap |= !encoded;
        transcript->cursor = json_get_number(frame, "id");
        transcript->retry = (Retry){0};
    }
    return 0;
}

/* Of server-sent events only the data matters, which the server puts on one line. */
static int take_lines(Transcript *transcript, Buffer *input, Error *err)
{
    char *line = buffer_text(input);

    for (char *end; !transcript->ending && (end = strchr(line, '\n')); line = end + 1) {
        const char *data = text_after(line, "data:");

        if (data && take_frame(transcript, (Bytes){data, (size_t)(end - data)}, err) < 0)
            return -1;
    }
    buffer_drop(input, (size_t)(line - input->data));
    return input->size > EVENT_LINE_MAX ? error_set(err, ERROR_PROTOCOL, "the server sent an endless frame") : 0;
}

static int read_events(Transcript *transcript, HttpReader *reader, Error *err)
{
    AUTO_BUFFER Buffer input = {0};

    while (!transcript->ending) {
        Bytes piece;
        int more = http_read_body(reader, &piece, patience(transcript), err);

        if (more < 0)
            return client_lost(transcript->client, err);
        if (more == 0 || is_cancelled(transcript))
            return error_set(err, ERROR_UNAVAILABLE, "the command's stream ended before the command did");
        buffer_append(&input, piece.data, piece.size);
        if (take_lines(transcript, &input, err) < 0)
            return -1;
    }
    return 0;
}

static int attach(Transcript *transcript, const json_t *session, Error *err)
{
    const char *token = json_get_text(json_object_get(session, "attach"), "token");

    if (!token || !text_consists_of(token, TEXT_ALNUM "._-"))
        return error_set(err, ERROR_FORBIDDEN, "the command's session was revoked");

    AUTO(http_client_free) HttpClient *connection = client_connect(transcript->client, err);
    AUTO(free) char *target = text_printf("/v1/sessions/%s/events", transcript->session.text);
    AUTO(free)
    char *headers =
        text_printf("Authorization: Bearer %s\r\nLast-Event-ID: %" PRId64 "\r\n", token, transcript->cursor);
    HttpRequest request = {.method = "GET", .target = target, .headers = headers};

    if (!connection)
        return -1;
    if (http_client_send(connection, &request, patience(transcript), err) < 0 ||
        http_read_head(&connection->reader, patience(transcript), err) < 0)
        return client_lost(transcript->client, err);
    if (connection->reader.head.status != 200)
        return client_refused(transcript->client, connection, err);

    int64_t began_at = clock_monotonic();
    int result = read_events(transcript, &connection->reader, err);

    if (clock_monotonic() - began_at > STEADY_TIME)
        transcript->retry = (Retry){0};
    return result;
}

/* A token lasts minutes, so each connection after the first fetches the session for a fresh one. */
static int follow(Transcript *transcript, const json_t *session, Error *err)
{
    int result = attach(transcript, session, err);

    while (result < 0 && !is_cancelled(transcript) && client_retry(transcript->client, &transcript->retry, err)) {
        AUTO(json_decref)
        json_t *fresh = client_call(transcript->client, "GET", NULL, err, "/v1/sandboxes/%s/sessions/%s",
                                    transcript->sandbox.text, transcript->session.text);

        if (!fresh)
            return -1;
        result = attach(transcript, fresh, err);
    }
    return result;
}

static void describe(Transcript *transcript, Buffer *text)
{
    const json_t *ending = transcript->ending;

    excerpt_finish(&transcript->output, text);
    if (transcript->has_gap)
        append_note(text, "part of the output was lost, or repeated after a rollback");
    if (json_is_true(json_object_get(ending, "oom_killed")))
        append_note(text, "the command ran out of memory");
    if (text_equal(json_get_text(ending, "status"), "timed_out"))
        append_note(text, "the command reached its timeout, and was killed");
    append_note(text, "exit status %" PRId64, json_get_number(ending, "exit_code"));
}

int transcribe(Client *client, const Id *sandbox, const json_t *spec, size_t output_max, int cancel_fd, Buffer *text,
               Error *err)
{
    __attribute__((cleanup(transcript_free)))
    Transcript transcript = {.client = client, .sandbox = *sandbox, .cancel_fd = cancel_fd, .output.limit = output_max};
    AUTO(json_decref)
    json_t *session = client_call(client, "POST", spec, err, "/v1/sandboxes/%s/process-sessions", sandbox->text);

    if (!session || answer_id(session, "id", &transcript.session, err) < 0 ||
        answer_id(session, "process_id", &transcript.process, err) < 0)
        return -1;
    /* Nothing runs until the first attach. */
    if (is_cancelled(&transcript))
        return error_set(err, ERROR_CLOSED, "cancelled");
    if (follow(&transcript, session, err) == 0) {
        describe(&transcript, text);
        return 0;
    }
    client_discard(client_call(client, "POST", NULL, &(Error){0}, "/v1/sandboxes/%s/processes/%s:kill", sandbox->text,
                               transcript.process.text));
    return error_wrap(err, "lost the command");
}
