#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "kube/internal.h"

Readiness readiness(bool is_ready, const char *reason, const char *format, ...)
{
    Readiness result = {.status = is_ready ? "True" : "False", .reason = reason};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(result.message, sizeof result.message, format, arguments);
    va_end(arguments);
    return result;
}

Readiness readiness_of_error(const Error *error)
{
    static const char *const reasons[ERROR_KINDS] = {
        [ERROR_INVALID] = "Invalid", [ERROR_CONFLICT] = "Conflict",  [ERROR_FORBIDDEN] = "Forbidden",
        [ERROR_QUOTA] = "OverQuota", [ERROR_TOO_LARGE] = "TooLarge", [ERROR_CAPACITY] = "NoWorker",
    };
    Readiness result = readiness(false, reasons[error->kind], "%s", error->message);

    if (!result.reason) {
        result.status = "Unknown";
        result.reason = "Unavailable";
    }
    return result;
}

/* Kubernetes keeps whole seconds. */
static json_t *transition_time(const json_t *old, const Readiness *ready)
{
    json_t *time = json_object_get(old, "lastTransitionTime");

    return time && text_equal(json_get_text(old, "status"), ready->status)
               ? json_incref(time)
               : json_sprintf("%.19sZ", time_format(clock_wall()).text);
}

static json_t *make_status(const json_t *object, json_t *fields, const Readiness *ready)
{
    json_t *old = json_object_get(object, "status"), *generation = kube_get(object, "metadata.generation");
    json_t *status = fields ? fields : old ? json_copy(old) : json_object();

    json_object_set(status, "observedGeneration", generation);
    json_set(status, "conditions",
             json_pack("[{ss ss ss so sO* so}]", "type", "Ready", "status", ready->status, "reason", ready->reason,
                       "message", json_text(ready->message), "observedGeneration", generation, "lastTransitionTime",
                       transition_time(json_array_get(json_object_get(old, "conditions"), 0), ready)));
    return status;
}

void status_write(const Scope *scope, const char *plural, const json_t *object, json_t *fields, const Readiness *ready)
{
    AUTO(json_decref) json_t *status = make_status(object, fields, ready);
    const char *name = kube_text(object, "metadata.name");
    Term *term = scope->term;
    Error err;

    if (json_equal(status, json_object_get(object, "status")) || term_is_over(term))
        return;

    AUTO(free) char *path = text_printf(RESOURCES_PATH "/%s/status", scope->namespace, plural, name);
    AUTO(json_decref)
    json_t *body =
        json_pack("{ss ss s{ss ss} sO}", "apiVersion", API_VERSION, "kind", json_get_text(object, "kind"), "metadata",
                  "name", name, "resourceVersion", kube_text(object, "metadata.resourceVersion"), "status", status);
    AUTO(json_decref) json_t *reply = kube_call(term->client, "PUT", path, body, term_wait(term), &err);

    /* If the object has changed since, that event brings another pass. */
    if (!reply && err.kind != ERROR_CONFLICT && err.kind != ERROR_NOT_FOUND)
        term_complain(term, "cannot write %s: %s", path, err.message);
}
