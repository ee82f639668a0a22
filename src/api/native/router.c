#include "api/native/request.h"
#include "base/text.h"
#include "http/rest.h"

/* An id ends at a colon, where a verb begins. Other parameters take the whole segment. */
static const struct {
    const char *name, *prefix;
} IDS[] = {
    {"sandbox_id", "sbx_"},   {"operation_id", "op_"}, {"process_id", "proc_"},
    {"snapshot_id", "snap_"}, {"session_id", ""},      {"build_id", "bld_"},
};

static const char *id_prefix(const char *parameter)
{
    FOR_EACH (id, IDS) {
        if (text_equal(id->name, parameter))
            return id->prefix;
    }
    return NULL;
}

static bool is_id(const char *parameter)
{
    return id_prefix(parameter) != NULL;
}

static bool match(const Route *route, const char *path, Strings *parameters)
{
    const char *end = path;

    if (route->body != BODY_RELAYED)
        return route_match(route->pattern, path, is_id, parameters);
    for (const char *slash = route->pattern; slash && *end; slash = strchr(slash + 1, '/'))
        end = strchrnul(end + 1, '/');

    AUTO(free) char *start = text_printf("%.*s", (int)(end - path), path);

    return route_match(route->pattern, start, is_id, parameters);
}

static int check_ids(const Strings *parameters, Error *err)
{
    for (size_t i = 0; i < parameters->count; i += 2) {
        const char *name = parameters->items[i], *prefix = id_prefix(name);

        if (prefix && !id_is_valid(parameters->items[i + 1], prefix))
            return error_field(err, ERROR_INVALID, name, "\"%.80s\" is not a %s%s%s", parameters->items[i + 1], name,
                               *prefix ? ", which starts with " : "", prefix);
    }
    return 0;
}

int route_request(Request *request, const char *path, Error *err)
{
    const char *method = request->exchange->head->method;
    AUTO_BUFFER Buffer allowed = {0};

    /* SPACE's clients use this base on hosts that it shares with other services. */
    if (text_after(path, "/api/v1/"))
        path += strlen("/api");
    for (const Route *route = ROUTES; route < ROUTES + ROUTE_COUNT; route++) {
        if (!match(route, path, NULL))
            continue;
        if (text_equal(route->method, method) || text_equal(route->method, ANY_METHOD) ||
            (route->access == ACCESS_PUBLIC && text_equal(method, "HEAD"))) {
            request->route = route;
            match(route, path, &request->parameters);
            return check_ids(&request->parameters, err);
        }
        buffer_printf(&allowed, "%s%s", allowed.size ? ", " : "", route->method);
    }
    if (allowed.size == 0)
        return error_set(err, ERROR_NOT_FOUND, "there is no route %s %.200s (see /openapi.json)", method, path);
    http_add_header(request->exchange, "Allow", "%s", buffer_text(&allowed));
    return error_set(err, ERROR_METHOD, "%.200s takes %s", path, allowed.data);
}
