#include "control/tenants.h"

#include "api/native/handlers.h"
#include "base/fields.h"

static json_t *limit_json(int64_t limit)
{
    return limit == NO_LIMIT ? json_null() : json_integer(limit);
}

static json_t *tenant_json(const Request *request, const TenantRecord *record, Error *err)
{
    TenantAmounts usage;

    if (tenant_usage(&request->caller, record, &usage, err) < 0)
        return NULL;
    return json_pack("{ss ss so so so s{sI sI sI} so}", "id", record->id.text, "state",
                     record->is_erasing ? "erasing" : "active", "max_sandboxes", limit_json(record->max_sandboxes),
                     "max_memory_mib", limit_json(record->max_memory_mib), "max_storage_mib",
                     limit_json(record->max_storage_mib), "usage", "sandboxes", (json_int_t)usage.sandboxes,
                     "memory_mib", (json_int_t)usage.memory_mib, "storage_mib", (json_int_t)usage.storage_mib,
                     "created_at", json_time(record->created_at));
}

static int reply_tenant(Request *request, int status, const TenantRecord *record, Error *err)
{
    json_t *json = tenant_json(request, record, err);

    return json ? reply_json(request, status, json, err) : -1;
}

/* Absent keeps the limit, and null lifts it. */
static int read_limit(const json_t *body, const char *name, int64_t *limit, Error *err)
{
    *limit = json_object_get(body, name) ? NO_LIMIT : KEEP_LIMIT;
    return field_number(body, name, 0, INT32_MAX, limit, err);
}

int set_tenant(Request *request, Error *err)
{
    TenantRecord record = {0};
    TenantAmounts limits;

    if (read_limit(request->body, "max_sandboxes", &limits.sandboxes, err) < 0 ||
        read_limit(request->body, "max_memory_mib", &limits.memory_mib, err) < 0 ||
        read_limit(request->body, "max_storage_mib", &limits.storage_mib, err) < 0 ||
        tenant_set(&request->caller, request_parameter(request, "tenant"), &limits, &record, err) < 0)
        return -1;
    return reply_tenant(request, 200, &record, err);
}

int get_tenant(Request *request, Error *err)
{
    TenantRecord record = {0};

    return tenant_get(&request->caller, request_parameter(request, "tenant"), &record, err) < 0
               ? -1
               : reply_tenant(request, 200, &record, err);
}

int erase_tenant(Request *request, Error *err)
{
    TenantRecord record = {0};

    return tenant_erase(&request->caller, request_parameter(request, "tenant"), &record, err) < 0
               ? -1
               : reply_tenant(request, 202, &record, err);
}

int list_tenants(Request *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (query_page(request, &page, err) < 0 || tenant_list(&request->caller, &records, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    for (size_t i = 0; i < records.count && !reply.has_more; i++) {
        const TenantRecord *record = (TenantRecord *)records.items + i;

        if (strcmp(record->id.text, page.id.text) <= 0)
            continue;

        json_t *json = tenant_json(request, record, err);

        if (!json) {
            json_decref(reply.data);
            return -1;
        }
        page_add(&reply, json, 0, record->id.text);
    }
    return reply_page(request, &reply, err);
}
