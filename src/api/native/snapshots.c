#include "control/snapshots.h"

#include "api/native/handlers.h"
#include "base/fields.h"
#include "base/text.h"

enum {
    CHANGES_MAX = 20000,
};

static json_t *snapshot_json(const SnapshotRecord *record)
{
    json_t *json = json_object();

    json_set(json, "id", json_text(record->id.text));
    json_set(json, "sandbox_id", json_text(record->sandbox.text));
    json_set(json, "origin_snapshot_id", json_text_or_null(record->origin.text));
    json_set(json, "snapshot_type", json_text("full"));
    json_set(json, "state", json_text("ready"));
    json_set(json, "label", json_text(record->name));
    json_set(json, "retention_tier", json_null());
    json_set(json, "size_bytes", json_integer(record->size));
    json_set(json, "resources", size_json(snapshot_shape(record).size));
    json_set(json, "template", json_text(record->template));
    json_set(json, "template_digest", json_sprintf("sha256:%s", release_of(record->config, &record->image)));
    json_set(json, "runtime", json_text(record->runtime.text));
    json_set(json, "processor", json_sprintf("%.*s", (int)strcspn(record->processor, " "), record->processor));
    json_set(json, "failure_reason", json_null());
    json_set(json, "created_at", json_time(record->created_at));
    return json;
}

int create_snapshot(Request *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    const char *name = NULL;

    if (field_text(request->body, "name", &name, err) < 0 ||
        snapshot_create(&request->caller, request_sandbox(request), name, &request->key, &operation, err) < 0)
        return -1;
    return reply_handle(request, &operation, err);
}

int list_snapshots(Request *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (query_page(request, &page, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    if (snapshot_list(&request->caller, request_sandbox(request), &page, &records, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const SnapshotRecord *record = (SnapshotRecord *)records.items + i;

        if (!page_add(&reply, snapshot_json(record), record->created_at, record->id.text))
            break;
    }
    return reply_page(request, &reply, err);
}

static int find_snapshot(Request *request, SnapshotRecord *record, Error *err)
{
    const char *id = request_parameter(request, "snapshot_id"), *sandbox = request_sandbox(request);

    if (snapshot_get(&request->caller, id, record, err) < 0)
        return -1;
    if (sandbox && !text_equal(sandbox, record->sandbox.text))
        return error_set(err, ERROR_NOT_FOUND, "sandbox %s has no snapshot %s", sandbox, id);
    return 0;
}

int get_snapshot(Request *request, Error *err)
{
    AUTO_RECORD(snapshot_record) SnapshotRecord record = {0};

    return find_snapshot(request, &record, err) < 0 ? -1 : reply_json(request, 200, snapshot_json(&record), err);
}

int delete_snapshot(Request *request, Error *err)
{
    AUTO_RECORD(snapshot_record) SnapshotRecord record = {0};

    if (find_snapshot(request, &record, err) < 0 || snapshot_delete(&request->caller, record.id.text, err) < 0)
        return -1;
    return reply_json(request, 200, snapshot_json(&record), err);
}

static void collect_change(void *reply, const char *path, Change change, int64_t mode)
{
    json_t *changes = json_object_get(reply, "changes");
    const char *name = change == CHANGE_CREATED ? "added" : change == CHANGE_REMOVED ? "removed" : "changed";

    if (json_array_size(changes) == CHANGES_MAX)
        json_set(reply, "truncated", json_true());
    else
        json_array_append_new(changes, json_pack("{so ss ss}", "path", json_text(path), "change", name, "file_type",
                                                 file_type_name(mode)));
}

int diff_sandbox(Request *request, Error *err)
{
    AUTO(json_decref) json_t *reply = json_pack("{s[] sb}", "changes", "truncated", false);

    if (sandbox_diff(&request->caller, request_sandbox(request), query_text(request, "snapshot"),
                     query_text(request, "path"), collect_change, reply, err) < 0)
        return -1;
    return reply_json(request, 200, TAKE(reply), err);
}
