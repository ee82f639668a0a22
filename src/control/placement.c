#include "control/placement.h"

#include "control/pools.h"

enum {
    CANDIDATES_MAX = 8,
};

int placement_for_create(Database *store, const char *tenant, const char *template, Records *workers, Error *err)
{
    AUTO(free) char *name = pool_name(template);

    if (store_rank_workers(store, tenant, name, CANDIDATES_MAX, workers, err) < 0)
        return -1;
    if (workers->count == 0)
        return 0;
    /* Else a burst of creates would all go for one warm VM. The worker soon writes the true number again. */
    return MIN(store_take_from_holding(store, ((WorkerRecord *)workers->items)->id.text, tenant, name, err), 0);
}

int placement_for_sandbox(Database *store, const char *sandbox, Records *workers, Error *err)
{
    AUTO_RECORD(sandbox_record) SandboxRecord record = {0};

    if (store_locate_sandbox(store, sandbox, &record, err) < 0 ||
        store_find_live_worker(store, record.worker.text, workers, err) < 0)
        return -1;
    return workers->count > 0 ? 1
                              : store_list_staying_workers(store, record.runtime.text, CANDIDATES_MAX, workers, err);
}

int placement_for_worker(Database *store, const char *worker, Records *workers, Error *err)
{
    return store_find_live_worker(store, worker, workers, err);
}

int placement_for_any(Database *store, Records *workers, Error *err)
{
    return store_list_staying_workers(store, NULL, CANDIDATES_MAX, workers, err);
}
