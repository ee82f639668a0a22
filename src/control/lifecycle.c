#include "base/text.h"
#include "control/internal.h"
#include "control/templates.h"

#define IN(state) (1U << SANDBOX_##state)

static Id hostname_of(const Id *sandbox)
{
    Id name = *sandbox;

    *strchr(name.text, '_') = '-';
    return name;
}

static int create(Job *job, Error *err)
{
    Shape shape = sandbox_shape(&job->next);
    WarmUp warm_up = warm_up_of(job->next.config);
    AUTO(snapshot_unref) Snapshot *snapshot = node_boot_snapshot(job->control->node, &shape, &warm_up, err);
    AUTO_ADMISSION Admission admission = {0};

    if (!snapshot || admission_enter(job->control, &admission, err) < 0 ||
        !(job->machine = machine_restore(job->control->node, &shape, snapshot, err)))
        return -1;
    return machine_greet(job->machine, hostname_of(&job->next.id).text, err);
}

static const Transition TRANSITIONS[] = {
    {ACTION_CREATE, IN(CREATING), SANDBOX_CREATING, SANDBOX_RUNNING, create},
    {ACTION_DELETE, ~0U, SANDBOX_DELETING, SANDBOX_DELETED, NULL},
};

const Transition *transition_find(Action action, SandboxState state)
{
    FOR_EACH (transition, TRANSITIONS) {
        if (transition->action == action && transition->from & 1U << state)
            return transition;
    }
    return NULL;
}
