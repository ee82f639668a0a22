/* Builds need a VM, and secrets a key that the controller does not have. It asks a worker, by the native API. */
#include "base/text.h"
#include "control/managed.h"
#include "http/client.h"
#include "kube/internal.h"

enum {
    WORKERS_TRIED_MAX = 3,
    CONNECT_TIMEOUT = 3 * 1000,
    CALL_TIMEOUT = 60 * 1000, /* a secret's write waits for every worker, or for its lease */
    REPLY_MAX = 1024 * 1024,
    HTTP_FAILURES = 300,
};

bool error_will_pass(const Error *error)
{
    return error->kind == ERROR_UNAVAILABLE || error->kind == ERROR_CAPACITY;
}

static int send_to(Term *term, const WorkerRecord *worker, const WorkerCall *call, Buffer *reply, Error *err)
{
    AUTO_BUFFER Buffer headers = {0}, body = {0};
    Origin origin = {.is_tls = true};

    if (term_is_over(term))
        return error_set(err, ERROR_CLOSED, "this controller no longer leads");
    if (endpoint_parse(worker->address, NULL, &origin.endpoint, err) < 0)
        return -1;
    buffer_printf(&headers, CONTROLLER_TENANT_HEADER ": %s\r\nContent-Type: application/json\r\n", call->tenant->text);
    if (call->key)
        buffer_printf(&headers, "Idempotency-Key: %s\r\n", call->key);
    if (call->body)
        json_append(&body, call->body);

    HttpRequest request = {call->method, call->target, buffer_text(&headers), .body = buffer_bytes(&body)};
    AUTO(http_client_free)
    HttpClient *client =
        http_client_connect(&origin, term->config->tls, wait_at_most(term_wait(term), CONNECT_TIMEOUT), err);

    return client
               ? http_client_call(client, &request, REPLY_MAX, reply, wait_at_most(term_wait(term), CALL_TIMEOUT), err)
               : -1;
}

static json_t *call_one(Term *term, const WorkerRecord *worker, const WorkerCall *call, Error *err)
{
    AUTO_BUFFER Buffer text = {0};
    int status = send_to(term, worker, call, &text, err);
    AUTO(json_decref) json_t *reply = NULL;

    if (status >= 0)
        reply = text.size ? json_parse(buffer_bytes(&text), err) : json_object();

    const char *message = json_get_text(reply, "message");

    if (!reply) {
        error_prefix(err, "cannot ask the worker %s", worker->name);
        error_as(err, ERROR_UNAVAILABLE);
    } else if (status >= HTTP_FAILURES) {
        error_set(err, json_is_true(json_object_get(reply, "retryable")) ? ERROR_UNAVAILABLE : ERROR_INVALID, "%s",
                  message ? message : "the worker refuses");
    }
    return status < HTTP_FAILURES ? TAKE(reply) : NULL;
}

json_t *worker_call(Term *term, const WorkerCall *call, Error *err)
{
    AUTO_RECORDS Records any = {0};
    const Records *workers = call->choice ? call->choice : &any;

    if (!call->choice && store_list_staying_workers(term->store, NULL, WORKERS_TRIED_MAX, &any, err) < 0)
        return NULL;
    error_set(err, ERROR_CAPACITY, "no worker is running");
    for (size_t i = 0; i < workers->count && error_will_pass(err); i++) {
        json_t *reply = call_one(term, (WorkerRecord *)workers->items + i, call, err);

        if (reply)
            return reply;
    }
    return NULL;
}
