#include "control/managed.h"

#include "control/internal.h"

static int refuse(const ManagedRecord *record, Error *err)
{
    error_set(err, ERROR_CONFLICT, "the %s \"%s\" belongs to the %s: change that in Kubernetes",
              MANAGED_KIND_NAMES[record->kind], record->name, record->owner);
    error_add_detail(err, "managed_by", "%s", record->owner);
    return -1;
}

int managed_check(const Caller *caller, ManagedKind kind, const char *name, Error *err)
{
    AUTO_RECORD(managed_record) ManagedRecord record = {0};

    if (caller->is_controller)
        return 0;

    int found = store_find_managed(caller->control->store, caller->tenant.text, kind, name, &record, err);

    return found > 0 ? refuse(&record, err) : found;
}

int managed_check_tenant(Database *store, const char *tenant, Error *err)
{
    AUTO_RECORDS Records records = {0};

    if (store_list_managed(store, tenant, &records, err) < 0)
        return -1;
    return records.count > 0 ? refuse(records.items, err) : 0;
}
