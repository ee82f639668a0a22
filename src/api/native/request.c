#include "api/native/request.h"

#include <strings.h>

#include "base/text.h"

enum {
    PAGE_SIZE_DEFAULT = 100,
    PAGE_SIZE_MAX = 1000,
};

static const char *value_of(const Strings *pairs, const char *name)
{
    for (size_t i = 0; i < pairs->count; i += 2) {
        if (text_equal(pairs->items[i], name))
            return pairs->items[i + 1];
    }
    return NULL;
}

const char *request_parameter(const Request *request, const char *name)
{
    return value_of(&request->parameters, name);
}

const char *request_sandbox(const Request *request)
{
    return request_parameter(request, "sandbox_id");
}

const char *request_bearer(const Request *request)
{
    static const char scheme[] = "Bearer ";
    const char *value = http_header(request->exchange->head, "Authorization");

    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;
    value += strlen(scheme);
    return value + strspn(value, " ");
}

bool request_wants_events(const Request *request)
{
    return http_header_lists(request->exchange->head, "Accept", "text/event-stream");
}

const char *query_text(const Request *request, const char *name)
{
    return value_of(&request->query, name);
}

int query_number(const Request *request, const char *name, int64_t max, int64_t *value, Error *err)
{
    const char *text = query_text(request, name);
    uint64_t number;

    if (!text)
        return 0;
    if (!text_to_number(text, (uint64_t)max, &number))
        return error_field(err, ERROR_INVALID, name, "%s must be a whole number from 0 to %jd", name, (intmax_t)max);
    *value = (int64_t)number;
    return 0;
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

/* A cursor is "pc1_<time>.<id>" of the last item seen. It only ever narrows the caller's own list, so it is not signed.
 */
int query_page(const Request *request, Page *page, Error *err)
{
    const char *cursor = query_text(request, "cursor");
    int64_t limit = 0;
    uint64_t time;

    if (query_number(request, "limit", UINT16_MAX, &limit, err) < 0)
        return -1;
    *page = (Page){.limit = limit ? (size_t)MIN(limit, PAGE_SIZE_MAX) : PAGE_SIZE_DEFAULT};
    if (!cursor || !*cursor)
        return 0;

    AUTO(free) char *copy = text_duplicate(text_after(cursor, "pc1_"));
    char *id = copy;
    const char *digits = strsep(&id, ".");

    if (!id || !text_to_number(digits, INT64_MAX, &time) || !id_is_valid(id, ""))
        return error_field(err, ERROR_INVALID, "cursor", "cursor must be the next_cursor of an earlier page");
    page->created_at = (int64_t)time;
    page->id = id_of(id);
    return 0;
}
