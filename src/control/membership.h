/* What the files that fleet.h lists share with the rest of this folder. All of it may be called on one machine too. */
#pragma once

#include "control/fleet.h"
#include "control/internal.h"
#include "store/fleet.h"

enum {
    FLEET_THREADS = 2,
};

struct Fleet {
    const FleetConfig *config;
    pthread_t threads[FLEET_THREADS];
    size_t thread_count;
    char *runtimes, *processor;
    _Atomic int64_t held_since; /* when the lease last began */
    atomic_bool is_leaving;
    atomic_bool has_doubts;   /* a write may have been made that seemed to fail */
    atomic_size_t onlookers;  /* requests that wait for an operation which has gone elsewhere */
    pthread_mutex_t adoption; /* taken before a sandbox's lock */
};

/* membership.c. These are in the order of a server's life. The first needs the store, and the second the node. */
int fleet_open(Control *control, Error *err);
int fleet_join(Control *control, Error *err);
int fleet_start(Control *control, Error *err);
void fleet_close(Control *control);

bool fleet_has_lease(const Control *control);
/* Also ends when the server stops. */
void fleet_wait_for_lease(Control *control);
/* After a failed write. If it may have been made, the records are soon read again. */
void fleet_note_failure(Control *control, const Error *why);
/* Has creates from this template or snapshot prefer this worker. It is only a hint, so it cannot fail. */
void fleet_note_holding(Control *control, const Id *tenant, const char *source);
/* How many of a pool's VMs are this worker's to keep, or -1 if the pool is not its team's. */
int64_t fleet_share_of(Control *control, const PoolRecord *pool);

/* adoption.c. For a sandbox that is not in the registry. A null tenant is any. */
Sandbox *adoption_find(Control *control, const Id *tenant, const char *id, Error *err);
bool action_seizes(Action action);
/* Takes a stranded sandbox from its lost worker, whose machine is then given up for good. */
Sandbox *adoption_seize(const Sandbox *stranded, Action action, Error *err);
int adoption_take_strays(Control *control, Error *err);
int adoption_report_losses(Control *control, Error *err);
/* Makes the registry agree with the records. */
int adoption_reconcile(Control *control, Error *err);

/* handover.c. In a transaction that writes the sandbox: fails unless it is still this worker's. */
int handover_fence_locked(Sandbox *sandbox, Error *err);
/* Forgets a sandbox that has gone elsewhere, and ends its VMs. */
void handover_evict(Sandbox *sandbox);
bool handover_is_due_locked(const Sandbox *sandbox);
/* After a move has failed. It is tried again soon. */
void handover_put_off(Sandbox *sandbox);
/* These two are for the sandbox's worker thread. The second is true if it has given away the operation too. */
void handover_advance(Sandbox *sandbox);
bool handover_if_better_elsewhere(Sandbox *sandbox, const OperationRecord *operation);
/* Whether another worker could start the sandbox, and this one cannot. */
bool is_better_elsewhere(Control *control, const SandboxRecord *record);
/* It is part of a move, which users did not ask for and must not pay for. */
bool operation_is_move(const OperationRecord *operation);

/* notices.c */
int notices_hear(Control *control, Error *err);
