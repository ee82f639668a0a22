#include "store/managed.h"

#include "store/fleet.h"
#include "store/internal.h"

const char *const MANAGED_KIND_NAMES[MANAGED_KINDS + 1] = {"template", "pool", "secret"};

static const Column MANAGED_COLUMNS[] = {
    COLUMN(ManagedRecord, tenant, ID),         ENUM_COLUMN(ManagedRecord, kind, MANAGED_KIND_NAMES),
    COLUMN(ManagedRecord, name, TEXT),         COLUMN(ManagedRecord, owner, TEXT),
    COLUMN(ManagedRecord, version, ID),        COLUMN(ManagedRecord, build, ID),
    COLUMN(ManagedRecord, result, ID),         COLUMN(ManagedRecord, failure, TEXT),
    COLUMN(ManagedRecord, failures, NUMBER),   COLUMN(ManagedRecord, failed_at, NUMBER),
    COLUMN(ManagedRecord, created_at, NUMBER),
};

const Table MANAGED = TABLE("managed", ManagedRecord, MANAGED_COLUMNS, 3);

int store_find_managed(Database *store, const char *tenant, ManagedKind kind, const char *name, ManagedRecord *record,
                       Error *err)
{
    return table_find(store, &MANAGED, "WHERE tenant = $1 AND kind = $2 AND name = $3",
                      VALUES(TEXT(tenant), TEXT(MANAGED_KIND_NAMES[kind]), TEXT(name)), record, err);
}

int store_list_managed(Database *store, const char *tenant, Records *records, Error *err)
{
    return table_list(store, &MANAGED, "WHERE tenant = COALESCE($1, tenant) ORDER BY tenant, kind, name",
                      VALUES(TEXT(tenant)), records, err);
}

int store_delete_managed(Database *store, const ManagedRecord *record, Error *err)
{
    return change(store, "DELETE FROM managed WHERE tenant = $1 AND kind = $2 AND name = $3",
                  VALUES(TEXT(record->tenant.text), TEXT(MANAGED_KIND_NAMES[record->kind]), TEXT(record->name)), err);
}

int store_find_builder(Database *store, const char *build, Records *workers, Error *err)
{
    return table_list(store, &WORKERS,
                      "WHERE id = (SELECT worker FROM builds WHERE id = $1) AND lease_until >= now_ms()",
                      VALUES(TEXT(build)), workers, err);
}
