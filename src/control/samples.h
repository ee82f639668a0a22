/* A running sandbox's load, every five seconds for the last hour, as its guest reports it. */
#pragma once

#include "control/control.h"

/* Sizes are bytes. */
typedef struct {
    int64_t time, vcpus;
    double cpu_percent; /* of all its processors */
    int64_t memory_max, memory_used, memory_cached, disk_max, disk_used;
} Sample;

/* From the oldest. A sandbox that does not run has none, and is not woken. */
int sandbox_samples(const Caller *caller, const char *id, void (*each)(void *context, const Sample *sample),
                    void *context, Error *err);

/* Its operations that ended at that time or later, from the oldest. They are kept for a day, also after its own end. */
int sandbox_history(const Caller *caller, const char *id, int64_t since, size_t limit, Records *operations, Error *err);
