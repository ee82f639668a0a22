#include "base/stopwatch.h"

#include "base/clock.h"

static _Thread_local struct {
    Stopwatch times;
    Phase phase;
    int64_t entered_at;
} watch;

void stopwatch_reset(void)
{
    watch.times = (Stopwatch){.started_at = clock_monotonic_ns()};
}

const Stopwatch *stopwatch_read(void)
{
    return &watch.times;
}

bool stopwatch_enter(Phase phase)
{
    if (watch.phase != PHASE_NONE)
        return false;
    watch.phase = phase;
    watch.entered_at = clock_monotonic_ns();
    return true;
}

void stopwatch_leave(const bool *has_entered)
{
    if (!*has_entered)
        return;
    watch.times.spent[watch.phase] += clock_monotonic_ns() - watch.entered_at;
    watch.phase = PHASE_NONE;
}
