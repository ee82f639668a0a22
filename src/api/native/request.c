#include "api/native/request.h"

#include <strings.h>

#include "base/text.h"
#include "control/requests.h"
#include "http/rest.h"

enum {
    PAGE_SIZE_DEFAULT = 100,
    PAGE_SIZE_MAX = 1000,
};

const char *request_parameter(const Request *request, const char *name)
{
    return pairs_find(&request->parameters, name);
}

const char *request_sandbox(const Request *request)
{
    return request_parameter(request, "sandbox_id");
}

const char *request_bearer(const Request *request)
{
    return http_credentials(request->exchange->head, "Bearer");
}

bool request_wants_events(const Request *request)
{
    return http_header_lists(request->exchange->head, "Accept", "text/event-stream");
}

const char *query_text(const Request *request, const char *name)
{
    return pairs_find(&request->query, name);
}

int query_number(const Request *request, const char *name, int64_t max, int64_t *value, Error *err)
{
    return pairs_number(&request->query, name, max, value, err);
}

int query_flag(const Request *request, const char *name, bool *value, Error *err)
{
    const char *text = query_text(request, name);

    if (!text)
        return 0;
    *value = strcasecmp(text, "true") == 0 || text_equal(text, "1");
    if (!*value && strcasecmp(text, "false") != 0 && !text_equal(text, "0"))
        return error_field(err, ERROR_INVALID, name, "%s must be true or false", name);
    return 0;
}

int query_page(const Request *request, Page *page, Error *err)
{
    const char *cursor = query_text(request, "cursor");
    int64_t limit = 0;

    if (query_number(request, "limit", UINT16_MAX, &limit, err) < 0)
        return -1;
    *page = (Page){.limit = limit ? (size_t)MIN(limit, PAGE_SIZE_MAX) : PAGE_SIZE_DEFAULT};
    if (cursor && *cursor && !page_read_cursor(cursor, page))
        return error_field(err, ERROR_INVALID, "cursor", "cursor must be the next_cursor of an earlier page");
    return 0;
}
