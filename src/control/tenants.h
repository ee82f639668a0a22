/* Tenants, their limits and their end. Only the operator may call these. */
#pragma once

#include "control/control.h"

#define KEEP_LIMIT (-2)

/* Each is a number, NO_LIMIT or KEEP_LIMIT. */
typedef struct {
    int64_t sandboxes, memory_mib, storage_mib;
} TenantAmounts;

/* Makes the tenant if it is new. A limit below what it uses takes nothing away, and allows nothing more. */
int tenant_set(const Caller *caller, const char *id, const TenantAmounts *limits, TenantRecord *record, Error *err);
int tenant_get(const Caller *caller, const char *id, TenantRecord *record, Error *err);
int tenant_list(const Caller *caller, Records *records, Error *err);
int tenant_usage(const Caller *caller, const TenantRecord *record, TenantAmounts *usage, Error *err);
/* Its keys stop working at once. The tenant is gone when all that it owned is. */
int tenant_erase(const Caller *caller, const char *id, TenantRecord *record, Error *err);

/* For the command line and the controller too. */
int tenant_ensure(Database *store, const char *id, TenantRecord *record, Error *err);
int quota_check_pools(Database *store, const char *id, Error *err);
