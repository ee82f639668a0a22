#include "control/tenants.h"

#include <inttypes.h>

#include "base/text.h"
#include "control/internal.h"
#include "control/managed.h"

static int check_operator(const Caller *caller, Error *err)
{
    return caller->is_operator ? 0 : error_set(err, ERROR_FORBIDDEN, "only the operator's key can manage tenants");
}

static int find(Database *store, const char *id, TenantRecord *record, Error *err)
{
    int found = store_find_tenant(store, id, record, err);

    return found == 0 ? error_set(err, ERROR_NOT_FOUND, "tenant \"%.80s\" not found (berth tenant ls)", id)
                      : MIN(found, 0);
}

static int find_active(Database *store, const char *id, TenantRecord *record, Error *err)
{
    if (find(store, id, record, err) < 0)
        return -1;
    return record->is_erasing ? error_set(err, ERROR_CONFLICT, "tenant %s is being erased", id) : 0;
}

int tenant_ensure(Database *store, const char *id, TenantRecord *record, Error *err)
{
    if (!id_is_valid(id, ""))
        return error_set(err, ERROR_INVALID, "a tenant's name has 1 to %d letters, digits, \"_\" and \"-\"",
                         ID_MAX - 1);
    return store_add_tenant(store, id, err) < 0 ? -1 : find_active(store, id, record, err);
}

int tenant_set(const Caller *caller, const char *id, const TenantAmounts *limits, TenantRecord *record, Error *err)
{
    Database *store = caller->control->store;
    AUTO(sql_rollback) Database *transaction = check_operator(caller, err) < 0 ? NULL : sql_begin(store, err);

    if (!transaction || tenant_ensure(store, id, record, err) < 0)
        return -1;
    record->max_sandboxes = limits->sandboxes == KEEP_LIMIT ? record->max_sandboxes : limits->sandboxes;
    record->max_memory_mib = limits->memory_mib == KEEP_LIMIT ? record->max_memory_mib : limits->memory_mib;
    record->max_storage_mib = limits->storage_mib == KEEP_LIMIT ? record->max_storage_mib : limits->storage_mib;
    return table_put(store, &TENANTS, record, err) < 0 || sql_commit(TAKE(transaction), err) < 0
               ? -1
               : sql_make_durable(store, err);
}

int tenant_get(const Caller *caller, const char *id, TenantRecord *record, Error *err)
{
    return check_operator(caller, err) < 0 ? -1 : find(caller->control->store, id, record, err);
}

int tenant_list(const Caller *caller, Records *records, Error *err)
{
    return check_operator(caller, err) < 0 ? -1 : store_list_tenants(caller->control->store, records, err);
}

int tenant_usage(const Caller *caller, const TenantRecord *record, TenantAmounts *usage, Error *err)
{
    usage->storage_mib = (int64_t)howmany((uint64_t)record->stored_bytes, MIB);
    return store_tenant_usage(caller->control->store, record->id.text, &usage->sandboxes, &usage->memory_mib, err);
}

int tenant_erase(const Caller *caller, const char *id, TenantRecord *record, Error *err)
{
    Database *store = caller->control->store;

    if (tenant_get(caller, id, record, err) < 0)
        return -1;
    if (text_equal(id, DEFAULT_TENANT))
        return error_set(err, ERROR_PRECONDITION,
                         "the tenant \"" DEFAULT_TENANT "\" is the operator's own, and cannot be erased");
    if (managed_check_tenant(store, id, err) < 0 || store_begin_erasing(store, id, err) < 0 ||
        sql_make_durable(store, err) < 0)
        return -1;
    record->is_erasing = true;
    collector_request(caller->control, &record->id);
    return 0;
}

static int check_amounts(const TenantRecord *tenant, int64_t sandboxes, int64_t memory_mib, Error *err)
{
    if (tenant->max_sandboxes != NO_LIMIT && sandboxes > tenant->max_sandboxes)
        return error_set(err, ERROR_QUOTA, "tenant %s may have at most %" PRId64 " sandboxes", tenant->id.text,
                         tenant->max_sandboxes);
    if (tenant->max_memory_mib != NO_LIMIT && memory_mib > tenant->max_memory_mib)
        return error_set(err, ERROR_QUOTA,
                         "tenant %s may use at most %" PRId64 " MiB of memory, and this would make it %" PRId64,
                         tenant->id.text, tenant->max_memory_mib, memory_mib);
    return 0;
}

int quota_check(Database *store, const char *id, bool is_new, Error *err)
{
    TenantRecord tenant = {0};
    int64_t sandboxes, memory_mib;

    if (find_active(store, id, &tenant, err) < 0)
        return -1;
    if (tenant.max_sandboxes == NO_LIMIT && tenant.max_memory_mib == NO_LIMIT)
        return 0;
    return store_tenant_usage(store, id, &sandboxes, &memory_mib, err) < 0
               ? -1
               : check_amounts(&tenant, is_new ? sandboxes : 0, memory_mib, err);
}

/* Together, a tenant's pools may hold as much as its sandboxes may. */
int quota_check_pools(Database *store, const char *id, Error *err)
{
    AUTO_RECORDS Records pools = {0};
    TenantRecord tenant = {0};
    int64_t replicas = 0, memory_mib = 0;

    if (find_active(store, id, &tenant, err) < 0 || store_list_pools(store, id, &pools, err) < 0)
        return -1;
    for (size_t i = 0; i < pools.count; i++) {
        const PoolRecord *pool = (PoolRecord *)pools.items + i;

        replicas += pool->replicas;
        memory_mib += pool->replicas * pool->memory_mib;
    }
    return check_amounts(&tenant, replicas, memory_mib, err);
}

int quota_charge_storage(Database *store, const char *id, uint64_t bytes, Error *err)
{
    TenantRecord tenant = {0};

    if (store_count_stored(store, id, (int64_t)bytes, true, err) < 0 || find_active(store, id, &tenant, err) < 0)
        return -1;
    if (tenant.max_storage_mib != NO_LIMIT && (uint64_t)tenant.stored_bytes > (uint64_t)tenant.max_storage_mib * MIB)
        return error_set(err, ERROR_QUOTA, "tenant %s may store at most %" PRId64 " MiB", id, tenant.max_storage_mib);
    return 0;
}

int quota_storage_left(Database *store, const char *id, uint64_t *bytes, Error *err)
{
    TenantRecord tenant = {0};

    if (find_active(store, id, &tenant, err) < 0)
        return -1;

    uint64_t limit = tenant.max_storage_mib == NO_LIMIT ? UINT64_MAX : (uint64_t)tenant.max_storage_mib * MIB;

    *bytes = limit - MIN(limit, (uint64_t)tenant.stored_bytes);
    return 0;
}
