#include "api/native/api.h"

#include <stdatomic.h>

#include "api/native/request.h"
#include "base/log.h"
#include "base/text.h"
#include "control/keys.h"
#include "control/managed.h"
#include "control/requests.h"
#include "http/observation.h"
#include "http/rest.h"
#include "http/url.h"

enum {
    JSON_BODY_MAX = 2 * 1024 * 1024,
    LARGE_JSON_BODY_MAX = 24 * 1024 * 1024,
    LARGE_BODIES_MAX = 8, /* in memory at once */
};

static void request_free(Request *request)
{
    strings_free(&request->parameters);
    strings_free(&request->query);
    json_decref(request->body);
}

static Observation identify(Request *request)
{
    Observation observation = observation_begin(request->exchange, "native");

    TEXT_COPY(request->id, log_context()->request);
    http_add_header(request->exchange, "X-Content-Type-Options", "nosniff");
    return observation;
}

/* Only a worker asks its peers for a certificate, and only the controller has one and speaks for no client. */
static bool authenticate_controller(Request *request)
{
    HttpExchange *exchange = request->exchange;
    const char *tenant = http_header(exchange->head, CONTROLLER_TENANT_HEADER);
    const SSL *tls = exchange->reader->stream->tls;

    if (!tenant || !id_is_valid(tenant, "") || exchange->is_forwarded || !tls || !SSL_get0_peer_certificate(tls))
        return false;
    request->caller.tenant = id_of(tenant);
    request->caller.is_controller = true;
    http_trust(exchange);
    return true;
}

static int authenticate(Request *request, Error *err)
{
    const char *key = request_bearer(request);

    if (authenticate_controller(request))
        return 0;
    key = key ? key : http_header(request->exchange->head, "X-API-Key");
    if (!key)
        return error_set(err, ERROR_UNAUTHORIZED, "send an API key as \"Authorization: Bearer KEY\"");
    if (key_authenticate(request->caller.control, key, &request->caller, err) < 0)
        return -1;
    return http_trust_as(request->exchange, request->caller.tenant.text, err);
}

static int read_body(Request *request, size_t limit, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if (http_receive_all(request->exchange, limit, &text, err) < 0)
        return -1;
    if (text.size > 0 && !http_header_lists(request->exchange->head, "Content-Type", "application/json"))
        return error_set(err, ERROR_MEDIA_TYPE, "send the body with \"Content-Type: application/json\"");
    return (request->body = http_parse_object(buffer_bytes(&text), err)) ? 0 : -1;
}

/* A key's fingerprint is all that the request says, however that was spelled. */
static int read_idempotency_key(Request *request, Error *err)
{
    const char *key = http_header(request->exchange->head, "Idempotency-Key");
    AUTO_BUFFER Buffer content = {0};

    if (!key || text_equal(request->route->method, "GET"))
        return 0;

    AUTO(free)
    char *body = request->body ? json_canonical(request->body)
                               : text_printf("%jd", (intmax_t)request->exchange->head->content_length);
    const Strings *lists[] = {&request->parameters, &request->query};

    FOR_EACH (list, lists) {
        for (size_t i = 0; i < (*list)->count; i++)
            buffer_append(&content, (*list)->items[i], strlen((*list)->items[i]) + 1);
    }
    buffer_append_text(&content, body);
    return request_key_make(&request->caller, request->route->method, request->route->pattern, key,
                            buffer_bytes(&content), &request->key, err);
}

static int run_handler(Request *request, size_t body_limit, Error *err)
{
    const Route *route = request->route;

    if (route->access == ACCESS_API_KEY && route->body != BODY_STREAM && read_body(request, body_limit, err) < 0)
        return -1;
    return read_idempotency_key(request, err) < 0 ? -1 : route->handler(request, err);
}

static int run_with_large_body(Request *request, Error *err)
{
    static atomic_int in_memory;
    int result = ++in_memory > LARGE_BODIES_MAX
                     ? error_set(err, ERROR_BUSY, "too many large requests at once; PUT a file to stream it")
                     : run_handler(request, LARGE_JSON_BODY_MAX, err);

    in_memory--;
    return result;
}

static int serve(Request *request, Error *err)
{
    const HttpHead *head = request->exchange->head;
    AUTO(free) char *path = text_duplicate(head->target);
    char *query = strchr(path, '?');

    if (query)
        *query++ = '\0';
    if (route_request(request, path, err) < 0 ||
        (request->route->access == ACCESS_API_KEY && authenticate(request, err) < 0))
        return -1;
    log_note_sandbox(request_sandbox(request));
    if (request->route->body == BODY_RELAYED)
        return request->route->handler(request, err);
    if (url_parse_query(query ? query : "", &request->query, err) < 0)
        return -1;
    if (http_header(head, "Content-Encoding") && !http_header_lists(head, "Content-Encoding", "identity"))
        return error_set(err, ERROR_MEDIA_TYPE, "send the body without Content-Encoding");
    if (request->route->body == BODY_LARGE_JSON && (head->content_length < 0 || head->content_length > JSON_BODY_MAX))
        return run_with_large_body(request, err);
    return run_handler(request, JSON_BODY_MAX, err);
}

void native_handle(void *context, HttpExchange *exchange)
{
    Request request = {.exchange = exchange, .caller = {.control = context}};
    Observation observation = identify(&request);
    Error err;

    if (serve(&request, &err) < 0)
        reply_error(&request, 0, &err);
    observation_end(&observation, request.route ? request.route->method : NULL,
                    request.route ? request.route->pattern : NULL);
    request_free(&request);
}

void native_refuse(void *context, HttpExchange *exchange, int status, const Error *why)
{
    Request request = {.exchange = exchange, .caller = {.control = context}};
    Observation observation = identify(&request);
    Error error = *why;

    error.kind = error.kind == ERROR_TIMEOUT ? ERROR_TIMEOUT : ERROR_INVALID;
    reply_error(&request, status, &error);
    observation_end(&observation, NULL, NULL);
}
