#include "control/watches.h"

#include "control/internal.h"
#include "node/agent.h"

enum {
    CHANGES_MAX = 100000, /* in one answer */
    CHANGES_BYTES_MAX = 4 * 1024 * 1024,
    CLOSE_TIMEOUT = 5 * 1000,
    FAILURES_MAX = 5, /* in a row, on a sandbox that runs */
};

/* How far a reader has come. */
typedef struct {
    uint64_t offset; /* that the guest may forget */
    uint64_t sequence;
} Position;

struct WatchStream {
    Sandbox *sandbox;
    Listener listener;
    Id id;
    Call call;
    Position position;
    int failures;
};

int watch_open(const FileTarget *directory, const WatchChoices *choices, Id *id, Error *err)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_FRAME Frame frame = {.type = REQUEST_WATCH_OPEN};

    *id = id_generate("watch_");
    frame_put_text(&frame, FIELD_KEY, id->text);
    frame_put_number(&frame, FIELD_RECURSIVE, choices->recursive);
    frame_put_number(&frame, FIELD_DETAILS, choices->wants_entries);
    frame_put_number(&frame, FIELD_REMOTE, choices->may_be_remote);
    return file_target_visit(directory, &visit, &frame, err) < 0 ? -1
                                                                 : agent_ask(visit.machine, &frame, AGENT_TIMEOUT, err);
}

static int call_about(Call *call, const Visit *visit, Frame *request, const char *id, Error *err)
{
    if (!id_is_valid(id, ""))
        return error_set(err, ERROR_NOT_FOUND, "watch \"%.80s\" not found", id);
    frame_put_text(request, FIELD_KEY, id);
    return call_open(call, visit->machine, request, err);
}

int watch_close(const Caller *caller, const char *sandbox, const char *id, Error *err)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_CALL Call call = CALL_NONE;
    AUTO_FRAME Frame frame = {.type = REQUEST_WATCH_CLOSE};

    if (visit_open(caller, sandbox, FOR_ACCESS, &visit, err) < 0 || call_about(&call, &visit, &frame, id, err) < 0)
        return -1;
    return call_expect(&call, FRAME_OK, &frame, CLOSE_TIMEOUT, err);
}

/* What a lost connection has delivered already comes again, and is passed over. */
static int receive_changes(Call *call, Position *position, EachChange *each, void *context, Error *err)
{
    ListBounds bounds = {wait_for(AGENT_TIMEOUT), CHANGES_MAX, CHANGES_BYTES_MAX};
    AUTO_FRAME Frame frame = {0};
    int more;

    while ((more = call_next_item(call, &frame, &bounds, err)) > 0) {
        uint64_t change = frame_number(&frame, FIELD_CHANGE), sequence = frame_number(&frame, FIELD_SEQUENCE);
        const char *name = frame_text(&frame, FIELD_NAME);
        FileEntry entry;

        if (!name || change < CHANGE_CREATED || change > CHANGE_ATTRIBUTES)
            return agent_garbage("a malformed change", err);
        if (sequence > position->sequence)
            each(context, &(FileChange){name, (Change)change, file_entry_read(&frame, &entry) ? &entry : NULL});
        position->sequence = MAX(position->sequence, sequence);
    }
    if (more == 0)
        position->offset = frame_number(&frame, FIELD_OFFSET);
    return more;
}

int watch_poll(const Caller *caller, const char *sandbox, const char *id, EachChange *each, void *context, Error *err)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_CALL Call call = CALL_NONE;
    AUTO_FRAME Frame frame = {.type = REQUEST_WATCH_READ};

    if (visit_open(caller, sandbox, FOR_ACCESS, &visit, err) < 0 || call_about(&call, &visit, &frame, id, err) < 0)
        return -1;
    return receive_changes(&call, &(Position){0}, each, context, err);
}

/* Takes the sandbox. */
static WatchStream *stream_new(Sandbox *sandbox, Id id, Position position, Error *err)
{
    AUTO(watch_stream_close) WatchStream *stream = allocate(sizeof *stream);

    *stream = (WatchStream){.sandbox = sandbox, .id = id, .call = CALL_NONE, .position = position};
    return listener_open(&stream->listener, &sandbox->changed, err) < 0 ? NULL : TAKE(stream);
}

WatchStream *watch_stream_open(const FileTarget *directory, const WatchChoices *choices, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(directory->caller, directory->sandbox, err);
    Id id;

    if (!sandbox || watch_open(directory, choices, &id, err) < 0)
        return NULL;
    return stream_new(TAKE(sandbox), id, (Position){0}, err);
}

json_t *watch_stream_mark(const WatchStream *stream)
{
    return json_pack("{ss sI sI}", "watch", stream->id.text, "offset", (json_int_t)stream->position.offset, "sequence",
                     (json_int_t)stream->position.sequence);
}

WatchStream *watch_stream_resume(const Caller *caller, const char *sandbox_id, const json_t *mark, Error *err)
{
    Sandbox *sandbox = registry_find(caller, sandbox_id, err);
    Position position = {(uint64_t)json_get_number(mark, "offset"), (uint64_t)json_get_number(mark, "sequence")};
    const char *id = json_get_text(mark, "watch");

    return sandbox ? stream_new(sandbox, id_of(id ? id : ""), position, err) : NULL;
}

/* A sandbox that sleeps is not woken for this. */
void watch_stream_close(WatchStream *stream)
{
    AUTO_VISIT Visit visit = {0};
    AUTO_FRAME Frame frame = {.type = REQUEST_WATCH_CLOSE};
    Error ignored;

    call_close(&stream->call);
    frame_put_text(&frame, FIELD_KEY, stream->id.text);
    if (visit_try(stream->sandbox, &visit, &ignored) == 0)
        agent_ask(visit.machine, &frame, CLOSE_TIMEOUT, &ignored);
    listener_close(&stream->listener);
    sandbox_unref(stream->sandbox);
    free(stream);
}

/* A lost connection is made again. Anything else, or too many, ends the stream. */
static int lose_connection(WatchStream *stream, Error *err)
{
    if (stream->call.machine && !machine_is_alive(stream->call.machine))
        stream->failures = 0;
    call_close(&stream->call);
    return (err->kind == ERROR_CLOSED || err->kind == ERROR_UNAVAILABLE) && ++stream->failures <= FAILURES_MAX ? 0 : -1;
}

/* Leaves the stream with no connection if the sandbox sleeps. */
static int ask_for_changes(WatchStream *stream, Error *err)
{
    while (stream->call.fd < 0) {
        AUTO_VISIT Visit visit = {0};
        AUTO_FRAME Frame frame = {.type = REQUEST_WATCH_READ};
        int is_asleep = visit_try(stream->sandbox, &visit, err);

        if (is_asleep != 0)
            return MIN(is_asleep, 0);
        frame_put_number(&frame, FIELD_OFFSET, stream->position.offset);
        if (call_about(&stream->call, &visit, &frame, stream->id.text, err) < 0 && lose_connection(stream, err) < 0)
            return -1;
    }
    return 0;
}

int watch_stream_next(WatchStream *stream, struct pollfd *client, Wait wait, EachChange *each, void *context,
                      Error *err)
{
    client->revents = 0;
    listener_clear(&stream->listener);
    if (ask_for_changes(stream, err) < 0)
        return -1;

    struct pollfd fds[] = {*client,
                           {stream->call.fd, POLLIN, 0},
                           {call_lifeline(&stream->call), POLLIN, 0},
                           {stream->listener.fd, POLLIN, 0}};

    if (wait_any(fds, ARRAY_LEN(fds), wait, err) < 0)
        return err->kind == ERROR_TIMEOUT ? 0 : -1;
    client->revents = fds[0].revents;
    if (!fds[1].revents && !fds[2].revents)
        return 0;
    if (receive_changes(&stream->call, &stream->position, each, context, err) < 0)
        return lose_connection(stream, err);
    stream->failures = 0;
    call_close(&stream->call);
    return 0;
}
