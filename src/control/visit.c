#include "control/internal.h"

enum {
    START_TIMEOUT = 170 * 1000,
};

static bool will_run_locked(const Sandbox *sandbox)
{
    return sandbox->record.state == SANDBOX_CREATING;
}

int sandbox_check_usable(Sandbox *sandbox, Error *err)
{
    LOCK(&sandbox->lock);

    return sandbox->record.state == SANDBOX_RUNNING || will_run_locked(sandbox)
               ? 0
               : sandbox_not_running(&sandbox->record, err);
}

int visit_try(Sandbox *sandbox, Visit *visit, Error *err)
{
    LOCK(&sandbox->lock);

    if (sandbox->record.state != SANDBOX_RUNNING)
        return will_run_locked(sandbox) ? 1 : sandbox_not_running(&sandbox->record, err);
    /* The worker is about to say why. */
    if (!machine_is_alive(sandbox->machine))
        return 1;
    *visit = (Visit){sandbox_ref(sandbox), machine_ref(sandbox->machine), json_incref(sandbox->record.config)};
    return 0;
}

int visit_open(const Caller *caller, const char *sandbox_id, Visit *visit, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, sandbox_id, err);
    AUTO_LISTENER Listener listener = {0};
    Wait wait = control_wait(caller->control, START_TIMEOUT);
    int result = -1;

    while (sandbox && (result = visit_try(sandbox, visit, err)) > 0) {
        if ((listener.notifier ? listener_wait(&listener, wait, err)
                               : listener_open(&listener, &sandbox->changed, err)) < 0)
            return error_set(err, ERROR_UNAVAILABLE, "sandbox %s is not running yet", sandbox_id);
    }
    return result;
}

void visit_close(Visit *visit)
{
    if (!visit->sandbox)
        return;
    json_decref(visit->config);
    machine_unref(visit->machine);
    sandbox_unref(visit->sandbox);
    *visit = (Visit){0};
}

const char *visit_user(const Visit *visit, const char *user)
{
    return user ? user : json_get_text(visit->config, "user");
}
