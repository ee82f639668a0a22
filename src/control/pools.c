#include "control/pools.h"

#include "base/host.h"
#include "base/log.h"
#include "base/text.h"
#include "control/managed.h"
#include "control/membership.h"
#include "control/snapshots.h"
#include "control/start.h"
#include "control/templates.h"
#include "control/tenants.h"

enum {
    REVIEW_INTERVAL = 1000,
    RETRY_AFTER = 15 * 1000,
    HEADROOM_MIB = 512, /* beyond the reserve, without which no pool grows */
};

/* Keyed by what it was restored from, so a create never gets one from a template that has since been rebuilt. */
struct Spare {
    LIST_ENTRY(Spare) link;
    Id tenant, source;
    Machine *machine;
    bool is_wanted;
};

static MachineSize size_of(const PoolRecord *record)
{
    return (MachineSize){(uint32_t)record->vcpus, (uint32_t)record->memory_mib, (uint32_t)record->disk_mib};
}

static int resolve(Control *control, const PoolRecord *record, Source *source, Error *err)
{
    return source_resolve(&(Caller){.control = control, .tenant = record->tenant}, record->template, size_of(record),
                          source, err);
}

char *pool_name(const char *template)
{
    return text_printf("%s%s", template,
                       strpbrk(template, ":@") || id_is_valid(template, SNAPSHOT_PREFIX) ? "" : ":latest");
}

int pool_set(const Caller *caller, const char *template, int64_t replicas, MachineSize size, PoolRecord *record,
             Error *err)
{
    Control *control = caller->control;
    AUTO_SOURCE Source source = {0};

    *record = (PoolRecord){caller->tenant,  pool_name(template), replicas,     size.vcpus,
                           size.memory_mib, size.disk_mib,       clock_wall(), NULL};
    if (replicas < 0 || replicas > POOL_REPLICAS_MAX)
        return error_field(err, ERROR_INVALID, "replicas", "replicas must be from 0 to %d", POOL_REPLICAS_MAX);
    if (resolve(control, record, &source, err) < 0)
        return -1;
    record->memory_mib = source.shape.size.memory_mib;

    AUTO(sql_rollback) Database *transaction = sql_begin(control->store, err);

    if (!transaction || managed_check(caller, MANAGED_POOL, record->template, err) < 0 ||
        table_put(control->store, &POOLS, record, err) < 0 ||
        quota_check_pools(control->store, caller->tenant.text, err) < 0 || sql_commit(TAKE(transaction), err) < 0)
        return -1;
    notifier_notify(&control->pools_changed);
    return 0;
}

int pool_get(const Caller *caller, const char *template, PoolRecord *record, Error *err)
{
    AUTO(free) char *name = pool_name(template);
    int found = store_find_pool(caller->control->store, caller->tenant.text, name, record, err);

    return found == 0 ? error_set(err, ERROR_NOT_FOUND, "there is no pool of \"%.300s\" (berth pool ls)", name)
                      : MIN(found, 0);
}

int pool_list(const Caller *caller, Records *records, Error *err)
{
    return store_list_pools(caller->control->store, caller->tenant.text, records, err);
}

int pool_delete(const Caller *caller, const char *template, PoolRecord *record, Error *err)
{
    if (pool_get(caller, template, record, err) < 0 || managed_check(caller, MANAGED_POOL, record->template, err) < 0 ||
        store_delete_pool(caller->control->store, caller->tenant.text, record->template, err) < 0)
        return -1;
    notifier_notify(&caller->control->pools_changed);
    return 0;
}

static bool fits(const Spare *spare, const Id *tenant, const Id *source)
{
    return text_equal(spare->tenant.text, tenant->text) && text_equal(spare->source.text, source->text) &&
           machine_is_alive(spare->machine);
}

static int64_t count_fitting(Control *control, const Id *tenant, const Id *source)
{
    LOCK(&control->lock);
    int64_t count = 0;

    for (const Spare *spare = LIST_FIRST(&control->spares); spare; spare = LIST_NEXT(spare, link))
        count += fits(spare, tenant, source);
    return count;
}

size_t pools_count_locked(const Control *control)
{
    size_t count = 0;

    for (const Spare *spare = LIST_FIRST(&control->spares); spare; spare = LIST_NEXT(spare, link))
        count++;
    return count;
}

int64_t pool_status(Control *control, const PoolRecord *record, MachineSize *size)
{
    AUTO_SOURCE Source source = {0};
    int64_t ready = 0;
    Error gone;

    *size = size_of(record);
    if (resolve(control, record, &source, &gone) < 0)
        return 0;
    *size = source.shape.size;

    Id id = source_id(control, &source);

    if (control->fleet)
        store_count_ready(control->store, record, &ready, &gone);
    else
        ready = count_fitting(control, &record->tenant, &id);
    return MIN(ready, record->replicas);
}

/* Takes out one that fits; with no tenant, any that is not wanted, or any at all. */
static Machine *take(Control *control, const Id *tenant, const Id *source, bool even_wanted)
{
    LOCK(&control->lock);

    for (Spare *spare = LIST_FIRST(&control->spares); spare; spare = LIST_NEXT(spare, link)) {
        if (tenant ? fits(spare, tenant, source) : even_wanted || !spare->is_wanted) {
            Machine *machine = spare->machine;

            LIST_REMOVE(spare, link);
            free(spare);
            return machine;
        }
    }
    return NULL;
}

Machine *pools_claim(Control *control, Sandbox *owner, const Source *source, const char *hostname)
{
    Id id = source_id(control, source);
    AUTO(machine_destroy) Machine *machine = take(control, &owner->tenant, &id, true);
    Error err;

    if (!machine)
        return NULL;
    if (egress_attach(owner, machine, &err) < 0 || machine_resume(machine, hostname, &err) < 0) {
        log_warning("a VM from a pool did not resume: %s", err.message);
        return NULL;
    }
    return TAKE(machine);
}

bool pools_shed(Control *control)
{
    AUTO(machine_destroy) Machine *machine = take(control, NULL, NULL, true);

    return machine != NULL;
}

static void unmark_all(Control *control)
{
    LOCK(&control->lock);

    for (Spare *spare = LIST_FIRST(&control->spares); spare; spare = LIST_NEXT(spare, link))
        spare->is_wanted = false;
}

/* Marks as many as are wanted here, and gives the number that it still lacks. */
static int64_t mark(Control *control, const PoolRecord *pool, const Id *source, int64_t wanted)
{
    LOCK(&control->lock);
    int64_t lacking = wanted;

    for (Spare *spare = LIST_FIRST(&control->spares); spare && lacking > 0; spare = LIST_NEXT(spare, link)) {
        if (!spare->is_wanted && fits(spare, &pool->tenant, source)) {
            spare->is_wanted = true;
            lacking--;
        }
    }
    return lacking;
}

/* Users' starts go first. */
static bool has_room(Control *control)
{
    bool has_memory = host_memory_available() > control->config.memory_reserve_mib + HEADROOM_MIB;
    bool fits_in = room_fits_spare(control);

    LOCK(&control->lock);

    return has_memory && fits_in && control->starting == 0 && TAILQ_EMPTY(&control->admissions) &&
           !control->is_stopping;
}

/*
 * A snapshot's processes must not run before it is claimed, so only a template with none is warmed. Its name here is
 * not the one that it booted with, so that taking a new name is warm too.
 */
static int add_spare(Control *control, const PoolRecord *pool, const Source *source, const Id *id, Error *err)
{
    bool is_template = !id_is_set(&source->snapshot.id) && !start_is_wanted(source->config);
    WarmUp warm_up = warm_up_of(source->config);
    AUTO(machine_destroy) Machine *machine = source_start(control, source, NULL, is_template ? "spare" : NULL, err);

    if (!machine || (is_template && machine_warm_up(machine, &warm_up, err) < 0) || machine_pause(machine, err) < 0)
        return -1;

    Spare *spare = allocate(sizeof *spare);

    *spare = (Spare){.tenant = pool->tenant, .source = *id, .machine = TAKE(machine), .is_wanted = true};

    LOCK(&control->lock);

    LIST_INSERT_HEAD(&control->spares, spare, link);
    return 0;
}

/* Gives 1 if it has added one. */
static int top_up(Control *control, const PoolRecord *pool, Error *err)
{
    AUTO_SOURCE Source source = {0};
    int64_t wanted = fleet_share_of(control, pool);
    int result = 0;

    if (wanted < 0 || resolve(control, pool, &source, err) < 0 ||
        quota_check_pools(control->store, pool->tenant.text, err) < 0)
        return 0;

    Id id = source_id(control, &source);

    if (mark(control, pool, &id, wanted) > 0 && has_room(control))
        result = add_spare(control, pool, &source, &id, err) < 0 ? -1 : 1;
    if (control->fleet)
        store_note_holding(control->store, control->worker_id.text, pool->tenant.text, pool->template,
                           MIN(count_fitting(control, &pool->tenant, &id), wanted), &(Error){0});
    return result;
}

/* Gives each pool that is short one more, and gives the time until the next review. */
static int64_t review(Control *control)
{
    AUTO_RECORDS Records pools = {0};
    bool has_added = false, has_failed = false;
    Error err;

    if (!fleet_has_lease(control) || store_list_pools(control->store, NULL, &pools, &err) < 0)
        return REVIEW_INTERVAL;
    unmark_all(control);
    for (size_t i = 0; i < pools.count; i++) {
        const PoolRecord *pool = (PoolRecord *)pools.items + i;
        int added = top_up(control, pool, &err);

        if (added < 0)
            log_warning("cannot fill the pool of %s: %s", pool->template, err.message);
        has_added |= added > 0;
        has_failed |= added < 0;
    }
    for (Machine *unwanted; (unwanted = take(control, NULL, NULL, false));)
        machine_destroy(unwanted);
    return has_added ? 0 : has_failed ? RETRY_AFTER : REVIEW_INTERVAL;
}

void *pools_keep_filled(void *argument)
{
    Control *control = argument;
    AUTO_LISTENER Listener listener = {0};
    Error err;

    if (listener_open(&listener, &control->pools_changed, &err) < 0) {
        log_error("no pool will be filled: %s", err.message);
        return NULL;
    }
    while (!control->is_stopping)
        listener_wait(&listener, control_wait(control, review(control)), &err);
    while (pools_shed(control))
        continue;
    return NULL;
}
