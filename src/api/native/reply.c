#include <inttypes.h>

#include "api/native/request.h"
#include "control/requests.h"
#include "http/rest.h"

enum {
    PAGE_BYTES_MAX = 8 * 1024 * 1024,
};

int reply_json(Request *request, int status, json_t *body, Error *err)
{
    return http_respond_json(request->exchange, status, body, err);
}

int reply_ok(Request *request, Error *err)
{
    return reply_json(request, 200, json_pack("{sb}", "ok", true), err);
}

PageReply page_begin(Page *page)
{
    return (PageReply){.limit = page->limit++};
}

bool page_add(PageReply *reply, json_t *item, int64_t created_at, const char *id)
{
    reply->data = reply->data ? reply->data : json_array();
    reply->bytes += json_dumpb(item, NULL, 0, JSON_COMPACT);
    reply->has_more = json_array_size(reply->data) == reply->limit ||
                      (json_array_size(reply->data) > 0 && reply->bytes > PAGE_BYTES_MAX);
    if (reply->has_more) {
        json_decref(item);
        return false;
    }
    json_array_append_new(reply->data, item);
    reply->last = (Page){created_at, id_of(id), 0};
    return true;
}

int reply_page(Request *request, PageReply *reply, Error *err)
{
    AUTO(free) char *cursor = reply->has_more ? page_cursor(reply->last.created_at, &reply->last.id) : NULL;

    return reply_json(
        request, 200,
        json_pack("{so so}", "data", reply->data ? TAKE(reply->data) : json_array(), "next_cursor", json_text(cursor)),
        err);
}

int events_begin(Request *request, int status, Error *err)
{
    /* The second tells nginx, should it stand in front, not to hold events back. */
    http_add_header(request->exchange, "Cache-Control", "no-cache");
    http_add_header(request->exchange, "X-Accel-Buffering", "no");
    return http_stream_begin(request->exchange, status, "text/event-stream", err);
}

void event_append(Buffer *out, const char *name, uint64_t id, Bytes data)
{
    buffer_printf(out, "event: %s\n", name);
    if (id)
        buffer_printf(out, "id: %" PRIu64 "\n", id);
    buffer_append_text(out, "data: ");
    buffer_append(out, data.data, data.size);
    buffer_append_text(out, "\n\n");
}

int event_send(Request *request, const char *name, uint64_t id, json_t *data, Error *err)
{
    AUTO(json_decref) json_t *owned = data;
    AUTO_BUFFER Buffer text = {0}, event = {0};

    json_append(&text, owned);
    event_append(&event, name, id, buffer_bytes(&text));
    return http_stream_write(request->exchange, buffer_bytes(&event), err);
}

int events_keep_alive(Request *request, Error *err)
{
    return http_stream_write(request->exchange, bytes_of_text(": keep-alive\n\n"), err);
}
