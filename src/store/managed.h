/* What Kubernetes resources own, and how far the controller has got with each. The conventions are records.h's. */
#pragma once

#include "store/records.h"

typedef enum {
    MANAGED_TEMPLATE,
    MANAGED_POOL,
    MANAGED_SECRET,
    MANAGED_KINDS,
} ManagedKind;

extern const char *const MANAGED_KIND_NAMES[MANAGED_KINDS + 1];

typedef struct {
    Id tenant;
    ManagedKind kind;
    char *name;
    char *owner;       /* as in "WarmPool team-a/python" */
    Id version;        /* a digest of what the owner asked for, which the rest is about */
    Id build;          /* a template's latest */
    Id result;         /* the release or the secret, once it is made */
    char *failure;     /* of the last attempt, or null while none is due */
    int64_t failures;  /* in a row */
    int64_t failed_at; /* by the controller's clock */
    int64_t created_at;
} ManagedRecord;

DECLARE_RECORD(ManagedRecord, managed_record, MANAGED)
int store_find_managed(Database *store, const char *tenant, ManagedKind kind, const char *name, ManagedRecord *record,
                       Error *err);
/* A null tenant lists all. */
int store_list_managed(Database *store, const char *tenant, Records *records, Error *err);
int store_delete_managed(Database *store, const ManagedRecord *record, Error *err);

/* Lists the worker that runs the build, if its lease runs. */
int store_find_builder(Database *store, const char *build, Records *workers, Error *err);
