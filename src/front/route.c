#include "front/route.h"

#include <ctype.h>

#include "base/text.h"
#include "control/builds.h"
#include "http/rest.h"
#include "http/url.h"
#include "ingress/host.h"

#define SANDBOX_PREFIX "sbx_"

const char *const DESTINATION_NAMES[DESTINATION_KINDS] = {
    [TO_ANY] = "any",         [TO_SELF] = "health",         [TO_METRICS] = "metrics", [TO_SANDBOX] = "sandbox",
    [TO_SESSION] = "session", [TO_OPERATION] = "operation", [TO_BUILD] = "build",     [TO_CREATE] = "create",
    [TO_BUILDER] = "builder", [TO_SEARCH] = "search",       [TO_EVERY] = "every",
};

typedef struct {
    const char *method, *pattern; /* a null method is any; a pattern with "{id}" fits whatever follows it, too */
    DestinationKind kind;
} Row;

/* The first row that fits is the one. */
static const Row ROWS[] = {
    {"GET", "/healthz", TO_SELF},
    {"HEAD", "/healthz", TO_SELF},
    {"GET", "/readyz", TO_SELF},
    {"HEAD", "/readyz", TO_SELF},
    {"GET", "/metrics", TO_METRICS},

    {"POST", "/v1/sandboxes", TO_CREATE},
    {"DELETE", "/v1/sandboxes", TO_EVERY},
    {NULL, "/v1/sandboxes/{id}", TO_SANDBOX},
    {NULL, "/v1/sessions/{id}", TO_SESSION},
    {NULL, "/v1/operations/{id}", TO_OPERATION},
    {NULL, "/v1/builds/{id}", TO_BUILD},
    {"POST", "/v1/builds", TO_BUILDER},
    {"POST", "/v1/uploads", TO_BUILDER},
    {"POST", "/v1/templates:import", TO_BUILDER},
    {"POST", "/v1/templates:prune", TO_BUILDER},

    {"POST", "/sandboxes", TO_CREATE},
    {"POST", "/v2/sandboxes", TO_CREATE},
    {NULL, "/sandboxes/{id}", TO_SANDBOX},
    {NULL, "/v2/sandboxes/{id}", TO_SANDBOX},
    {"GET", "/templates/{template}/files/{hash}", TO_BUILDER},
    {"PUT", "/templates/uploads", TO_BUILDER},
    {"POST", "/v2/templates/{template}/builds/{build}", TO_BUILDER},
    {"GET", "/templates/{template}/builds/{id}", TO_BUILD},
};

static bool is_id(const char *parameter)
{
    return text_equal(parameter, "id");
}

static bool fits(const Row *row, const char *method, const char *path, Strings *parameters)
{
    char longer[128];

    if (row->method && !text_equal(row->method, method))
        return false;
    TEXT_FORMAT(longer, "%s{rest...}", row->pattern);
    return route_match(row->pattern, path, is_id, parameters) ||
           (strstr(row->pattern, "{id}") && route_match(longer, path, is_id, parameters));
}

/* E2B's clients leave out the prefixes, and write a build's id as a UUID. */
static Destination to_object(DestinationKind kind, const char *text, size_t size)
{
    const char *prefix = kind == TO_SANDBOX ? SANDBOX_PREFIX : kind == TO_BUILD ? BUILD_PREFIX : "";
    AUTO_BUFFER Buffer id = {0};

    buffer_append_text(&id, text_after(text, prefix) ? "" : prefix);
    for (size_t i = 0; i < size; i++)
        buffer_append(&id, text + i, kind != TO_BUILD || text[i] != '-');
    return id_is_valid(buffer_text(&id), prefix) ? (Destination){kind, id_of(id.data)} : (Destination){.kind = TO_ANY};
}

/* An upload's permit starts with its tenant, and comes with no key. */
static Destination to_builder(const Strings *query)
{
    const char *permit = pairs_find(query, "permit");
    Destination destination = {.kind = TO_BUILDER};

    if (permit)
        TEXT_FORMAT(destination.id.text, "%.*s", (int)strcspn(permit, "."), permit);
    return id_is_valid(destination.id.text, "") ? destination : (Destination){.kind = TO_BUILDER};
}

/* E2B's data plane. An access token starts with its sandbox. */
static Destination by_headers(const HttpHead *head, const char *path, const Strings *query)
{
    const char *token = http_header(head, "X-Access-Token"), *named = http_header(head, "E2b-Sandbox-Id");

    if (token && *token)
        return to_object(TO_SANDBOX, token, strcspn(token, "."));
    if (named)
        return to_object(TO_SANDBOX, named, strlen(named));
    return (Destination){.kind = text_equal(path, "/files") && pairs_find(query, "signature") ? TO_SEARCH : TO_ANY};
}

Destination route_find(const HttpHead *head, const char *domain)
{
    AUTO(free) char *target = text_duplicate(head->target);
    AUTO_STRINGS Strings parameters = {0}, query = {0};
    char *rest = target;
    const char *path = strsep(&rest, "?");
    PortHost host;

    if (port_host_parse(http_header(head, "Host"), domain, &host))
        return (Destination){TO_SANDBOX, host.sandbox};
    if (text_after(path, "/api/v1/"))
        path += strlen("/api");
    url_parse_query(rest ? rest : "", &query, &(Error){0});
    FOR_EACH (row, ROWS) {
        if (!fits(row, head->method, path, &parameters))
            continue;

        const char *id = pairs_find(&parameters, "id");

        if (id)
            return to_object(row->kind, id, strlen(id));
        return row->kind == TO_BUILDER ? to_builder(&query) : (Destination){.kind = row->kind};
    }
    return by_headers(head, path, &query);
}

char *route_template(Bytes body)
{
    AUTO(json_decref) json_t *json = json_parse_request(body, &(Error){0});
    const char *reference = json_get_text(json, "templateID");

    if (!reference)
        return text_duplicate(json_get_text(json, "template"));

    /* E2B's names may have a team in front, have no letter case, and call the usual tag "default". */
    char *name = text_duplicate(strchr(reference, '/') ? strchr(reference, '/') + 1 : reference), *end = name;

    for (; *end && *end != ':'; end++)
        *end = (char)tolower((unsigned char)*end);
    if (text_equal(end, ":default"))
        *end = '\0';
    return name;
}
