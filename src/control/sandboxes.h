/* Making, finding and changing sandboxes. Each change gives an operation (operations.h). `key` may be null. */
#pragma once

#include "control/control.h"
#include "control/term.h"
#include "node/egress.h"

/* Everything is borrowed, and all but the template may be null or 0. */
typedef struct {
    const char *template, *name;
    json_t *env, *metadata;
    json_t *ingress; /* see ports.h */
    MachineSize size;
    json_t *lifecycle;      /* as idle.h reads it */
    json_t *network_policy; /* in place of the template's */
    int64_t max_lifetime;
    bool from_disk; /* of a snapshot: boot from its disk, without its memory */
    const Term *term;
} SandboxSpec;

int sandbox_create(const Caller *caller, const SandboxSpec *spec, const RequestKey *key, OperationRecord *operation,
                   Error *err);
/* For the actions that take no arguments. */
int sandbox_act(const Caller *caller, const char *id, Action action, const RequestKey *key, OperationRecord *operation,
                Error *err);

/* What is null or 0 stays. The size can change only while the sandbox is stopped, and its disk never. */
typedef struct {
    json_t *metadata, *lifecycle;
    MachineSize size;
    bool sets_policy;       /* which happens at once, as in sandbox_set_policy */
    json_t *network_policy; /* null is then the template's */
} SandboxChange;

int sandbox_update(const Caller *caller, const char *id, const SandboxChange *change, const RequestKey *key,
                   OperationRecord *operation, Error *err);
/* For a policy with one stage: sets its time, and restarts its clock. With no stages, it sets the term. */
int sandbox_set_timeout(const Caller *caller, const char *id, int64_t timeout, const RequestKey *key,
                        OperationRecord *operation, Error *err);
/* When the next idle stage is due if nothing uses the sandbox until then, or 0. */
int64_t sandbox_idle_deadline(const Caller *caller, const char *id);

/* Could a sandbox here have that size? */
int sandbox_check_size(const Caller *caller, MachineSize size, Error *err);

int sandbox_get(const Caller *caller, const char *id, SandboxRecord *record, Error *err);

/* Null lets everything through. A metadata value is matched as text, so "1" finds the number 1. */
typedef struct {
    const json_t *metadata;
    const char *state;
    bool (*accepts)(const void *context, const SandboxRecord *record);
    const void *context;
    bool from_oldest;
} SandboxFilter;

/* Up to page->limit records. */
int sandbox_list(const Caller *caller, const SandboxFilter *filter, const Page *page, Records *records, Error *err);

/* As the guest reports them. Sizes are bytes, and time is microseconds. */
typedef struct {
    int64_t vcpus, cpu_used, memory_max, memory_used, pids_max, pids_used, disk_max, disk_used, bytes_sent,
        bytes_received;
    EgressCounters gateway; /* as the gateway does */
} SandboxStats;

int sandbox_stats(const Caller *caller, const char *id, SandboxStats *stats, Error *err);
