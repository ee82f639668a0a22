/* Deletes, one tenant at a time, the chunks that nothing refers to and the tenants that are being erased. */
#include "control/collector.h"
#include "base/log.h"
#include "base/text.h"
#include "control/artifacts.h"
#include "control/building.h"
#include "control/sandboxes.h"
#include "store/templates.h"

enum {
    GATHER_TIME = 1000, /* so that many deletions make one sweep */
    RETRY_AFTER = 60 * 1000,
    ERASE_BATCH = 128,
};

void collector_request(Control *control, const Id *tenant)
{
    LOCK(&control->lock);

    if (!strings_contain(&control->untidy, tenant->text))
        strings_add(&control->untidy, tenant->text);
    notifier_notify(&control->untidy_changed);
}

/* Were a deletion undone by a loss of power, its snapshot would come back without its chunks. */
static int list_roots(void *store, const char *tenant, Strings *manifests, Error *err)
{
    return store_snapshot_manifests(store, tenant, manifests, err) < 0 ? -1 : sql_make_durable(store, err);
}

static int collect(Control *control, const char *tenant, Error *err)
{
    uint64_t size;
    int64_t artifacts;

    if (vault_collect(control->vault, tenant, list_roots, control->store, &size, err) < 0)
        return -1;

    /* Else one that is added just now would be left out, and later taken off all the same. */
    LOCK(&control->artifacts_lock);

    if (store_measure_artifacts(control->store, tenant, &artifacts, err) < 0)
        return -1;
    return store_count_stored(control->store, tenant, (int64_t)size + artifacts, false, err);
}

int collector_evict(Control *control, const Id *tenant, Error *err)
{
    Caller caller = {.control = control, .tenant = *tenant};
    AUTO_RECORDS Records sandboxes = {0};

    if (sandbox_list(&caller, &(SandboxFilter){0}, &(Page){.limit = ERASE_BATCH}, &sandboxes, err) < 0)
        return -1;
    for (size_t i = 0; i < sandboxes.count; i++) {
        AUTO_RECORD(operation_record) OperationRecord operation = {0};

        /* One that is refused is tried again in the next round. */
        sandbox_act(&caller, ((SandboxRecord *)sandboxes.items)[i].id.text, ACTION_DELETE, NULL, &operation, err);
    }
    return builds_interrupt(control, tenant) || sandboxes.count > 0;
}

int collector_drop_snapshots(Control *control, const Id *tenant, Strings *ids, Error *err)
{
    AUTO_RECORDS Records steps = {0};

    if (store_snapshot_ids(control->store, tenant->text, ids, err) < 0 ||
        store_list_cached_steps(control->store, tenant->text, &steps, err) < 0)
        return -1;
    for (size_t i = 0; i < steps.count; i++)
        strings_add(ids, ((CachedStep *)steps.items)[i].result.text);
    for (size_t i = 0; i < ids->count; i++) {
        Id id = id_of(ids->items[i]);

        node_drop_snapshot(control->node, &id);
    }
    return 0;
}

int collector_forget_tenant(Control *control, const Id *tenant, Error *err)
{
    if (audit_forget(control, tenant->text, INT64_MAX, err) < 0 ||
        store_delete_tenant(control->store, tenant->text, err) < 0)
        return -1;
    log_info("tenant %s is erased", tenant->text);
    return 0;
}

static int erase(Control *control, const Id *tenant, Error *err)
{
    AUTO_STRINGS Strings snapshots = {0};
    int is_busy = collector_evict(control, tenant, err);

    if (is_busy > 0)
        collector_request(control, tenant);
    if (is_busy != 0)
        return MIN(is_busy, 0);
    if (collector_drop_snapshots(control, tenant, &snapshots, err) < 0 ||
        vault_erase(control->vault, tenant->text, err) < 0)
        return -1;
    return collector_forget_tenant(control, tenant, err);
}

Strings collector_take_requests(Control *control)
{
    LOCK(&control->lock);
    Strings requests = control->untidy;

    control->untidy = (Strings){0};
    return requests;
}

/* Those that fail are added to `failed`. */
static void tidy(Control *control, const Strings *tenants, Strings *failed)
{
    for (size_t i = 0; i < tenants->count && !control->is_stopping; i++) {
        TenantRecord tenant = {0};
        Error err;
        int result = store_find_tenant(control->store, tenants->items[i], &tenant, &err);

        if (result > 0)
            result = tenant.is_erasing ? erase(control, &tenant.id, &err) : collect(control, tenant.id.text, &err);
        if (result < 0 && !strings_contain(failed, tenants->items[i])) {
            log_warning("cannot tidy the storage of tenant %s: %s", tenants->items[i], err.message);
            strings_add(failed, tenants->items[i]);
        }
    }
}

void *collector_run(void *argument)
{
    Control *control = argument;
    AUTO_LISTENER Listener listener = {0};
    AUTO_RECORDS Records tenants = {0};
    AUTO_STRINGS Strings failed = {0};
    Error err;

    if (listener_open(&listener, &control->untidy_changed, &err) < 0 ||
        (!control->config.bucket && store_list_tenants(control->store, &tenants, &err) < 0)) {
        log_error("no storage will be collected: %s", err.message);
        return NULL;
    }
    if (control->config.bucket) {
        chores_run(control, &listener);
        return NULL;
    }
    /* An earlier server may have been stopped before it got to them. */
    for (size_t i = 0; i < tenants.count; i++)
        collector_request(control, &((TenantRecord *)tenants.items)[i].id);
    while (!control->is_stopping) {
        bool is_retry = listener_wait(&listener, control_wait(control, RETRY_AFTER), &err) < 0;

        wait_any(NULL, 0, control_wait(control, GATHER_TIME), &err);

        AUTO_STRINGS Strings requests = is_retry ? failed : collector_take_requests(control);

        if (is_retry)
            failed = (Strings){0};
        tidy(control, &requests, &failed);
        if (!control->is_stopping && artifacts_collect(control, &err) < 0)
            log_warning("cannot collect images: %s", err.message);
    }
    return NULL;
}
