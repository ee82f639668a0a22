/*
 * What the files of this folder share.
 *
 * Every sandbox has one Sandbox in memory, which mirrors its record. Operations on it wait in its queue, and one worker
 * thread, which exists only while there is work, takes them in order. The worker alone changes the record or the
 * machine.
 *
 * Locks are taken in this order: a sandbox's, the store's, the control's.
 */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/thread.h"
#include "control/control.h"

enum {
    REGISTRY_BUCKETS = 4096,
};

typedef struct Queued {
    STAILQ_ENTRY(Queued) link;
    OperationRecord operation;
} Queued;

typedef struct Sandbox {
    LIST_ENTRY(Sandbox) link; /* under the control's lock */
    Control *control;
    atomic_int references;
    Id id, tenant;

    pthread_mutex_t lock;
    Notifier changed; /* anything below */
    SandboxRecord record;
    Machine *machine;
    STAILQ_HEAD(, Queued) queue; /* the first is the one under way */
    bool has_worker;
    size_t streams;
    Strings writers;      /* the processes whose input a stream holds */
    uint64_t revocations; /* of its sessions */
} Sandbox;

typedef struct Admission {
    TAILQ_ENTRY(Admission) link;
    Control *control;
} Admission;

struct Control {
    ControlConfig config;
    Database *store;
    Node *node;
    Id token_secret;
    int stop_fd; /* readable once the server is stopping */
    atomic_bool is_stopping;
    pthread_t housekeeper, warmer;
    bool has_housekeeper, has_warmer;

    pthread_mutex_t lock;
    Notifier changed; /* anything below */
    LIST_HEAD(, Sandbox) registry[REGISTRY_BUCKETS];
    size_t workers, queued;
    TAILQ_HEAD(, Admission) admissions; /* waiting */
    size_t starting;
    bool is_ready;
    Error unready;
};

/* A wait that also ends when the server stops. */
static inline Wait control_wait(const Control *control, int64_t duration)
{
    return wait_or_cancel(wait_for(duration), control->stop_fd);
}

/* registry.c. A new sandbox takes the record. The registry holds a reference to each that is in it. */
Sandbox *sandbox_new(Control *control, SandboxRecord *record);
Sandbox *sandbox_ref(Sandbox *sandbox);
void sandbox_unref(Sandbox *sandbox);
DEFINE_AUTO(Sandbox, sandbox_unref)
void registry_add(Sandbox *sandbox);
void registry_remove(Sandbox *sandbox);
Sandbox *registry_find(const Caller *caller, const char *id, Error *err);
/* Calls `visit` on each sandbox, with no lock held. */
void registry_each(Control *control, void (*visit)(Sandbox *sandbox, void *context), void *context);
int sandbox_not_found(const char *id, Error *err);
int sandbox_not_running(const SandboxRecord *record, Error *err);

/* lifecycle.c. A job changes `next` and `machine`, which become the sandbox's if it succeeds. */
typedef struct {
    Control *control;
    Sandbox *sandbox;
    OperationRecord *operation;
    SandboxRecord next;
    Machine *machine;
} Job;

typedef struct {
    Action action;
    unsigned from; /* a bit for each state */
    SandboxState via, to;
    int (*run)(Job *job, Error *err); /* null if there is nothing to do */
} Transition;

/* Null if the action is not legal in that state. */
const Transition *transition_find(Action action, SandboxState state);

/* worker.c */
void worker_enqueue_locked(Sandbox *sandbox, OperationRecord *operation);
/* Sees that the sandbox has a worker, which also notices a dead machine. */
void worker_wake(Sandbox *sandbox);

/* operations.c. Records and queues an operation, with the sandbox itself if that is new. Takes the arguments. */
int operation_submit(Sandbox *sandbox, Action action, json_t *arguments, const RequestKey *key,
                     OperationRecord *operation, Error *err);
/* Gives 1 and the operation if this request was seen before. */
int operation_replay(Control *control, const RequestKey *key, OperationRecord *operation, Error *err);
int request_key_check(const RequestKey *key, const RequestKey *stored, Error *err);

/* admission.c. Waits for a turn to start a VM, and for the memory to do it. */
#define AUTO_ADMISSION __attribute__((cleanup(admission_leave)))
int admission_enter(Control *control, Admission *admission, Error *err);
void admission_leave(Admission *admission);

/* visit.c. A request's hold on a running sandbox. */
typedef struct {
    Sandbox *sandbox;
    Machine *machine;
    json_t *config;
} Visit;

#define AUTO_VISIT __attribute__((cleanup(visit_close)))
/* Waits while the sandbox is on its way to running. */
int visit_open(const Caller *caller, const char *sandbox_id, Visit *visit, Error *err);
/* Does not wait, but gives 1 if it would be worth it. */
int visit_try(Sandbox *sandbox, Visit *visit, Error *err);
void visit_close(Visit *visit);
/* Fails unless the sandbox runs, or will. */
int sandbox_check_usable(Sandbox *sandbox, Error *err);
/* The user that was asked for, else the sandbox's. */
const char *visit_user(const Visit *visit, const char *user);

/* limits.c. These name the field in their errors. */
int check_env(const json_t *env, bool names_are_strict, Error *err);
int check_metadata(const json_t *metadata, Error *err);
int check_argv(const json_t *argv, size_t least, Error *err);
int check_path(const char *path, const char *field, Error *err);
int check_user(const char *user, Error *err);
int check_size(const Control *control, MachineSize *size, Error *err);

/* housekeeping.c */
int housekeeping_start(Control *control, Error *err);
