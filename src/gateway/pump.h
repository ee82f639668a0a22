/* The loop of a connection's thread: it reads and writes both sockets, and has a protocol move bytes between them. */
#pragma once

#include "gateway/flow.h"

typedef enum {
    STEP_IDLE,
    STEP_MOVED,
    STEP_DONE,   /* the guest gets what waits for it, and then the end */
    STEP_BROKEN, /* the same, but then a reset */
} StepResult;

/* Takes from each side's `in`, and adds to the other's `out` while that has room. */
typedef StepResult Step(Flow *flow, void *state);

void pump(Flow *flow, Step *step, void *state);
/* Sends the guest what waits for it, and closes in a way that lets it read that. */
void pump_finish(Flow *flow, bool is_broken);

/* Counts bytes against the sandbox's bandwidth, and sleeps off any excess. Any thread may call it. */
void pump_charge(uint64_t sent, uint64_t received);
