/*
 * The process's counters, gauges and histograms; metrics.c has their table. Any thread may call these, and none takes a
 * lock.
 *
 * A series lasts as long as the process, so a label's values must be the program's own constant strings, and never
 * something that a user or a guest chose. A metric drops the series beyond METRIC_SERIES_MAX.
 */
#pragma once

#include "base/buffer.h"

enum {
    METRIC_LABELS_MAX = 4,
    METRIC_SERIES_MAX = 2048,
};

typedef enum {
    METRIC_BUILD,
    METRIC_REQUESTS,
    METRIC_REQUEST_DURATION,
    METRIC_REQUESTS_OPEN,
    METRIC_OPERATIONS,
    METRIC_OPERATION_DURATION,
    METRIC_STAGE_DURATION,
    METRIC_OPERATIONS_WAITING,
    METRIC_POOL_CLAIMS,
    METRIC_SANDBOXES,
    METRIC_STREAMS_OPEN,
    METRIC_EGRESS_DENIALS,
    METRIC_GUEST_MEMORY_GRANTED,
    METRIC_GUEST_MEMORY_PRIVATE,
    METRIC_HOST_MEMORY_AVAILABLE,
    METRIC_PROCESS_MEMORY,
    METRIC_PROCESS_CPU,
    METRICS,
} Metric;

/* Their values, in the order of the table. */
typedef struct {
    const char *values[METRIC_LABELS_MAX];
} Labels;

#define LABELS(...) ((Labels){{__VA_ARGS__}})
#define NO_LABELS LABELS(NULL)

/* A metric of seconds is given nanoseconds. */
void metric_add(Metric metric, Labels labels, int64_t amount);
void metric_set(Metric metric, Labels labels, int64_t value);
void metric_observe(Metric metric, Labels labels, int64_t duration_ns);

/* Appends them all in Prometheus's text format. */
void metrics_write(Buffer *out);
#define METRICS_MEDIA_TYPE "text/plain; version=0.0.4; charset=utf-8"
