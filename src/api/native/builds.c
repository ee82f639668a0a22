#include "api/native/handlers.h"
#include "base/text.h"
#include "control/uploads.h"

enum {
    STREAM_BATCH = 256,
    WAIT_SECONDS_MAX = 60,
};

static json_t *build_json(const BuildRecord *record)
{
    json_t *json = json_object();
    Error error;

    error_set(&error, record->error_kind, "%s", record->error ? record->error : "");
    json_set(json, "id", json_text(record->id.text));
    json_set(json, "kind", json_text(BUILD_KIND_NAMES[record->kind]));
    json_set(json, "template", json_text(record->template));
    json_set(json, "state", json_text(BUILD_STATE_NAMES[record->state]));
    json_set(json, "release",
             id_is_set(&record->release) ? json_sprintf("sha256:%s", record->release.text) : json_null());
    json_set(json, "error", record->error ? error_json(error_code(error.kind), &error) : json_null());
    json_set(json, "created_at", json_time(record->created_at));
    json_set(json, "started_at", json_time(record->started_at));
    json_set(json, "completed_at", json_time(record->completed_at));
    return json;
}

int reply_build(Request *request, int status, const BuildRecord *record, Error *err)
{
    return reply_json(request, status, build_json(record), err);
}

int get_build(Request *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};

    if (build_get(&request->caller, request_parameter(request, "build_id"), &record, err) < 0)
        return -1;
    return reply_build(request, 200, &record, err);
}

int cancel_build(Request *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};

    if (build_cancel(&request->caller, request_parameter(request, "build_id"), &record, err) < 0)
        return -1;
    return reply_build(request, 200, &record, err);
}

int list_builds(Request *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (query_page(request, &page, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    if (build_list(&request->caller, &page, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const BuildRecord *record = (BuildRecord *)records.items + i;

        if (!page_add(&reply, build_json(record), record->created_at, record->id.text))
            break;
    }
    return reply_page(request, &reply, err);
}

static json_t *entry_json(const BuildEntry *entry)
{
    json_t *json =
        json_pack("{sI so ss so so}", "sequence", (json_int_t)entry->sequence, "time", json_time(entry->time), "level",
                  BUILD_LEVEL_NAMES[entry->level], "step", entry->step > 0 ? json_integer(entry->step) : json_null(),
                  "message", json_text(entry->message));

    if (entry->level == BUILD_PROGRESS) {
        json_set(json, "done_bytes", json_integer(entry->done));
        json_set(json, "total_bytes", entry->total ? json_integer(entry->total) : json_null());
    }
    return json;
}

static int stream_log(Request *request, BuildRecord *record, int64_t after, Error *err)
{
    if (events_begin(request, 200, err) < 0)
        return -1;
    for (;;) {
        AUTO_RECORDS Records entries = {0};

        if (build_read_log(&request->caller, record, after, STREAM_BATCH, wait_for(KEEP_ALIVE_INTERVAL), &entries,
                           err) < 0)
            return -1;
        for (size_t i = 0; i < entries.count; i++) {
            const BuildEntry *entry = (BuildEntry *)entries.items + i;

            after = entry->sequence;
            if (event_send(request, "entry", (uint64_t)after, entry_json(entry), err) < 0)
                return -1;
        }
        if (entries.count == 0 && build_has_ended(record))
            break;
        if (entries.count == 0 && events_keep_alive(request, err) < 0)
            return -1;
    }
    return event_send(request, "end", 0, build_json(record), err) < 0 ? -1 : http_stream_end(request->exchange, err);
}

static int read_position(const Request *request, const Page *page, int64_t *after, Error *err)
{
    const char *last_id = http_header(request->exchange->head, "Last-Event-ID");
    uint64_t last = 0;

    if (query_number(request, "after", INT32_MAX, after, err) < 0)
        return -1;
    if (last_id && !text_to_number(last_id, INT32_MAX, &last))
        return error_field(err, ERROR_INVALID, "Last-Event-ID", "Last-Event-ID must be the id of an entry of this log");
    *after = MAX(MAX(*after, page->created_at), (int64_t)last);
    return 0;
}

int get_build_log(Request *request, Error *err)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};
    AUTO_RECORDS Records entries = {0};
    int64_t after = 0, seconds = 0;
    Page page;

    if (query_page(request, &page, err) < 0 || read_position(request, &page, &after, err) < 0 ||
        query_number(request, "wait", WAIT_SECONDS_MAX, &seconds, err) < 0 ||
        build_get(&request->caller, request_parameter(request, "build_id"), &record, err) < 0)
        return -1;
    if (request_wants_events(request))
        return stream_log(request, &record, after, err);

    PageReply reply = page_begin(&page);

    if (build_read_log(&request->caller, &record, after, page.limit, wait_for(SECONDS(seconds)), &entries, err) < 0)
        return -1;
    for (size_t i = 0; i < entries.count; i++) {
        const BuildEntry *entry = (BuildEntry *)entries.items + i;

        if (!page_add(&reply, entry_json(entry), entry->sequence, record.id.text))
            break;
    }
    return reply_page(request, &reply, err);
}

static int read_piece(void *exchange, Bytes *piece, Error *err)
{
    return http_receive(exchange, piece, err);
}

int create_upload(Request *request, Error *err)
{
    Id id = id_generate(UPLOAD_PREFIX);
    int64_t size = upload_store(&request->caller, &id, read_piece, request->exchange, err);

    if (size < 0)
        return -1;
    return reply_json(request, 201, json_pack("{ss sI}", "id", id.text, "size_bytes", (json_int_t)size), err);
}
