#include "control/pools.h"

#include "api/native/handlers.h"
#include "base/fields.h"

static json_t *pool_json(const Request *request, const PoolRecord *record)
{
    MachineSize size;
    int64_t ready = pool_status(request->caller.control, record, &size);

    return json_pack("{so sI sI so}", "template", json_text(record->template), "replicas", (json_int_t)record->replicas,
                     "ready", (json_int_t)ready, "resources", size_json(size));
}

int set_pool(Request *request, Error *err)
{
    AUTO_RECORD(pool_record) PoolRecord record = {0};
    int64_t replicas = 0;
    MachineSize size;

    if (field_require(request->body, "replicas", err) < 0 ||
        field_number(request->body, "replicas", 0, POOL_REPLICAS_MAX, &replicas, err) < 0 ||
        read_size(request->body, &size, err) < 0 ||
        pool_set(&request->caller, request_parameter(request, "template"), replicas, size, &record, err) < 0)
        return -1;
    return reply_json(request, 200, pool_json(request, &record), err);
}

int get_pool(Request *request, Error *err)
{
    AUTO_RECORD(pool_record) PoolRecord record = {0};

    if (pool_get(&request->caller, request_parameter(request, "template"), &record, err) < 0)
        return -1;
    return reply_json(request, 200, pool_json(request, &record), err);
}

int delete_pool(Request *request, Error *err)
{
    AUTO_RECORD(pool_record) PoolRecord record = {0};

    if (pool_delete(&request->caller, request_parameter(request, "template"), &record, err) < 0)
        return -1;
    record.replicas = 0;
    return reply_json(request, 200, pool_json(request, &record), err);
}

/* Paged by position. */
int list_pools(Request *request, Error *err)
{
    AUTO_RECORDS Records records = {0};
    Page page;

    if (query_page(request, &page, err) < 0 || pool_list(&request->caller, &records, err) < 0)
        return -1;

    PageReply reply = page_begin(&page);

    for (size_t i = (size_t)page.created_at; i < records.count; i++) {
        if (!page_add(&reply, pool_json(request, (PoolRecord *)records.items + i), (int64_t)i + 1, "pool"))
            break;
    }
    return reply_page(request, &reply, err);
}
