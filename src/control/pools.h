/*
 * A pool keeps VMs of one template and size restored, warmed and paused, for one tenant's creates. They hold nothing of
 * anyone's, so they are not in the records: they end with the server, and give way when memory is short.
 */
#pragma once

#include "control/control.h"

enum {
    POOL_REPLICAS_MAX = 256,
};

/* A size's 0 is the default. A tenant has one pool for a template. */
int pool_set(const Caller *caller, const char *template, int64_t replicas, MachineSize size, PoolRecord *record,
             Error *err);
int pool_get(const Caller *caller, const char *template, PoolRecord *record, Error *err);
int pool_list(const Caller *caller, Records *records, Error *err);
int pool_delete(const Caller *caller, const char *template, PoolRecord *record, Error *err);

/* How many are ready, and at what size. */
int64_t pool_status(Control *control, const PoolRecord *record, MachineSize *size);

/* "base" and "base:latest" are one pool. The caller frees it. */
char *pool_name(const char *template);
