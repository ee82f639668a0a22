#include "http/observation.h"

#include "base/log.h"
#include "base/metrics.h"
#include "base/text.h"
#include "http/forward.h"

enum {
    NS_PER_MS = 1000 * 1000,
};

/* Machines ask for these all day. */
static const char *const POLLED[] = {"/healthz", "/readyz", "/metrics", NULL};

static bool passes_through(const char *api)
{
    return text_equal(api, GUEST_PORT_API) || text_equal(api, RELAY_API);
}

Observation observation_begin(HttpExchange *exchange, const char *api)
{
    const char *id = http_header(exchange->head, "X-Request-Id");
    LogContext context = {0};

    id = id ? id : http_header(exchange->head, "X-Correlation-Id");
    id = exchange->is_forwarded ? http_header(exchange->head, FORWARD_REQUEST) : id;
    if (!id || !text_consists_of(id, TEXT_ALNUM "._:-") || !TEXT_COPY(context.request, id))
        TEXT_COPY(context.request, id_generate("req_").text);
    log_set_context(&context);
    if (!passes_through(api))
        http_add_header(exchange, "X-Request-Id", "%s", context.request);
    metric_add(METRIC_REQUESTS_OPEN, LABELS(api), 1);
    return (Observation){exchange, api, clock_monotonic_ns()};
}

/* A guest's server can answer with any number. */
static const char *class_of(int status)
{
    static const char *const classes[] = {"none", "1xx", "2xx", "3xx", "4xx", "5xx"};

    return classes[MIN(MAX(status / 100, 0), (int)ARRAY_LEN(classes) - 1)];
}

void observation_end(const Observation *observation, const char *method, const char *pattern)
{
    const HttpExchange *exchange = observation->exchange;
    const char *api = observation->api, *route = pattern ? pattern : "unknown";
    bool is_routine = passes_through(api) || text_index(POLLED, route) >= 0;
    LogField fields[] = {
        {"api", .text = api},
        {"method", .text = exchange->head->target ? exchange->head->method : "unknown"},
        {"route", .text = route},
        {"status", .number = exchange->status},
        {"duration_ms", .number = (clock_monotonic_ns() - observation->began_at) / NS_PER_MS},
    };

    method = method ? method : "*";
    metric_add(METRIC_REQUESTS_OPEN, LABELS(api), -1);
    metric_add(METRIC_REQUESTS, LABELS(api, method, route, class_of(exchange->status)), 1);
    if (exchange->status)
        metric_observe(METRIC_REQUEST_DURATION, LABELS(api, method, route),
                       exchange->answered_at_ns - observation->began_at);
    log_event(is_routine ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO, "request", fields, ARRAY_LEN(fields));
    log_set_context(&(LogContext){0});
}
