/* To these clients a snapshot is a template. Its name means the newest snapshot that has it. */
#include "control/snapshots.h"

#include "api/e2b/handlers.h"
#include "api/e2b/names.h"
#include "base/fields.h"
#include "base/text.h"
#include "control/templates.h"

static bool is_known_by_name(const Caller *caller, const SnapshotRecord *record)
{
    AUTO(free) char *meant = record->name ? e2b_resolve_source(caller, record->name, &(Error){0}) : NULL;

    return text_equal(meant, record->id.text);
}

static json_t *snapshot_json(const Caller *caller, const SnapshotRecord *record)
{
    if (!is_known_by_name(caller, record))
        return json_pack("{ss+ s[]}", "snapshotID", record->id.text, ":" E2B_DEFAULT_TAG, "names");

    json_t *name = json_sprintf("%s/%s%s", caller->tenant.text, record->name,
                                strchr(record->name, ':') ? "" : ":" E2B_DEFAULT_TAG);

    return json_pack("{sO s[o]}", "snapshotID", name, "names", name);
}

static int check_name(const Caller *caller, const char *name, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord template = {0};

    if (template_resolve(caller, name, &template, err) == 0)
        return error_set(err, ERROR_CONFLICT, "a template has the name \"%s\" already", name);
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

int e2b_create_snapshot(E2bRequest *request, Error *err)
{
    AUTO_RECORD(operation_record) OperationRecord operation = {0};
    AUTO_RECORD(snapshot_record) SnapshotRecord record = {0};
    const Caller *caller = &request->caller;
    const char *given = "";
    bool keeps_memory = true;

    if (e2b_check_fields(request->body, E2B_FIELDS("name", "memory"), err) < 0 ||
        field_text(request->body, "name", &given, err) < 0 ||
        field_flag(request->body, "memory", &keeps_memory, err) < 0)
        return -1;

    AUTO(free) char *name = *given ? e2b_native_reference(given) : NULL;

    if ((name && check_name(caller, name, err) < 0) ||
        (keeps_memory ? snapshot_create : snapshot_create_for_boot)(caller, request->sandbox.text, name, &request->key,
                                                                    &operation, err) < 0 ||
        e2b_finish(request, &operation, err) < 0 ||
        snapshot_get(caller, json_get_text(operation.result, "snapshot_id"), &record, err) < 0)
        return -1;
    return e2b_reply(request, 201, snapshot_json(caller, &record), err);
}

static int find_snapshots(const E2bRequest *request, const Page *page, Records *records, Error *err)
{
    const char *named = e2b_query(request, "sandboxID"), *given = e2b_query(request, "name");
    Id sandbox = e2b_native_id(named ? named : "");
    AUTO(free) char *name = given ? e2b_native_reference(given) : NULL;

    return snapshot_search(&request->caller, named ? sandbox.text : NULL, name, page, records, err);
}

static json_t *list_item(const Caller *caller, const void *item, Page *place)
{
    const SnapshotRecord *record = item;

    *place = (Page){.created_at = record->created_at, .id = record->id};
    return snapshot_json(caller, record);
}

int e2b_list_snapshots(E2bRequest *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (e2b_read_page(request, &page, err) < 0 || find_snapshots(request, &page, &records, err) < 0)
        return -1;
    return e2b_reply_page(request, &page, &records, list_item, err);
}

/* By name, all that have it go: otherwise the name would come to mean an older one. */
int e2b_delete_snapshot(E2bRequest *request, const char *reference, Error *err)
{
    AUTO(free) char *name = e2b_native_reference(reference);

    if (id_is_valid(name, SNAPSHOT_PREFIX))
        return snapshot_delete(&request->caller, name, err) == 0 ? 1 : err->kind == ERROR_NOT_FOUND ? 0 : -1;
    for (int deleted = 0;; deleted = 1) {
        AUTO_RECORD(snapshot_record) SnapshotRecord record = {0};
        int found = snapshot_find_named(&request->caller, name, &record, err);

        if (found <= 0)
            return found < 0 ? -1 : deleted;
        if (snapshot_delete(&request->caller, record.id.text, err) < 0)
            return -1;
    }
}
