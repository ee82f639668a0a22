/*
 * Starts take turns, since beyond a few per processor they would only slow each other down. The next is the oldest of
 * the tenants who have the fewest under way. A guest takes memory as it touches it, so what counts is what the host has
 * left rather than what was promised.
 */
#include <inttypes.h>
#include <sys/sysinfo.h>

#include "base/host.h"
#include "base/text.h"
#include "control/internal.h"

enum {
    STARTS_PER_PROCESSOR = 4,
    MEMORY_TIMEOUT = 20 * 1000,
    MEMORY_RECHECK = 250,
};

typedef enum {
    ADMITTED,
    NOT_YET,
    SHORT_OF_MEMORY,
} Verdict;

static size_t count_starting_locked(const Control *control, const Id *tenant)
{
    size_t count = 0;

    for (const Admission *other = LIST_FIRST(&control->admitted); other; other = LIST_NEXT(other, admitted))
        count += text_equal(other->tenant.text, tenant->text);
    return count;
}

static bool is_next_locked(const Control *control, const Admission *admission)
{
    size_t own = count_starting_locked(control, &admission->tenant);
    bool is_older = true;

    for (const Admission *other = TAILQ_FIRST(&control->admissions); other; other = TAILQ_NEXT(other, link)) {
        if (other == admission)
            is_older = false;
        else if (count_starting_locked(control, &other->tenant) < own + is_older)
            return false;
    }
    return true;
}

static Verdict try_to_enter(Control *control, Admission *admission)
{
    uint64_t available = host_memory_available();
    size_t most = (size_t)get_nprocs() * STARTS_PER_PROCESSOR;

    LOCK(&control->lock);

    if (available < control->config.memory_reserve_mib + (control->starting + 1) * START_COST_MIB)
        return SHORT_OF_MEMORY;
    if (control->starting >= most || !is_next_locked(control, admission))
        return NOT_YET;
    control->starting++;
    LIST_INSERT_HEAD(&control->admitted, admission, admitted);
    admission->control = control;
    return ADMITTED;
}

static void set_waiting(Control *control, Admission *admission, bool is_waiting)
{
    LOCK(&control->lock);

    if (is_waiting) {
        TAILQ_INSERT_TAIL(&control->admissions, admission, link);
    } else {
        TAILQ_REMOVE(&control->admissions, admission, link);
        notifier_notify(&control->changed);
    }
}

int admission_enter(Control *control, const Sandbox *owner, Admission *admission, Error *err)
{
    TIMED(PHASE_ADMISSION);
    AUTO_LISTENER Listener listener = {0};
    Wait for_memory = wait_for(MEMORY_TIMEOUT);
    Verdict verdict;

    if (listener_open(&listener, &control->changed, err) < 0)
        return -1;
    admission->tenant = owner ? owner->tenant : id_of(SYSTEM_TENANT);
    set_waiting(control, admission, true);
    while ((verdict = try_to_enter(control, admission)) == NOT_YET ||
           (verdict == SHORT_OF_MEMORY && !wait_is_over(for_memory))) {
        if (verdict == NOT_YET || !pools_shed(control))
            listener_wait(&listener, wait_for(MEMORY_RECHECK), err);
    }
    set_waiting(control, admission, false);
    if (verdict == ADMITTED)
        return 0;
    return error_set(err, ERROR_CAPACITY,
                     "the machine has %" PRIu64 " MiB of memory available, and keeps %" PRIu64 " in reserve",
                     host_memory_available(), control->config.memory_reserve_mib);
}

void admission_leave(Admission *admission)
{
    if (!admission->control)
        return;

    Control *control = TAKE(admission->control);

    LOCK(&control->lock);

    control->starting--;
    LIST_REMOVE(admission, admitted);
    notifier_notify(&control->changed);
}
