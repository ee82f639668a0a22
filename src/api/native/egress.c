/* What may leave a sandbox, and what has: its network policy and its egress log. */
#include "api/native/handlers.h"
#include "base/digest.h"
#include "base/text.h"
#include "control/audit.h"
#include "control/sandboxes.h"

int get_network_policy(Request *request, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};

    if (sandbox_get(&request->caller, request_sandbox(request), &record, err) < 0)
        return -1;
    if (!record.network_policy)
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s has no network policy, and follows the server's default",
                         record.id.text);

    AUTO(free) char *text = json_canonical(record.network_policy);

    http_add_header(request->exchange, "ETag", "\"%s\"", digest_text(digest_of(bytes_of_text(text))).text);
    return reply_json(request, 200, json_incref(record.network_policy), err);
}

static json_t *entry_json(const EgressEntryRecord *record)
{
    json_t *json = json_pack("{sI}", "sequence", (json_int_t)record->sequence);

    json_object_update(json, record->entry);
    json_set(json, "time", json_time(json_get_number(record->entry, "time")));
    return json;
}

/* A cursor, "after" and a stream's last event all say where to go on, and the furthest counts. */
static int read_query(const Request *request, Page *page, AuditQuery *query, Error *err)
{
    const char *last_id = http_header(request->exchange->head, "Last-Event-ID");
    uint64_t last = 0;

    if (query_page(request, page, err) < 0 || query_number(request, "after", INT64_MAX, &query->after, err) < 0)
        return -1;
    if (last_id && !text_to_number(last_id, INT64_MAX, &last))
        return error_field(err, ERROR_INVALID, "Last-Event-ID", "Last-Event-ID must be the sequence of an entry");
    query->after = MAX(query->after, page->created_at);
    query->after = MAX(query->after, (int64_t)last);
    query->verdict = query_text(request, "verdict");
    if (query->verdict && text_index(LOGGED_VERDICT_NAMES, query->verdict) < 0)
        return error_field(err, ERROR_INVALID, "verdict", "verdict is \"allowed\", \"denied\" or \"failed\"");
    return 0;
}

static int send_entries(Request *request, const Records *records, Error *err)
{
    AUTO_BUFFER Buffer events = {0};

    for (size_t i = 0; i < records->count; i++) {
        const EgressEntryRecord *record = (EgressEntryRecord *)records->items + i;
        AUTO(json_decref) json_t *entry = entry_json(record);
        AUTO_BUFFER Buffer text = {0};

        json_append(&text, entry);
        event_append(&events, "entry", (uint64_t)record->sequence, buffer_bytes(&text));
    }
    return events.size ? http_stream_write(request->exchange, buffer_bytes(&events), err)
                       : events_keep_alive(request, err);
}

static int follow(Request *request, AuditQuery *query, Error *err)
{
    if (events_begin(request, 200, err) < 0)
        return -1;
    for (;;) {
        AUTO_RECORDS Records records = {0};
        int goes_on = audit_follow(&request->caller, request_sandbox(request), query, http_hangup(request->exchange),
                                   KEEP_ALIVE_INTERVAL, &records, err);

        if (goes_on == 0)
            break;
        if (goes_on < 0 || send_entries(request, &records, err) < 0)
            return -1;
    }
    return event_send(request, "end", 0, json_object(), err) < 0 ? -1 : http_stream_end(request->exchange, err);
}

int get_egress_log(Request *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    bool follows = request_wants_events(request);
    AuditQuery query = {0};
    Page page;

    if (read_query(request, &page, &query, err) < 0 || query_flag(request, "follow", &follows, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    /* A stream starts with an empty read, so that a log that is not there gets a status and not a cut stream. */
    query.limit = follows ? 0 : page.limit;
    if (audit_read(&request->caller, request_sandbox(request), &query, &records, err) < 0)
        return -1;
    query.limit = page.limit;
    if (follows)
        return follow(request, &query, err);
    for (size_t i = 0; i < records.count; i++) {
        const EgressEntryRecord *record = (EgressEntryRecord *)records.items + i;

        if (!page_add(&reply, entry_json(record), record->sequence, record->sandbox.text))
            break;
    }
    return reply_page(request, &reply, err);
}
