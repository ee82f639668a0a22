#include "api/native/metrics.h"

#include "api/native/handlers.h"
#include "base/metrics.h"
#include "base/text.h"
#include "control/telemetry.h"

int metrics_respond(Control *control, HttpExchange *exchange, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if (control)
        telemetry_measure(control);
    metrics_write(&text);
    return http_respond(exchange, 200, METRICS_MEDIA_TYPE, buffer_bytes(&text), err);
}

void metrics_handle(void *control, HttpExchange *exchange)
{
    const char *rest = text_after(exchange->head->target, "/metrics");
    Error unsent;

    if (rest && (*rest == '\0' || *rest == '?') && text_equal(exchange->head->method, "GET"))
        metrics_respond(control, exchange, &unsent);
    else
        http_respond(exchange, 404, "text/plain", bytes_of_text("only GET /metrics is served here\n"), &unsent);
}

int get_metrics(Request *request, Error *err)
{
    if (!request->caller.is_operator)
        return error_set(err, ERROR_FORBIDDEN, "the metrics cover every tenant, so they take the operator's key");
    return metrics_respond(request->caller.control, request->exchange, err);
}
