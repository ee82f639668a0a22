#include "http/rest.h"

#include <strings.h>

#include "base/text.h"
#include "http/url.h"

static bool match(const char *pattern, const char *path, bool (*ends_at_colon)(const char *name), Strings *parameters)
{
    while (*pattern) {
        if (*pattern != '{') {
            if (*pattern++ != *path++)
                return false;
            continue;
        }

        size_t name_size = strcspn(++pattern, ".}");
        bool takes_rest = pattern[name_size] == '.';
        char name[32];

        TEXT_FORMAT(name, "%.*s", (int)name_size, pattern);
        pattern = strchr(pattern, '}') + 1;

        size_t size = takes_rest ? strlen(path) - MIN(strlen(path), strlen(pattern))
                                 : strcspn(path, ends_at_colon && ends_at_colon(name) ? "/:" : "/");

        if (size == 0)
            return false;
        if (parameters) {
            AUTO(free) char *value = url_decode(path, size, false);

            STRINGS_ADD(parameters, name, value ? value : "%");
        }
        path += size;
    }
    return *path == '\0';
}

bool route_match(const char *pattern, const char *path, bool (*ends_at_colon)(const char *name), Strings *parameters)
{
    return match(pattern, path, ends_at_colon, NULL) &&
           (!parameters || match(pattern, path, ends_at_colon, parameters));
}

const char *pairs_find(const Strings *pairs, const char *name)
{
    for (size_t i = 0; i < pairs->count; i += 2) {
        if (text_equal(pairs->items[i], name))
            return pairs->items[i + 1];
    }
    return NULL;
}

int pairs_number(const Strings *pairs, const char *name, int64_t max, int64_t *value, Error *err)
{
    const char *text = pairs_find(pairs, name);
    uint64_t number;

    if (!text)
        return 0;
    if (!text_to_number(text, (uint64_t)max, &number))
        return error_field(err, ERROR_INVALID, name, "%s must be a whole number from 0 to %jd", name, (intmax_t)max);
    *value = (int64_t)number;
    return 0;
}

const char *http_credentials(const HttpHead *head, const char *scheme)
{
    const char *value = http_header(head, "Authorization");
    size_t size = strlen(scheme);

    if (!value || strncasecmp(value, scheme, size) != 0 || value[size] != ' ')
        return NULL;
    return value + size + strspn(value + size, " ");
}

json_t *http_parse_object(Bytes body, Error *err)
{
    AUTO(json_decref) json_t *json = body.size ? json_parse_request(body, err) : json_object();

    if (json && !json_is_object(json)) {
        error_set(err, ERROR_SCHEMA, "the body must be a JSON object");
        return NULL;
    }
    return TAKE(json);
}

int http_respond_json(HttpExchange *exchange, int status, json_t *body, Error *err)
{
    AUTO(json_decref) json_t *owned = body;
    AUTO_BUFFER Buffer text = {0};

    if (!owned)
        return error_set(err, ERROR_INTERNAL, "cannot build the response");
    json_append(&text, owned);
    buffer_append_text(&text, "\n");
    return http_respond(exchange, status, "application/json", buffer_bytes(&text), err);
}
