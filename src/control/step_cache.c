#include "control/step_cache.h"

#include "control/internal.h"
#include "store/builds.h"

enum {
    STEPS_MAX = 256,
    NODE_SHARES = 2, /* one tenant's steps may have one of these of the node's cache */
};

static int drop(Control *control, const CachedStep *step, Error *err)
{
    node_drop_snapshot(control->node, &step->result);
    return store_delete_cached_step(control->store, step, err);
}

Snapshot *step_cache_find(const Caller *caller, const Id *key, Id *id)
{
    Control *control = caller->control;
    CachedStep step = {0};
    Error ignored;

    if (store_find_cached_step(control->store, caller->tenant.text, key->text, &step, &ignored) <= 0)
        return NULL;

    /* The node lets snapshots go when it needs the room, and when the host restarts. */
    Snapshot *snapshot = node_load_snapshot(control->node, &step.result, NULL, &ignored);

    step.used_at = clock_wall();
    if (snapshot)
        table_put(control->store, &CACHED_STEPS, &step, &ignored);
    *id = step.result;
    return snapshot;
}

int step_cache_trim(Control *control, const Id *tenant, uint64_t room, Error *err)
{
    AUTO_RECORDS Records steps = {0};
    uint64_t total = 0;

    if (store_list_cached_steps(control->store, tenant->text, &steps, err) < 0)
        return -1;
    for (size_t i = 0; i < steps.count; i++) {
        const CachedStep *step = (CachedStep *)steps.items + i;

        total += (uint64_t)step->size;
        if ((total >= room || i >= STEPS_MAX) && drop(control, step, err) < 0)
            return -1;
    }
    return 0;
}

static int replace(Control *control, const CachedStep *step, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(control->store, err);
    CachedStep old = {0};

    if (!transaction || store_find_cached_step(control->store, step->tenant.text, step->key.text, &old, err) < 0 ||
        table_put(control->store, &CACHED_STEPS, step, err) < 0 || sql_commit(TAKE(transaction), err) < 0)
        return -1;
    node_drop_snapshot(control->node, &old.result);
    return 0;
}

int step_cache_add(const Caller *caller, const Id *key, const Id *id, uint64_t size, Error *err)
{
    Control *control = caller->control;
    uint64_t quota;

    if (quota_storage_left(control->store, caller->tenant.text, &quota, err) < 0 ||
        replace(control, &(CachedStep){caller->tenant, *key, *id, (int64_t)size, clock_wall()}, err) < 0) {
        node_drop_snapshot(control->node, id);
        return -1;
    }
    return step_cache_trim(control, &caller->tenant, MIN(quota, control->config.node.cache_size / NODE_SHARES), err);
}
