#include "api/native/api.h"
#include "api/native/request.h"
#include "base/log.h"
#include "base/text.h"
#include "http/forward.h"

/* The data plane has fewer codes; where it has no entry here, the two agree. */
static const struct {
    int status;
    bool is_retryable;
    const char *code, *data_plane_code;
} KINDS[ERROR_KINDS] = {
    [ERROR_INTERNAL] = {500, true, "internal", NULL},
    [ERROR_INVALID] = {400, false, "invalid_request", NULL},
    [ERROR_SCHEMA] = {422, false, "invalid_request", NULL},
    [ERROR_TOO_LARGE] = {413, false, "invalid_request", NULL},
    [ERROR_MEDIA_TYPE] = {415, false, "invalid_request", NULL},
    [ERROR_METHOD] = {405, false, "invalid_request", NULL},
    [ERROR_UNAUTHORIZED] = {401, false, "unauthorized", NULL},
    [ERROR_FORBIDDEN] = {403, false, "forbidden", NULL},
    [ERROR_NOT_FOUND] = {404, false, "not_found", NULL},
    [ERROR_CONFLICT] = {409, false, "conflict", NULL},
    [ERROR_IDEMPOTENCY] = {409, false, "idempotency_conflict", "conflict"},
    [ERROR_PRECONDITION] = {412, false, "failed_precondition", "conflict"},
    [ERROR_QUOTA] = {429, false, "quota_exceeded", "rate_limited"},
    [ERROR_BUSY] = {429, true, "rate_limited", NULL},
    [ERROR_CAPACITY] = {503, true, "capacity_unavailable", "service_unavailable"},
    [ERROR_UNAVAILABLE] = {503, true, "service_unavailable", NULL},
    [ERROR_ELSEWHERE] = {503, true, "service_unavailable", NULL},
    [ERROR_TIMEOUT] = {408, true, "invalid_request", NULL},
    [ERROR_CLOSED] = {503, true, "service_unavailable", "stream_unavailable"},
    [ERROR_PROTOCOL] = {503, false, "service_unavailable", "upstream_error"},
};

const char *error_code(ErrorKind kind)
{
    return KINDS[kind].code;
}

bool error_is_retryable(const Error *error)
{
    return KINDS[error->kind].is_retryable || text_equal(error_detail(error, "reason"), "session_already_attached");
}

json_t *error_json(const char *code, const Error *error)
{
    json_t *details = json_array();

    for (size_t i = 0; i < error->detail_count; i++)
        json_array_append_new(
            details, json_pack("{ss so}", "key", error->details[i].key, "value", json_text(error->details[i].value)));
    return json_pack("{ss so sb so}", "code", code, "message", json_text(error->message), "retryable",
                     error_is_retryable(error), "details", details);
}

/* Says which request would let this one work. */
static void add_wake_hint(const Request *request, Error *error)
{
    const char *state = error_detail(error, "state"), *sandbox = request_sandbox(request);
    int index = text_index((const char *const[]){"stopped", "paused", "suspended", NULL}, state);

    if (sandbox && index >= 0)
        error_add_detail(error, "wake", "POST /v1/sandboxes/%s:%s", sandbox, index == 0 ? "start" : "wake");
}

static json_t *error_body(const Request *request, const Error *error)
{
    bool is_data_plane = request->route && request->route->access == ACCESS_SESSION;
    const char *special = is_data_plane ? KINDS[error->kind].data_plane_code : NULL;
    json_t *body = error_json(special ? special : error_code(error->kind), error);

    if (!is_data_plane) {
        json_object_set_new(body, "request_id", json_string(request->id));
        return body;
    }
    if (error->detail_count == 0)
        json_object_del(body, "details");
    return json_pack("{so}", "error", body);
}

void reply_error(Request *request, int status, const Error *error)
{
    HttpExchange *exchange = request->exchange;
    Error hinted = *error, unsent;

    if (error->kind == ERROR_INTERNAL)
        log_error("request %s: %s", request->id, error->message);
    if (exchange->state != RESPONSE_NONE)
        return;
    status = status ? status : KINDS[error->kind].status;
    if (error_is_retryable(error))
        http_add_header(exchange, "Retry-After", "1");
    if (status == 401)
        http_add_header(exchange, "WWW-Authenticate", "Bearer");
    forward_refuse(exchange, error);
    add_wake_hint(request, &hinted);
    reply_json(request, status, error_body(request, &hinted), &unsent);
}

void native_fail(HttpExchange *exchange, const Error *why)
{
    const char *target = exchange->head->target;
    AUTO(free) char *path = text_printf("%.*s", (int)strcspn(target, "?"), target);
    Request request = {.exchange = exchange};

    TEXT_COPY(request.id, log_context()->request);
    http_add_header(exchange, "X-Request-Id", "%s", request.id);
    http_add_header(exchange, "X-Content-Type-Options", "nosniff");
    route_request(&request, path, &(Error){0});
    reply_error(&request, 0, why);
    strings_free(&request.parameters);
}
