/* The watches of filesystem.Filesystem: one that streams, and one that is polled. */
#include "control/watches.h"

#include "api/e2b/connect.h"
#include "api/e2b/handlers.h"
#include "base/fields.h"
#include "http/forward.h"

static int read_watch(const E2bRequest *request, FileTarget *target, WatchChoices *choices, Error *err)
{
    const json_t *body = request->body;

    *choices = (WatchChoices){0};
    if (e2b_read_target(request, target, err) < 0 || field_flag(body, "recursive", &choices->recursive, err) < 0 ||
        field_flag(body, "includeEntry", &choices->wants_entries, err) < 0)
        return -1;
    return field_flag(body, "allowNetworkMounts", &choices->may_be_remote, err);
}

static json_t *change_json(const FileChange *change)
{
    static const char *const types[] = {
        [CHANGE_CREATED] = "EVENT_TYPE_CREATE",   [CHANGE_MODIFIED] = "EVENT_TYPE_WRITE",
        [CHANGE_REMOVED] = "EVENT_TYPE_REMOVE",   [CHANGE_RENAMED] = "EVENT_TYPE_RENAME",
        [CHANGE_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
    };

    return json_pack("{so ss so*}", "name", json_text(change->name), "type", types[change->change], "entry",
                     change->entry ? e2b_entry_json(change->entry) : NULL);
}

static void queue_change(void *stream, const FileChange *change)
{
    connect_queue(stream, json_pack("{so}", "filesystem", change_json(change)));
}

static WatchStream *open_stream(E2bRequest *request, ConnectStream *stream, Error *err)
{
    AUTO(json_decref) json_t *mark = forward_resumed(request->exchange);
    WatchChoices choices;
    FileTarget target;

    if (mark)
        return connect_stream_resume(stream, request, mark, err) < 0
                   ? NULL
                   : watch_stream_resume(&request->caller, request->sandbox.text, mark, err);
    if (read_watch(request, &target, &choices, err) < 0 || connect_stream_init(stream, request, err) < 0)
        return NULL;
    connect_queue(stream, json_pack("{s{}}", "start"));
    return watch_stream_open(&target, &choices, err);
}

int e2b_watch_directory(E2bRequest *request, Error *err)
{
    AUTO_CONNECT_STREAM ConnectStream stream = {0};
    AUTO(watch_stream_close) WatchStream *watch = open_stream(request, &stream, err);
    struct pollfd hangup = http_hangup(request->exchange);

    if (!watch)
        return -1;
    while (!hangup.revents) {
        connect_mark(&stream, watch_stream_mark(watch));
        if (connect_keep_up(&stream, "{\"keepalive\":{}}", err) < 0 ||
            watch_stream_next(watch, &hangup, connect_wait(&stream), queue_change, &stream, err) < 0)
            return -1;
    }
    return 0;
}

int e2b_create_watcher(E2bRequest *request, Error *err)
{
    WatchChoices choices;
    FileTarget target;
    Id id;

    if (read_watch(request, &target, &choices, err) < 0 || watch_open(&target, &choices, &id, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_pack("{ss}", "watcherId", id.text), err);
}

static void collect_change(void *changes, const FileChange *change)
{
    json_array_append_new(changes, change_json(change));
}

int e2b_poll_watcher(E2bRequest *request, Error *err)
{
    AUTO(json_decref) json_t *changes = json_array();
    const char *id = NULL;

    if (field_required_text(request->body, "watcherId", &id, err) < 0 ||
        watch_poll(&request->caller, request->sandbox.text, id, collect_change, changes, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_pack("{sO}", "events", changes), err);
}

int e2b_remove_watcher(E2bRequest *request, Error *err)
{
    const char *id = NULL;

    if (field_required_text(request->body, "watcherId", &id, err) < 0 ||
        watch_close(&request->caller, request->sandbox.text, id, err) < 0)
        return -1;
    return e2b_reply(request, 200, json_object(), err);
}
