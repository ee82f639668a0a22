#include "base/metrics.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <time.h>

#include "base/file.h"
#include "base/host.h"
#include "base/text.h"

#define MS_TO_NS(ms) ((int64_t)(ms)*1000 * 1000)

typedef enum {
    COUNTER,
    GAUGE,
    HISTOGRAM,
} MetricType;

static const char *const TYPE_NAMES[] = {"counter", "gauge", "histogram"};

typedef struct {
    const char *name;
    MetricType type;
    const char *help;
    const char *labels[METRIC_LABELS_MAX];
} Definition;

static const Definition DEFINITIONS[METRICS] = {
    [METRIC_BUILD] = {"berth_build_info", GAUGE, "Always 1.", {"version"}},
    [METRIC_REQUESTS] = {"berth_http_requests_total",
                         COUNTER,
                         "Requests that have ended, by the class of their status.",
                         {"api", "method", "route", "status"}},
    [METRIC_REQUEST_DURATION] = {"berth_http_request_duration_seconds",
                                 HISTOGRAM,
                                 "From a request's headers to its response's.",
                                 {"api", "method", "route"}},
    [METRIC_REQUESTS_OPEN] = {"berth_http_requests_open", GAUGE, "Requests under way, streams included.", {"api"}},
    [METRIC_OPERATIONS] = {"berth_operations_total", COUNTER, "Operations that have ended.", {"action", "result"}},
    [METRIC_OPERATION_DURATION] = {"berth_operation_duration_seconds",
                                   HISTOGRAM,
                                   "From the start of an operation's turn to its success.",
                                   {"action"}},
    [METRIC_STAGE_DURATION] = {"berth_operation_stage_duration_seconds",
                               HISTOGRAM,
                               "What an operation that succeeded spent in a stage.",
                               {"action", "stage"}},
    [METRIC_OPERATIONS_WAITING] = {"berth_operations_unfinished", GAUGE, "Operations queued or under way.", {0}},
    [METRIC_POOL_CLAIMS] = {"berth_pool_claims_total", COUNTER, "Creates that found a warm VM, or not.", {"result"}},
    [METRIC_SANDBOXES] = {"berth_sandboxes", GAUGE, "Sandboxes of all tenants.", {"state"}},
    [METRIC_STREAMS_OPEN] = {"berth_streams_open", GAUGE, "Clients that follow a process, terminal or watch.", {0}},
    [METRIC_EGRESS_DENIALS] = {"berth_egress_denials_total", COUNTER, "What gateways have denied.", {"type"}},
    [METRIC_GUEST_MEMORY_GRANTED] = {"berth_guest_memory_granted_bytes",
                                     GAUGE,
                                     "The sizes of the sandboxes that have a VM.",
                                     {0}},
    [METRIC_GUEST_MEMORY_PRIVATE] = {"berth_guest_memory_private_bytes",
                                     GAUGE,
                                     "The memory that their VMMs share with nothing.",
                                     {0}},
    [METRIC_HOST_MEMORY_AVAILABLE] = {"berth_host_memory_available_bytes", GAUGE, "What the machine has left.", {0}},
    [METRIC_PROCESS_MEMORY] = {"process_resident_memory_bytes", GAUGE, "The server's own memory.", {0}},
    [METRIC_PROCESS_CPU] = {"process_cpu_seconds_total", COUNTER, "The server's own processor time.", {0}},
};

static const int BOUNDS_MS[] = {1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 120000};

/* All but its numbers is fixed before another thread can see it. */
typedef struct Series {
    struct Series *next;
    size_t following;      /* how many come after it */
    _Atomic int64_t value; /* of a histogram, the sum */
    _Atomic int64_t buckets[ARRAY_LEN(BOUNDS_MS) + 1];
    Labels labels;
} Series;

/* Lists that only ever grow, at the front. */
static _Atomic(Series *) series_of[METRICS];

static bool has_labels(const Series *series, const Labels *labels)
{
    for (size_t i = 0; i < METRIC_LABELS_MAX && labels->values[i]; i++) {
        if (!text_equal(series->labels.values[i], labels->values[i]))
            return false;
    }
    return true;
}

/* Null if the metric is full. */
static Series *find_or_add(Metric metric, const Labels *labels)
{
    for (;;) {
        Series *first = series_of[metric];

        for (Series *series = first; series; series = series->next) {
            if (has_labels(series, labels))
                return series;
        }
        if (first && first->following + 1 == METRIC_SERIES_MAX)
            return NULL;

        Series *added = allocate(sizeof *added);

        added->next = first;
        added->following = first ? first->following + 1 : 0;
        added->labels = *labels;
        if (atomic_compare_exchange_strong(&series_of[metric], &first, added))
            return added;
        /* Another thread came first, perhaps with the same labels. */
        free(added);
    }
}

void metric_add(Metric metric, Labels labels, int64_t amount)
{
    Series *series = find_or_add(metric, &labels);

    if (series)
        series->value += amount;
}

void metric_set(Metric metric, Labels labels, int64_t value)
{
    Series *series = find_or_add(metric, &labels);

    if (series)
        series->value = value;
}

void metric_observe(Metric metric, Labels labels, int64_t duration_ns)
{
    Series *series = find_or_add(metric, &labels);
    size_t bucket = 0;

    if (!series)
        return;
    while (bucket < ARRAY_LEN(BOUNDS_MS) && duration_ns > MS_TO_NS(BOUNDS_MS[bucket]))
        bucket++;
    series->buckets[bucket]++;
    series->value += duration_ns;
}

static void write_label(Buffer *out, const char *name, const char *value)
{
    buffer_printf(out, "%s%s=\"", out->data[out->size - 1] == '"' ? "," : "{", name);
    for (; *value; value++)
        buffer_printf(out, "%s%c", strchr("\"\\\n", *value) ? "\\" : "", *value == '\n' ? 'n' : *value);
    buffer_append_text(out, "\"");
}

/* All of a line but its value. The bound is a bucket's, or null. */
static void write_name(Buffer *out, const Definition *metric, const char *suffix, const Series *series,
                       const char *bound)
{
    buffer_printf(out, "%s%s", metric->name, suffix);
    for (size_t i = 0; i < METRIC_LABELS_MAX && metric->labels[i] && series->labels.values[i]; i++)
        write_label(out, metric->labels[i], series->labels.values[i]);
    if (bound)
        write_label(out, "le", bound);
    buffer_append_text(out, out->data[out->size - 1] == '"' ? "} " : " ");
}

static void write_buckets(Buffer *out, const Definition *metric, const Series *series)
{
    int64_t count = 0;

    for (size_t i = 0; i < ARRAY_LEN(series->buckets); i++) {
        char bound[16] = "+Inf";

        if (i < ARRAY_LEN(BOUNDS_MS))
            TEXT_FORMAT(bound, "%g", BOUNDS_MS[i] / 1e3);
        count += series->buckets[i];
        write_name(out, metric, "_bucket", series, bound);
        buffer_printf(out, "%" PRId64 "\n", count);
    }
    write_name(out, metric, "_count", series, NULL);
    buffer_printf(out, "%" PRId64 "\n", count);
}

static void write_series(Buffer *out, const Definition *metric, const Series *series)
{
    int64_t value = series->value;

    if (metric->type == HISTOGRAM)
        write_buckets(out, metric, series);
    write_name(out, metric, metric->type == HISTOGRAM ? "_sum" : "", series, NULL);
    if (strstr(metric->name, "_seconds"))
        buffer_printf(out, "%.6f\n", (double)value / 1e9);
    else
        buffer_printf(out, "%" PRId64 "\n", value);
}

static void measure_process(void)
{
    char status[4096];
    struct timespec used;
    uint64_t resident;

    metric_set(METRIC_BUILD, LABELS(BERTH_VERSION), 1);
    metric_set(METRIC_HOST_MEMORY_AVAILABLE, NO_LABELS, (int64_t)(host_memory_available() * MIB));
    if (file_read_text(AT_FDCWD, "/proc/self/status", status, sizeof status, &(Error){0}) == 0 &&
        text_find_number(status, "VmRSS:", &resident))
        metric_set(METRIC_PROCESS_MEMORY, NO_LABELS, (int64_t)(resident * KIB));
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used) == 0)
        metric_set(METRIC_PROCESS_CPU, NO_LABELS, used.tv_sec * MS_TO_NS(1000) + used.tv_nsec);
}

void metrics_write(Buffer *out)
{
    measure_process();
    for (Metric metric = 0; metric < METRICS; metric++) {
        const Definition *definition = &DEFINITIONS[metric];
        const Series *series = series_of[metric];

        if (series)
            buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", definition->name, definition->help, definition->name,
                          TYPE_NAMES[definition->type]);
        for (; series; series = series->next)
            write_series(out, definition, series);
    }
}
