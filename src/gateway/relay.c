#include "gateway/relay.h"

static bool pass(Buffer *from, bool has_ended, Side *to)
{
    bool has_moved = from->size > 0 && side_has_room(to);

    if (has_moved)
        buffer_move(from, &to->out);
    if (has_ended && from->size == 0 && !to->is_ending)
        has_moved = to->is_ending = true;
    return has_moved;
}

StepResult relay_step(Flow *flow, void *state)
{
    const Relay *relay = state;
    Side *guest = &flow->guest, *upstream = &flow->upstream;
    Body *body = relay->downstream;

    if (relay->watch && side_has_room(upstream) && watch_sees_web(relay->watch, buffer_bytes(&guest->in)) &&
        !flow_admit_unread(flow))
        return STEP_BROKEN;

    bool has_moved = pass(&guest->in, guest->has_ended, upstream);

    if (body && body->received.size < SIDE_BUFFER_SIZE) {
        has_moved |= upstream->in.size > 0;
        buffer_move(&upstream->in, &body->received);
        body->has_ended = upstream->has_ended;
    }
    if (body && !body_advance(body))
        return STEP_BROKEN;

    Buffer *ready = body ? &body->ready : &upstream->in;
    bool has_ended = body ? body->is_done : upstream->has_ended;

    has_moved |= pass(ready, has_ended && !upstream->is_broken, guest);
    if (has_ended && ready->size == 0 && upstream->is_broken)
        return STEP_BROKEN;
    return guest->is_shut && upstream->is_shut ? STEP_DONE : has_moved ? STEP_MOVED : STEP_IDLE;
}
