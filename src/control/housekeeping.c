/* The work that no request asks for: noticing dead VMs, forgetting old records, and booting the base template. */
#include "base/log.h"
#include "base/text.h"
#include "control/internal.h"
#include "control/templates.h"

enum {
    PRUNE_INTERVAL = 10 * 60 * 1000,
    RECORDS_KEPT_FOR = 24 * 60 * 60 * 1000,
    WARM_RETRY = 10 * 1000,
};

static bool has_machine(Sandbox *sandbox, const Id *machine)
{
    LOCK(&sandbox->lock);

    return text_equal(sandbox->record.machine.text, machine->text);
}

static void report_death(Sandbox *sandbox, void *machine)
{
    if (has_machine(sandbox, machine))
        worker_wake(sandbox);
}

static void *keep_house(void *argument)
{
    Control *control = argument;
    Wait until_prune = control_wait(control, 0);
    Error err;
    Id machine;

    while (!control->is_stopping) {
        if (node_wait_for_death(control->node, &machine, until_prune, &err) == 0)
            registry_each(control, report_death, &machine);
        if (wait_is_over(until_prune)) {
            if (store_prune(control->store, clock_wall() - RECORDS_KEPT_FOR, &err) < 0)
                log_warning("cannot forget old records: %s", err.message);
            until_prune = control_wait(control, PRUNE_INTERVAL);
        }
    }
    return NULL;
}

static int boot_base_template(Control *control, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord template = {0};

    if (template_resolve(&(Caller){control, id_of(DEFAULT_TENANT)}, BASE_TEMPLATE, &template, err) < 0)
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
    control->has_housekeeper = thread_start(&control->housekeeper, keep_house, control, err) == 0;
    control->has_warmer = control->has_housekeeper && thread_start(&control->warmer, warm, control, err) == 0;
    return control->has_warmer ? 0 : -1;
}
