/*
 * What the files of this folder share.
 *
 * Every sandbox has one Sandbox in memory, which mirrors its record. Operations on it wait in its queue, and one worker
 * thread, which exists only while there is work, takes them in order. The worker alone changes the record or the
 * machine.
 *
 * Locks are taken in this order: a sandbox's egress lock, its lock, the store's, the control's.
 */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/stopwatch.h"
#include "base/thread.h"
#include "control/control.h"
#include "control/files.h"
#include "control/idle.h"
#include "control/ports.h"
#include "control/telemetry.h"
#include "store/egress.h"

enum {
    REGISTRY_BUCKETS = 4096,
    SERVICES_MAX = 5,
    GATED_MACHINES_MAX = 2, /* during a rollback, the old and the new */
    START_COST_MIB = 64,    /* what a VM is taken to need before its use shows */
    ACTIVITY_LAG = 2000,    /* by which the records may trail a sandbox's last use */
};

typedef struct Queued {
    STAILQ_ENTRY(Queued) link;
    OperationRecord operation;
    LogContext asked_in;
} Queued;

/* egress.c tells how this is used. */
typedef struct {
    pthread_mutex_t lock; /* held while a gateway is told something */
    Notifier logged;
    /* Under the sandbox's lock: */
    json_t *policy; /* it changes outside the worker, so the record in memory may be behind */
    Machine *machines[GATED_MACHINES_MAX];
} SandboxEgress;

/* On one machine every sandbox is held. */
typedef enum {
    CUSTODY_HELD,
    CUSTODY_STRANDED, /* a view of one whose machine is on a lost worker */
    CUSTODY_GONE,
} Custody;

typedef struct Sandbox {
    LIST_ENTRY(Sandbox) link; /* these three are under the control's lock */
    bool is_registered, takes_room;
    Control *control;
    atomic_int references;
    Id id, tenant;

    pthread_mutex_t lock;
    Notifier changed; /* anything below */
    SandboxRecord record;
    Machine *machine;
    STAILQ_HEAD(, Queued) queue; /* the first is the one under way */
    bool has_worker;
    Custody custody;
    bool is_leaving; /* it is its turn to be handed over */
    int64_t moves_after;
    size_t visits, streams;
    IdlePolicy policy;
    int64_t accessed_at, commanded_at, saved_accessed_at, saved_commanded_at;
    int64_t timers_rest_until;
    Strings writers;      /* the processes whose input a stream holds */
    uint64_t revocations; /* of its sessions */
    LIST_HEAD(, PortLink) ports;
    size_t port_count;
    SandboxEgress egress;
} Sandbox;

typedef struct Admission {
    TAILQ_ENTRY(Admission) link;
    LIST_ENTRY(Admission) admitted;
    Control *control;
    Id tenant;
} Admission;

typedef struct Spare Spare;
typedef struct Builds Builds;
typedef struct Fleet Fleet;

struct Control {
    ControlConfig config;
    Database *store;
    Node *node;
    Vault *vault;
    struct ImageCache *image_cache; /* null on one machine */
    Builds *builds;
    Id token_secret;
    Fleet *fleet; /* null on one machine */
    Id worker_id; /* empty there */
    int stop_fd;  /* readable once the server is stopping */
    atomic_bool is_stopping;
    _Atomic int64_t audit_rests_until_ns;
    pthread_t services[SERVICES_MAX];
    size_t service_count;
    Notifier pools_changed, untidy_changed;

    pthread_mutex_t artifacts_lock; /* taken before the store's */
    Strings held_artifacts;

    pthread_mutex_t lock;
    Notifier changed; /* anything below */
    LIST_HEAD(, Sandbox) registry[REGISTRY_BUCKETS];
    size_t workers, queued;
    json_t *queued_by_tenant;
    TAILQ_HEAD(, Admission) admissions; /* waiting */
    LIST_HEAD(, Admission) admitted;
    size_t starting;           /* their number */
    size_t occupants;          /* the sandboxes that take room */
    LIST_HEAD(, Spare) spares; /* the VMs of all pools */
    Strings untidy;            /* tenants for the collector */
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
/* In a cluster, these two take over a sandbox that has no owner. The second finds any tenant's. */
Sandbox *registry_find(const Caller *caller, const char *id, Error *err);
Sandbox *registry_find_any(Control *control, const char *id, Error *err);
/* Any tenant's, but only if it is in this process already. */
Sandbox *registry_find_here(Control *control, const char *id);
/* Calls `visit` on each sandbox, with no lock held. */
void registry_each(Control *control, void (*visit)(Sandbox *sandbox, void *context), void *context);
int sandbox_not_found(const char *id, Error *err);
int sandbox_elsewhere(const char *id, Error *err);
int sandbox_not_running(const SandboxRecord *record, Error *err);

/* lifecycle.c. A job changes `next` and `machine`, which become the sandbox's if it succeeds. */
typedef struct {
    Control *control;
    Sandbox *sandbox;
    OperationRecord *operation;
    SandboxRecord next;
    Machine *machine;
    json_t *result;
    bool has_begun; /* it may have touched the machine */

    SnapshotRecord snapshot; /* to be recorded with it, if it has an id */
    Deposit *deposit;
} Job;

typedef struct {
    Action action;
    unsigned from; /* a bit for each state */
    SandboxState via, to;
    int (*run)(Job *job, Error *err); /* null if there is nothing to do */
} Transition;

/* False if the action is not legal in that state. */
bool transition_find(Action action, SandboxState state, Transition *found);

/* capture.c */
int job_checkpoint(Job *job, Error *err);
int job_fork(Job *job, Error *err);
/* For a suspend the guest stays paused. */
int job_take_snapshot(Job *job, const Id *id, bool is_rest, Error *err);
int job_find_rest(Job *job, SnapshotRecord *record, Error *err);
/* For a sandbox whose machine was lost with its worker. */
int snapshot_find_last(Control *control, const Id *sandbox, SnapshotRecord *record, Error *err);
/* Puts the disk of a machine that has ended into the vault, so that any worker can boot it. */
int job_stow_disk(Job *job, Error *err);
Id fork_capture_id(const OperationRecord *operation);

/* source.c. What a sandbox starts from: a snapshot if that has an id, else a template. */
typedef struct {
    Shape shape;
    char *template;
    json_t *config;
    SnapshotRecord snapshot;
} Source;

#define AUTO_SOURCE __attribute__((cleanup(source_free)))
int source_resolve(const Caller *caller, const char *reference, MachineSize size, Source *source, Error *err);
void source_free(Source *source);
Id source_id(Control *control, const Source *source);
/* These two restore and greet. With no hostname the workload stays frozen, and with no owner nothing leaves it. */
Machine *source_start(Control *control, const Source *source, Sandbox *owner, const char *hostname, Error *err);
Machine *machine_start_from(Control *control, const Shape *shape, Snapshot *snapshot, Sandbox *owner,
                            const char *hostname, Error *err);
Snapshot *snapshot_load_as(Control *control, const SnapshotRecord *record, const Id *id, Error *err);
Id hostname_of(const Id *sandbox);

/* pools.c. A claim gives a running machine, or null if no pool has one. Shedding frees one VM's memory. */
Machine *pools_claim(Control *control, Sandbox *owner, const Source *source, const char *hostname);
bool pools_shed(Control *control);
size_t pools_count_locked(const Control *control);
void *pools_keep_filled(void *control);

/* exposure.c */
int check_ingress(const json_t *ingress, Error *err);
int job_change_exposure(Job *job, Error *err);
bool grant_holds_locked(const Sandbox *sandbox, const PortGrant *grant);
void ingress_describe(const json_t *ingress, uint16_t port, PortConnection *connection);

/* ports.c. The first cuts the connections whose grant has ended, or whose session this is. The second cuts them all. */
void ports_review_locked(Sandbox *sandbox, const char *revoked);
void ports_drain(Sandbox *sandbox, Listener *changed);

/* egress.c. Gives the policy that was given, else the config's, else none; checked, and in its normal form. */
int egress_choose_policy(const Caller *caller, const json_t *given, const json_t *config, json_t **policy, Error *err);
/* A copy, or null. */
json_t *sandbox_policy(Sandbox *sandbox);
/* Gives a new or adopted machine the sandbox's policy and secrets, and every later change of them. */
int egress_attach(Sandbox *sandbox, Machine *machine, Error *err);
void egress_forget_ended(Sandbox *sandbox);
/* A reference to an attached machine that runs, or null. */
Machine *sandbox_gated_machine(Sandbox *sandbox, size_t index);
/* Once, for a machine that is no sandbox's. A null policy is the operator's default. */
int egress_apply(Control *control, Machine *machine, const Id *tenant, const Id *sandbox, const json_t *policy,
                 Error *err);
/* For after a secret was written or deleted. */
int egress_spread_secret(Control *control, const SecretRecord *secret, Error *err);
/* The same when any of the tenant's may have been. A null tenant is all. */
int egress_refresh_secrets(Control *control, const Id *tenant, Error *err);

/* secrets.c. The caller passes the value to text_erase. */
char *secret_reveal(const Control *control, const SecretRecord *record, Error *err);
/* Warns of secrets that were stored under another key. */
int secrets_check_key(Control *control, Error *err);

/* audit.c. The first is the node's EgressRecorder. */
void audit_record(void *control, const Id *tenant, const Id *id, const EgressBatch *batch);
/* Deletes the logs of sandboxes that were deleted before that time. A null tenant is all. */
int audit_forget(Control *control, const char *tenant, int64_t before, Error *err);
void *audit_expire(void *control);

/* timers.c */
void sandbox_touch_locked(Sandbox *sandbox, bool is_command);
int64_t timers_next_stage_locked(const Sandbox *sandbox);
bool timers_are_due_locked(const Sandbox *sandbox);
void timers_fire(Sandbox *sandbox);
void timers_back_off(Sandbox *sandbox);
void timers_tick(Sandbox *sandbox, void *unused);

/* term.c. The first is for a job that has done its work, and is about to reach that state. */
void term_advance(Job *job, SandboxState to);
json_t *term_for_fork(const Job *job);
/* ACTIONS if nothing is due. */
Action term_due_action(const SandboxRecord *record, int64_t now);

/* tenants.c. The first is for the transaction that has just written the change. */
int quota_check(Database *store, const char *id, bool is_new, Error *err);
int quota_charge_storage(Database *store, const char *id, uint64_t bytes, Error *err);
int quota_storage_left(Database *store, const char *id, uint64_t *bytes, Error *err);

/* storage.c. The first needs the store and the node. */
int storage_open(Control *control, Error *err);
void storage_close(Control *control);
/* For the sandbox's next snapshot. */
Deposit *storage_open_deposit(Control *control, const SandboxRecord *sandbox, uint64_t budget);
/* For when a worker has deleted an image: takes it, and its boot snapshots, off this one. */
void storage_forget_image(Control *control, const Id *image);

/* collector.c */
void collector_request(Control *control, const Id *tenant);
void *collector_run(void *control);

/* worker.c. The server does not stop while a thread is counted. */
void count_worker(Control *control, int change);
void worker_enqueue_locked(Sandbox *sandbox, OperationRecord *operation);
/* Sees that the sandbox has a worker, which also notices a dead machine. */
void worker_wake(Sandbox *sandbox);

/* operations.c. Records and queues an operation, with the sandbox itself if that is new. Takes the arguments. */
int operation_submit(Sandbox *sandbox, Action action, json_t *arguments, const RequestKey *key,
                     OperationRecord *operation, Error *err);
/* The same for a sandbox that exists, by its id. */
int operation_request(const Caller *caller, const char *sandbox_id, Action action, json_t *arguments,
                      const RequestKey *key, OperationRecord *operation, Error *err);
/* For a change that took no turn in the queue: records it as an operation that has succeeded. */
int operation_record_done(Sandbox *sandbox, Action action, const RequestKey *key, OperationRecord *operation,
                          Error *err);
/* The state that it will be in when its queue is done. */
SandboxState sandbox_expected_state_locked(const Sandbox *sandbox);
/* Gives 1 and the operation if this request was seen before. */
int operation_replay(Control *control, const RequestKey *key, OperationRecord *operation, Error *err);
int request_key_check(const RequestKey *key, const RequestKey *stored, Error *err);

/* admission.c. Waits for a turn to start a VM, and for the memory to do it. The owner may be null. */
#define AUTO_ADMISSION __attribute__((cleanup(admission_leave)))
int admission_enter(Control *control, const Sandbox *owner, Admission *admission, Error *err);
void admission_leave(Admission *admission);

/* room.c. A worker of a cluster has room for so many sandboxes with a VM. One machine is bound by memory alone. */
bool state_holds_memory(SandboxState state);
/* Before a sandbox gets a VM. It keeps the room until a review finds that it needs none. */
int room_take(Sandbox *sandbox, Error *err);
void room_review_locked(Sandbox *sandbox);
bool room_is_free(Control *control);
bool room_fits_spare(Control *control);
/* As it is told to others: none before the worker is ready. */
int64_t room_left(Control *control);

/* visit.c. A request's hold on a running sandbox. A pause or a suspend gives it a moment to end. */
typedef enum {
    FOR_ACCESS, /* these two count as use, and may wake it */
    FOR_COMMAND,
    FOR_LOOKING,
    FOR_STREAM, /* waits for as long as it sleeps */
} Purpose;

typedef struct {
    Sandbox *sandbox;
    Machine *machine;
    json_t *config;
    int64_t epoch;
    Purpose purpose;
    bool has_waited; /* for the sandbox to run */
} Visit;

#define AUTO_VISIT __attribute__((cleanup(visit_close)))
/* Waits while the sandbox is on its way to running. */
int visit_open(const Caller *caller, const char *sandbox_id, Purpose purpose, Visit *visit, Error *err);
/* Does not wait, but gives 1 if it would be worth it. */
int visit_try(Sandbox *sandbox, Visit *visit, Error *err);
void visit_close(Visit *visit);
/* Fails unless the sandbox runs, or will. */
int sandbox_check_usable(Sandbox *sandbox, Purpose purpose, Error *err);
/* The user that was asked for, else the sandbox's. */
const char *visit_user(const Visit *visit, const char *user);

/* files.c. Checks the target, visits its sandbox, and adds it to the request. */
int file_target_visit(const FileTarget *target, Visit *visit, Frame *request, Error *err);

/* limits.c. These name the field in their errors. */
int check_env(const json_t *env, bool names_are_strict, Error *err);
int check_metadata(const json_t *metadata, Error *err);
int check_argv(const json_t *argv, size_t least, Error *err);
int check_user(const char *user, Error *err);
int check_size(const Control *control, MachineSize *size, Error *err);

/* housekeeping.c */
int housekeeping_start(Control *control, Error *err);
