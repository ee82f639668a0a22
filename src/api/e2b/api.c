/* The way of a request: to its route, past the check of who asks, through the reading of its body, to its handler. */
#include "api/e2b/api.h"

#include "api/e2b/connect.h"
#include "base/log.h"
#include "base/text.h"
#include "control/requests.h"
#include "http/observation.h"
#include "http/url.h"

enum {
    JSON_BODY_MAX = 2 * 1024 * 1024,
    PREFLIGHT_SECONDS = 7200,
};

bool e2b_claims(const HttpHead *head)
{
    size_t size = head->target[0] == '/' ? 1 + strcspn(head->target + 1, "/?") : 0;

    for (const E2bRoute *route = E2B_ROUTES; size > 1 && route < E2B_ROUTES + E2B_ROUTE_COUNT; route++) {
        if (strncmp(route->pattern, head->target, size) == 0 && strchr("/", route->pattern[size]))
            return true;
    }
    return false;
}

bool e2b_claims_port(int port)
{
    return port == ENVD_PORT || port == INTERPRETER_PORT;
}

/* A host name decides the port. The header does so only on the data plane, since some clients send it to both. */
static bool is_on_port(const E2bRoute *route, const HttpHead *head, int port)
{
    int own = route->variant == INTERPRETER_PORT ? INTERPRETER_PORT : ENVD_PORT;
    const char *header = http_header(head, "E2b-Sandbox-Port");
    uint64_t named;

    if (route->access < E2B_TOKEN)
        return port == 0;
    if (port == 0 && header)
        return text_to_number(header, UINT16_MAX, &named) && (int)named == own;
    return port == 0 || port == own;
}

static int find_route(E2bRequest *request, const char *path, int port, Error *err)
{
    const char *method = request->exchange->head->method;
    bool has_path = false;

    for (const E2bRoute *route = E2B_ROUTES; route < E2B_ROUTES + E2B_ROUTE_COUNT; route++) {
        if (!is_on_port(route, request->exchange->head, port) || !route_match(route->pattern, path, NULL, NULL))
            continue;
        if (!route->method || text_equal(route->method, method)) {
            request->route = route;
            route_match(route->pattern, path, NULL, &request->parameters);
            return 0;
        }
        has_path = true;
    }
    return error_set(err, has_path ? ERROR_METHOD : ERROR_NOT_FOUND, "Berth has no route %s %.200s", method, path);
}

static int read_json(E2bRequest *request, Error *err)
{
    const HttpHead *head = request->exchange->head;
    const char *key = http_header(head, "Idempotency-Key");
    AUTO_BUFFER Buffer text = {0};

    if (http_header(head, "Content-Encoding") && !http_header_lists(head, "Content-Encoding", "identity"))
        return error_set(err, ERROR_MEDIA_TYPE, "send the body without Content-Encoding");
    if (http_receive_all(request->exchange, JSON_BODY_MAX, &text, err) < 0 ||
        !(request->body = http_parse_object(buffer_bytes(&text), err)))
        return -1;
    if (!key)
        return 0;

    AUTO(free) char *body = json_canonical(request->body);
    AUTO(free) char *content = text_printf("%s\n%s", head->target, body);

    return request_key_make(&request->caller, head->method, request->route->pattern, key, bytes_of_text(content),
                            &request->key, err);
}

/* Any page may call: nothing here is granted by a cookie or by where the request comes from. */
static int answer_preflight(E2bRequest *request, Error *err)
{
    HttpExchange *exchange = request->exchange;
    const char *headers = http_header(exchange->head, "Access-Control-Request-Headers");

    http_add_header(exchange, "Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE");
    http_add_header(exchange, "Access-Control-Allow-Headers", "%s", headers ? headers : "*");
    http_add_header(exchange, "Access-Control-Max-Age", "%d", PREFLIGHT_SECONDS);
    return e2b_reply_empty(request, err);
}

static int serve(E2bRequest *request, int port, Error *err)
{
    const HttpHead *head = request->exchange->head;
    AUTO(free) char *path = text_duplicate(head->target);
    char *query = strchr(path, '?');

    if (query)
        *query++ = '\0';
    if (text_equal(head->method, "OPTIONS"))
        return answer_preflight(request, err);
    if (find_route(request, path, port, err) < 0 || url_parse_query(query ? query : "", &request->query, err) < 0)
        return -1;

    const E2bRoute *route = request->route;

    if (!route->handler)
        return e2b_unsupported(route->feature, err);
    if (e2b_authenticate(request, err) < 0)
        return -1;
    log_note_sandbox(request->sandbox.text);
    if ((route->body == E2B_JSON && read_json(request, err) < 0) ||
        (route->body >= E2B_UNARY && connect_read_request(request, err) < 0))
        return -1;
    return route->handler(request, err);
}

static void add_common_headers(HttpExchange *exchange)
{
    http_add_header(exchange, "X-Content-Type-Options", "nosniff");
    if (http_header(exchange->head, "Origin")) {
        http_add_header(exchange, "Access-Control-Allow-Origin", "*");
        http_add_header(exchange, "Access-Control-Expose-Headers", "*");
    }
}

void e2b_fail(HttpExchange *exchange, int port, const Error *why)
{
    const char *target = exchange->head->target;
    AUTO(free) char *path = text_printf("%.*s", (int)strcspn(target, "?"), target);
    E2bRequest request = {.exchange = exchange};

    add_common_headers(exchange);
    find_route(&request, path, port, &(Error){0});
    e2b_reply_error(&request, why);
    strings_free(&request.parameters);
}

void e2b_handle_port(Control *control, HttpExchange *exchange, const Id *sandbox, int port)
{
    E2bRequest request = {.exchange = exchange, .caller = {.control = control}, .sandbox = *sandbox};
    Observation observation = observation_begin(exchange, "e2b");
    Error err;

    add_common_headers(exchange);
    if (serve(&request, port, &err) < 0)
        e2b_reply_error(&request, &err);
    observation_end(&observation, request.route ? request.route->method : NULL,
                    request.route ? request.route->pattern : NULL);
    strings_free(&request.parameters);
    strings_free(&request.query);
    json_decref(request.body);
    free(request.user);
    connect_release(&request);
}

void e2b_handle(Control *control, HttpExchange *exchange)
{
    e2b_handle_port(control, exchange, &(Id){0}, 0);
}
