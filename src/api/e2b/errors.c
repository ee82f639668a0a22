/* The clients choose their exceptions by status, by Connect's code, and sometimes by the words of the message. */
#include "api/e2b/connect.h"
#include "base/log.h"
#include "base/text.h"
#include "control/term.h"
#include "http/forward.h"
#include "wire/protocol.h"

#define GONE "The sandbox was not found: the sandbox was killed or reached its end of life, or is paused"

static const struct {
    int status;
    const char *code; /* of Connect */
} KINDS[ERROR_KINDS] = {
    [ERROR_INTERNAL] = {500, "internal"},
    [ERROR_INVALID] = {400, "invalid_argument"},
    [ERROR_SCHEMA] = {400, "invalid_argument"},
    [ERROR_TOO_LARGE] = {413, "invalid_argument"},
    [ERROR_MEDIA_TYPE] = {415, "unimplemented"},
    [ERROR_METHOD] = {405, "unimplemented"},
    [ERROR_UNAUTHORIZED] = {401, "unauthenticated"},
    [ERROR_FORBIDDEN] = {403, "permission_denied"},
    [ERROR_NOT_FOUND] = {404, "not_found"},
    [ERROR_CONFLICT] = {409, "failed_precondition"},
    [ERROR_IDEMPOTENCY] = {409, "failed_precondition"},
    [ERROR_PRECONDITION] = {400, "failed_precondition"},
    [ERROR_QUOTA] = {429, "resource_exhausted"},
    [ERROR_BUSY] = {429, "resource_exhausted"},
    [ERROR_CAPACITY] = {503, "unavailable"},
    [ERROR_UNAVAILABLE] = {503, "unavailable"},
    [ERROR_ELSEWHERE] = {503, "unavailable"},
    [ERROR_TIMEOUT] = {408, "deadline_exceeded"},
    [ERROR_CLOSED] = {503, "unavailable"},
    [ERROR_PROTOCOL] = {500, "internal"},
};

int e2b_with_status(Error *err, int status)
{
    error_add_detail(err, "status", "%d", status);
    return -1;
}

int e2b_with_code(Error *err, const char *code)
{
    error_add_detail(err, "code", "%s", code);
    return -1;
}

int e2b_unsupported(const char *feature, Error *err)
{
    error_set(err, ERROR_METHOD, "Berth does not support %s", feature);
    return e2b_with_status(err, 501);
}

static int status_of(const Error *error)
{
    const char *chosen = error_detail(error, "status");
    uint64_t status;

    if (chosen && text_to_number(chosen, INT32_MAX, &status))
        return (int)status;
    return error->kind == ERROR_PRECONDITION && (error->errnum == ENOSPC || error->errnum == EDQUOT)
               ? 507
               : KINDS[error->kind].status;
}

json_t *e2b_error_json(const Error *error)
{
    const char *name = error->kind == ERROR_IDEMPOTENCY ? "idempotency_request_mismatch"
                       : error->kind == ERROR_CAPACITY  ? "sandbox_capacity_unavailable"
                                                        : NULL;

    return json_pack("{si so ss*}", "code", status_of(error), "message", json_text(error->message), "error_code", name);
}

static bool does_not_run(const E2bRequest *request)
{
    int state = sandbox_expected_state(&request->caller, request->sandbox.text, &(Error){0});

    return state >= 0 && state != SANDBOX_RUNNING;
}

/* On the data plane "not found" means a file or a process, so a sandbox that does not run has an error of its own. */
static bool is_about_absent_sandbox(const E2bRequest *request, const Error *error)
{
    ErrorKind kind = error->kind;

    return request->caller.control && request->route && request->route->access >= E2B_TOKEN && error->errnum == 0 &&
           (kind == ERROR_NOT_FOUND || kind == ERROR_CONFLICT || kind == ERROR_CLOSED || kind == ERROR_UNAVAILABLE) &&
           does_not_run(request);
}

static void reply_plain(E2bRequest *request, const Error *error, bool is_gone)
{
    json_t *body = e2b_error_json(error);
    int status = status_of(error);

    if (is_gone)
        json_set(body, "sandboxId", json_text(e2b_id(&request->sandbox)));
    /* Some clients repeat these by themselves, a POST too. */
    if (error->kind == ERROR_QUOTA || error_detail(error, "operation"))
        http_add_header(request->exchange, "Should-Retry", "false");
    else if (status == 429 || status == 503)
        http_add_header(request->exchange, "Retry-After", "1");
    e2b_reply(request, status, body, &(Error){0});
}

void e2b_reply_error(E2bRequest *request, const Error *error)
{
    bool is_gone = is_about_absent_sandbox(request, error);
    Error told = *error;

    if (forward_will_resume(request->exchange, error))
        return;
    if (!is_gone)
        forward_refuse(request->exchange, error);
    if (error->kind == ERROR_INTERNAL)
        log_error("%s %s: %s", request->exchange->head->method, request->route ? request->route->pattern : "",
                  error->message);
    if (is_gone) {
        error_set(&told, ERROR_UNAVAILABLE, GONE);
        e2b_with_status(&told, 502);
    } else if (error->errnum == WIRE_NO_USER) {
        error_set(&told, ERROR_UNAUTHORIZED, "invalid username: '%.256s'", request->user ? request->user : "");
    }

    const char *code = error_detail(&told, "code");

    if (request->route && request->route->body >= E2B_UNARY)
        connect_fail(request, code ? code : KINDS[told.kind].code, told.message);
    else if (request->exchange->state == RESPONSE_NONE)
        reply_plain(request, &told, is_gone);
}
