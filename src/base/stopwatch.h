/*
 * Where the time of an operation goes. Each thread has a stopwatch, so the layers that an operation passes through need
 * not know of it. A phase inside another counts as the outer one: a template's first boot is all part of a load.
 */
#pragma once

#include "base/core.h"

typedef enum {
    PHASE_NONE,
    PHASE_DRAIN,
    PHASE_LOAD,
    PHASE_ADMISSION,
    PHASE_DISK,
    PHASE_VMM,
    PHASE_GATEWAY,
    PHASE_RESTORE,
    PHASE_BOOT,
    PHASE_GREETING,
    PHASE_FREEZE,
    PHASE_CAPTURE,
    PHASE_FLATTEN,
    PHASE_STORE,
    PHASE_CHILDREN,
    PHASE_COMMIT,
    PHASES,
} Phase;

/* In nanoseconds. */
typedef struct {
    int64_t started_at;
    int64_t spent[PHASES];
} Stopwatch;

void stopwatch_reset(void);
const Stopwatch *stopwatch_read(void);

/* Counts the rest of the scope. */
#define TIMED(phase) __attribute__((cleanup(stopwatch_leave), unused)) const bool is_timed = stopwatch_enter(phase)

bool stopwatch_enter(Phase phase);
void stopwatch_leave(const bool *has_entered);
