#include "gateway/pump.h"

#include "base/socket.h"
#include "gateway/audit.h"

#define NS_PER_MS INT64_C(1000000)

enum {
    BURST = 100, /* the time that a quiet sandbox saves up */
    LINGER = 2000,
};

void pump_charge(uint64_t sent, uint64_t received)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int64_t paid_until;

    if (sent + received == 0)
        return;

    AUTO(config_unref) Config *config = flows_config();
    int64_t now = clock_monotonic_ns(), debt;
    Error ignored;

    audit_counters()->bytes_sent += sent;
    audit_counters()->bytes_received += received;
    {
        LOCK(&lock);

        paid_until = MAX(paid_until, now - BURST * NS_PER_MS);
        if (config->bytes_per_second)
            paid_until += (int64_t)((sent + received) * SECONDS(NS_PER_MS) / config->bytes_per_second);
        debt = (paid_until - now) / NS_PER_MS;
    }
    if (debt > 0)
        wait_pause(debt, WAIT_FOREVER, &ignored);
}

/* A dry side is not asked again before a wait. But while the other keeps the pump busy, there may be no wait. */
static bool fill_sides(Flow *flow)
{
    Side *sides[] = {&flow->upstream, &flow->guest};
    bool has_moved = false;

    FOR_EACH (side, sides) {
        if (!(*side)->is_dry)
            has_moved |= side_drain(*side);
    }
    if (!flow->upstream.is_dry || !flow->guest.is_dry)
        flow->upstream.is_dry = flow->guest.is_dry = false;
    return has_moved;
}

static bool transfer(Flow *flow)
{
    Side *upstream = &flow->upstream;
    uint64_t sent = upstream->bytes_written, received = upstream->bytes_read;
    bool has_moved = side_flush(upstream);

    flow->guest.omits_notice = upstream->omitted_notice;
    has_moved |= side_flush(&flow->guest);
    has_moved |= fill_sides(flow);
    pump_charge(upstream->bytes_written - sent, upstream->bytes_read - received);
    return has_moved;
}

/* A guest that is neither read nor written is still watched, or one that has gone would hold its flow for ever. */
static bool wait_for_sides(Flow *flow, Wait wait)
{
    Side *guest = &flow->guest;
    struct pollfd fds[] = {side_poll(guest), side_poll(&flow->upstream)};
    Error err;

    if (fds[0].fd < 0 && !guest->is_shut)
        fds[0].fd = guest->fd;
    if ((fds[0].fd < 0 && fds[1].fd < 0) || wait_any(fds, ARRAY_LEN(fds), wait, &err) < 0)
        return false;
    guest->is_broken |= !fds[0].events && fds[0].revents;
    guest->is_dry &= !fds[0].revents;
    flow->upstream.is_dry &= !fds[1].revents;
    return true;
}

/* Closing a socket with unread input resets it, and a reset can overtake what was sent before. */
void pump_finish(Flow *flow, bool is_broken)
{
    Side *guest = &flow->guest;

    if (is_broken)
        side_reset(&flow->upstream);
    flow->upstream.has_ended = flow->upstream.is_shut = true;
    guest->is_ending = !is_broken;
    while (!guest->is_shut && (guest->out.size > 0 || guest->is_ending)) {
        guest->in.size = 0;
        if (!transfer(flow) && !wait_for_sides(flow, WAIT_FOREVER))
            break;
    }

    Wait wait = wait_for(LINGER);

    if (is_broken) {
        socket_wait_delivered(guest->fd, wait);
        side_reset(guest);
    }
    while (!is_broken && !guest->has_ended && !wait_is_over(wait)) {
        guest->in.size = 0;
        if (!side_fill(guest) && !wait_for_sides(flow, wait))
            break;
    }
}

void pump(Flow *flow, Step *step, void *state)
{
    StepResult result;

    while ((result = flow->guest.is_broken || flow->is_cut ? STEP_BROKEN : step(flow, state)) < STEP_DONE) {
        if (!transfer(flow) && result == STEP_IDLE && !wait_for_sides(flow, WAIT_FOREVER))
            break;
    }
    pump_finish(flow, result != STEP_DONE);
}
