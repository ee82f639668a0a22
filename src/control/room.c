#include "base/host.h"
#include "control/membership.h"

bool state_holds_memory(SandboxState state)
{
    return state != SANDBOX_STOPPING && state != SANDBOX_SUSPENDED && state != SANDBOX_STOPPED &&
           state != SANDBOX_FAILED && state != SANDBOX_DELETING && state != SANDBOX_DELETED;
}

static int64_t vms_that_memory_allows(const Control *control)
{
    return ((int64_t)host_memory_available() - (int64_t)control->config.memory_reserve_mib) / START_COST_MIB;
}

/* A pool's VMs give way to sandboxes. */
static int64_t left_locked(const Control *control, int64_t by_memory)
{
    int64_t by_count = (int64_t)control->fleet->config->sandboxes_max - (int64_t)control->occupants;
    int64_t spares = (int64_t)pools_count_locked(control);

    return MAX(MIN(by_count, by_memory + spares), 0);
}

static void set_locked(Sandbox *sandbox, bool takes_room)
{
    sandbox->control->occupants += (size_t)takes_room - (size_t)sandbox->takes_room;
    sandbox->takes_room = takes_room;
}

int room_take(Sandbox *sandbox, Error *err)
{
    Control *control = sandbox->control;

    if (!control->fleet)
        return 0;

    int64_t by_memory = vms_that_memory_allows(control);

    LOCK(&control->lock);

    if (!sandbox->takes_room && left_locked(control, by_memory) == 0)
        return error_set(err, ERROR_CAPACITY, "no worker has room for another sandbox");
    set_locked(sandbox, true);
    return 0;
}

void room_review_locked(Sandbox *sandbox)
{
    LOCK(&sandbox->control->lock);

    set_locked(sandbox, sandbox->is_registered && state_holds_memory(sandbox->record.state));
}

bool room_is_free(Control *control)
{
    int64_t by_memory = vms_that_memory_allows(control);

    LOCK(&control->lock);

    return left_locked(control, by_memory) > 0;
}

bool room_fits_spare(Control *control)
{
    LOCK(&control->lock);

    return !control->fleet || control->occupants + pools_count_locked(control) < control->fleet->config->sandboxes_max;
}

int64_t room_left(Control *control)
{
    int64_t by_memory = vms_that_memory_allows(control);

    LOCK(&control->lock);

    return control->is_ready && !control->fleet->is_leaving ? left_locked(control, by_memory) : 0;
}
