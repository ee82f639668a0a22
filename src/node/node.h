/*
 * The VMs of one machine, and the snapshots that they start from. This is all that the control layer knows of a
 * machine: it names things by id and never sees a path or a process.
 *
 * Any thread may call these. Machines and snapshots are counted references. The caller keeps two threads from pausing,
 * resuming, capturing or destroying one machine at once; talking to its agent (agent.h) is always allowed.
 */
#pragma once

#include "base/id.h"
#include "blob/vault.h"
#include "vmm/vmm.h"

typedef struct Node Node;
typedef struct Machine Machine;
typedef struct Snapshot Snapshot;
typedef struct EgressSettings EgressSettings;

/* All that a VM has in common with every snapshot of it. */
typedef struct {
    Id runtime, image;
    MachineSize size;
} Shape;

typedef struct {
    int monitor_fd;
    const EgressSettings *egress; /* it outlives the node. Without it, no machine may be given a policy */
    uint64_t cache_size;          /* of the snapshots that are kept ready to map, while nothing uses them */
    uint64_t output_limit;        /* for each process in a guest */
    DiskRate disk_rate;           /* for each machine */
    int64_t boot_timeout;
    bool has_kvm, requires_kvm;
} NodeConfig;

Node *node_open(const NodeConfig *config, Error *err);
/* Its VMs run on. */
void node_close(Node *node);
DEFINE_AUTO(Node, node_close)

/* Where images come from a bucket, this is called before each machine is given its image. */
typedef int ImageFetcher(void *context, const Id *image, Error *err);
void node_fetch_images(Node *node, ImageFetcher *fetch, void *context);

/* For the start of the server: removes what a crash left half made, and every machine and capture not listed. */
int node_sweep(Node *node, const Strings *wanted, Error *err);

/* Until a machine's VMM ends that nobody asked to. */
int node_wait_for_death(Node *node, Wait wait, Error *err);

typedef struct {
    const char *user;
    const char *command; /* for the shell, or null. What it reads is in memory for every sandbox */
    /* What else is done before the capture, if anything, and a digest of all that decides how that comes out. */
    int (*prepare)(void *context, Machine *machine, Error *err);
    void *context;
    Id recipe;
} WarmUp;

/* The snapshot that sandboxes of this shape start from. The first caller boots the image, and the others wait. */
Snapshot *node_boot_snapshot(Node *node, const Shape *shape, const WarmUp *warm_up, Error *err);

typedef struct {
    Id id;
    uint64_t size; /* 0 if the image has yet to boot */
} BootSnapshot;

BootSnapshot node_find_boot_snapshot(Node *node, const Shape *shape, const WarmUp *warm_up);
/* All of an image that has been deleted. */
void node_drop_boot_snapshots(Node *node, const Id *image);

typedef struct {
    Vault *vault;
    const char *tenant;
    Id manifest;
    bool disk_only;
    Id like; /* a boot snapshot that it may descend from, and that need not be here */
} StoredSnapshot;

/* The snapshot that has this id on the machine, fetched if it is not here. Without `stored` it must be here. */
Snapshot *node_load_snapshot(Node *node, const Id *id, const StoredSnapshot *stored, Error *err);
int snapshot_store(Snapshot *snapshot, Deposit *deposit, Receipt *receipt, Error *err);
/* 0 if it is not here. */
uint64_t node_snapshot_size(Node *node, const Id *id);
/* A snapshot whose id starts so has no other copy. It stays, however full the cache, until it is dropped. */
#define KEPT_SNAPSHOT_PREFIX "fork_"
/* Takes it off the machine as soon as nothing holds it. */
void node_drop_snapshot(Node *node, const Id *id);

/* What a snapshot that is made here needs of a processor. The caller frees it. */
char *node_processor_for(const Id *runtime);
/* Says why a snapshot's memory cannot run here. */
int node_check_restorable(const Node *node, const Id *runtime, const char *processor, Error *err);

void snapshot_unref(Snapshot *snapshot);
DEFINE_AUTO(Snapshot, snapshot_unref)

/* The guest runs, but its workload stays frozen until it is greeted. */
Machine *machine_restore(Node *node, const Shape *shape, Snapshot *snapshot, Error *err);
/* These boot afresh: from a snapshot's disk, or from the disk that a machine left when it ended. */
Machine *machine_boot_snapshot(Node *node, const Shape *shape, Snapshot *snapshot, Error *err);
Machine *machine_boot_again(const Machine *ended, const Shape *shape, Error *err);
/* Finds a machine that an earlier server started. One that has died since is found too. */
Machine *machine_adopt(Node *node, const Id *id, const Shape *shape, Error *err);
Machine *machine_ref(Machine *machine);
void machine_unref(Machine *machine);
DEFINE_AUTO(Machine, machine_unref)
/* Ends the VM and keeps its disk. */
void machine_halt(Machine *machine);
/* Ends the VM and removes its files. Those who still hold it find it dead. Takes the reference. */
void machine_destroy(Machine *machine);
DEFINE_AUTO(Machine, machine_destroy)

const Id *machine_id(const Machine *machine);
const Shape *machine_shape(const Machine *machine);
bool machine_is_alive(const Machine *machine);
/* In bytes, with its VMM's own; 0 if the kernel does not say. */
uint64_t machine_private_memory(const Machine *machine);
/* Why it died. True if the workload did it. */
bool machine_explain_death(Machine *machine, char *text, size_t size);

/* Gives the guest entropy, the time and its name, and thaws the workload. With no name, it stays frozen. */
int machine_greet(Machine *machine, const char *hostname, Error *err);

/* Runs the command and waits for it, so that what it needs is at hand for the next. */
int machine_warm_up(Machine *machine, const WarmUp *warm_up, Error *err);

/* Freezes the workload and flushes its disk. */
int machine_freeze(Machine *machine, int64_t timeout, Error *err);
/* That, and then stops the processors. After a failure the machine may be in any state between. */
int machine_pause(Machine *machine, Error *err);
/* Starts the processors and greets, from any state. */
int machine_resume(Machine *machine, const char *hostname, Error *err);

typedef struct {
    bool is_paused;        /* otherwise it is paused first */
    const char *resume_as; /* a hostname, if it is to run on as soon as the instant is saved */
} CaptureOptions;

/* Memory and disk at one instant. If the node has a snapshot with this id already, that is the result. */
Snapshot *machine_capture(Machine *machine, const Id *id, const CaptureOptions *options, Error *err);
/* The disk that a machine left when it ended, as a snapshot that can only be booted from. */
Snapshot *machine_capture_disk(Machine *ended, const Id *id, Error *err);
