/* The work that no request asks for: timers, dead VMs, forgetting old records, and booting the base template. */
#include "base/log.h"
#include "control/building.h"
#include "control/templates.h"

enum {
    TICK = 500,
    PRUNE_INTERVAL = 10 * 60 * 1000,
    RECORDS_KEPT_FOR = 24 * 60 * 60 * 1000,
    WARM_RETRY = 10 * 1000,
};

/* A worker notices a dead machine by itself, so a death only brings the next tick forward. */
static void *keep_house(void *argument)
{
    Control *control = argument;
    Wait until_prune = control_wait(control, 0);
    Error err;

    while (!control->is_stopping) {
        node_wait_for_death(control->node, control_wait(control, TICK), &err);
        registry_each(control, timers_tick, NULL);
        if (wait_is_over(until_prune)) {
            sql_reserve_room(control->store);
            if (store_prune(control->store, clock_wall() - RECORDS_KEPT_FOR, &err) < 0 ||
                builds_prune(control, &err) < 0)
                log_warning("cannot forget old records: %s", err.message);
            until_prune = control_wait(control, PRUNE_INTERVAL);
        }
    }
    return NULL;
}

static int boot_base_template(Control *control, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord template = {0};

    if (template_resolve(&(Caller){.control = control, .tenant = id_of(SYSTEM_TENANT)}, BASE_TEMPLATE, &template, err) <
        0)
        return -1;

    Shape shape = template_default_shape(control, &template);
    WarmUp warm_up = warm_up_of(template.config);
    AUTO(snapshot_unref) Snapshot *snapshot = node_boot_snapshot(control->node, &shape, &warm_up, err);

    return snapshot ? 0 : -1;
}

static void *warm(void *argument)
{
    Control *control = argument;
    bool is_ready = false;
    Error err;

    do {
        is_ready = boot_base_template(control, &err) == 0;
        if (!is_ready) {
            error_wrap(&err, "cannot boot the base template");
            log_error("%s", err.message);
        }

        LOCK(&control->lock);

        control->is_ready = is_ready;
        control->unready = err;
    } while (!is_ready && wait_pause(WARM_RETRY, wait_or_cancel(WAIT_FOREVER, control->stop_fd), &err) == 0);
    if (is_ready)
        log_info("ready");
    return NULL;
}

int housekeeping_start(Control *control, Error *err)
{
    static void *(*const services[SERVICES_MAX])(void *) = {keep_house, warm, pools_keep_filled, collector_run,
                                                            audit_expire};

    for (; control->service_count < SERVICES_MAX; control->service_count++) {
        if (thread_start(&control->services[control->service_count], services[control->service_count], control, err) <
            0)
            return -1;
    }
    return 0;
}
