#include "api/e2b/request.h"

#include "base/text.h"
#include "control/operations.h"
#include "control/requests.h"

#define SANDBOX_PREFIX "sbx_"

enum {
    PAGE_SIZE_DEFAULT = 100,
    PAGE_SIZE_MAX = 1000,
    OPERATION_TIMEOUT = 10 * 60 * 1000,
};

const char *e2b_id(const Id *sandbox)
{
    return id_is_set(sandbox) ? sandbox->text + strlen(SANDBOX_PREFIX) : "";
}

/* A native id will do too, since that is what `berth ls` shows. */
Id e2b_native_id(const char *text)
{
    const char *rest = text_after(text, SANDBOX_PREFIX);
    Id id;

    return TEXT_FORMAT(id.text, SANDBOX_PREFIX "%s", rest ? rest : text) && id_is_valid(id.text, SANDBOX_PREFIX)
               ? id
               : (Id){0};
}

const char *e2b_query(const E2bRequest *request, const char *name)
{
    const char *value = pairs_find(&request->query, name);

    return value && *value ? value : NULL;
}

int e2b_reply(E2bRequest *request, int status, json_t *body, Error *err)
{
    return http_respond_json(request->exchange, status, body, err);
}

int e2b_reply_empty(E2bRequest *request, Error *err)
{
    return http_respond(request->exchange, 204, NULL, (Bytes){0}, err);
}

int e2b_read_page(const E2bRequest *request, Page *page, Error *err)
{
    const char *token = e2b_query(request, "nextToken");
    int64_t limit = 0;

    if (pairs_number(&request->query, "limit", INT32_MAX, &limit, err) < 0)
        return -1;
    *page = (Page){.limit = 1 + (limit ? (size_t)MIN(limit, PAGE_SIZE_MAX) : PAGE_SIZE_DEFAULT)};
    if (token && !page_read_cursor(token, page))
        return error_set(err, ERROR_INVALID, "nextToken must be the X-Next-Token of an earlier page");
    return 0;
}

int e2b_reply_page(E2bRequest *request, const Page *page, const Records *records, E2bListed *describe, Error *err)
{
    json_t *list = json_array();
    Page last = {0};

    for (size_t i = 0; i < MIN(records->count, page->limit - 1); i++) {
        const void *record = (const char *)records->items + i * records->table->record_size;

        json_array_append_new(list, describe(&request->caller, record, &last));
    }
    if (records->count == page->limit) {
        AUTO(free) char *cursor = page_cursor(last.created_at, &last.id);

        http_add_header(request->exchange, "X-Next-Token", "%s", cursor);
    }
    return e2b_reply(request, 200, list, err);
}

int e2b_finish(const E2bRequest *request, OperationRecord *operation, Error *err)
{
    if (operation_wait(&request->caller, operation, OPERATION_SUCCEEDED, OPERATION_TIMEOUT, err) < 0)
        return -1;
    if (operation->error)
        return error_set(err, operation->error_kind, "%s", operation->error);
    if (operation->state == OPERATION_SUCCEEDED)
        return 0;
    error_set(err, ERROR_UNAVAILABLE, "the change goes on, as operation %s", operation->id.text);
    error_add_detail(err, "operation", "%s", operation->id.text);
    return -1;
}

bool e2b_asks_for(const json_t *value)
{
    if (json_is_object(value) || json_is_array(value) || json_is_string(value))
        return json_object_size(value) + json_array_size(value) + json_string_length(value) > 0;
    return value && !json_is_null(value) && !json_is_false(value);
}

int e2b_check_fields(const json_t *object, const char *const *known, Error *err)
{
    static const struct {
        const char *field, *feature;
    } features[] = {
        {"volumeMounts", "volumes (volumeMounts)"},
        {"mcp", "the MCP gateway (mcp)"},
        {"iam", "IAM workload identity (iam)"},
        {"egressProxy", "the SOCKS egress proxy (egressProxy)"},
        {"dnsServers", "a choice of DNS servers (dnsServers)"},
        {"maxCpuCount", "a ceiling on a template's size (maxCpuCount)"},
        {"maxMemoryMB", "a ceiling on a template's size (maxMemoryMB)"},
        {"randomizedPlaceholder", "randomized placeholders for secrets (randomizedPlaceholder)"},
    };
    const json_t *value;
    const char *name;

    json_object_foreach ((json_t *)object, name, value) {
        if (text_index(known, name) >= 0 || !e2b_asks_for(value))
            continue;
        FOR_EACH (entry, features) {
            if (text_equal(entry->field, name))
                return e2b_unsupported(entry->feature, err);
        }
        return error_set(err, ERROR_INVALID, "Berth does not know the field \"%.80s\"", name);
    }
    return 0;
}
