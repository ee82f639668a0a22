/* What the files of this folder share. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/socket.h"
#include "base/stopwatch.h"
#include "base/thread.h"
#include "keeper/protocol.h"
#include "node/node.h"

#define BOOT_SNAPSHOT_PREFIX "boot_"
#define BOOT_SNAPSHOTS_OF_IMAGE BOOT_SNAPSHOT_PREFIX "%.24s"

enum {
    /* A loaded host, or an emulated one, is slow; a dead VM ends every wait at once. */
    VMM_TIMEOUT = 120 * 1000,
    CAPTURE_TIMEOUT = 15 * 60 * 1000,
};

typedef struct Gateways Gateways;
typedef struct Gateway Gateway;

struct Node {
    NodeConfig config;
    Gateways *gateways;
    ImageFetcher *fetch_image; /* or null */
    void *fetch_context;
    Buffer authority_pem, public_roots; /* for guests to trust */
    int deaths;                         /* an epoll over the VMMs' pidfds */
    sem_t boots;                        /* how many more templates may boot at once */

    pthread_mutex_t lock;
    TAILQ_HEAD(, Snapshot) snapshots; /* the longest unused first */
    Notifier snapshot_settled;
};

struct Machine {
    Node *node;
    atomic_int references;
    Id id;
    Shape shape;
    int process;      /* a pidfd, or -1 if it was dead when adopted */
    Gateway *gateway; /* or null, if it was dead */
    bool is_watched;
    bool is_copy; /* restored, and not greeted since */
};

/* machine.c */
Machine *machine_boot(Node *node, const Shape *shape, const char *disk, Error *err);
Path machine_path(const Machine *machine, const char *file);
/* A wait that ends when the VMM does. */
Wait machine_wait(const Machine *machine, int64_t duration);
int machine_control(Machine *machine, int64_t timeout, VmmControl *control, Error *err);
VmmPlan machine_plan(const Machine *machine, bool restores);

/* keepers.c */
int keeper_start(const Machine *machine, bool restores, Error *err);
/* Fails unless the reply brings `count` descriptors. */
int keeper_ask(const Id *machine, KeeperRequestType type, size_t count, Descriptors *fds, Wait wait, Error *err);
/* Returns when the keeper has gone. */
void keeper_stop(const Id *machine);
void keeper_read_ending(const Id *machine, KeeperEnding *ending);

/* gateways.c */
int gateways_open(Node *node, Error *err);
void gateways_close(Node *node);
int gateway_attach(Machine *machine, bool is_new, Error *err);
void gateway_detach(Machine *machine);

/* cache.c. A producer fills the directory that it is given. */
typedef int Producer(void *context, const char *directory, Error *err);
int cache_open(Node *node, Error *err);
void cache_close(Node *node);
int cache_sweep(Node *node, const Strings *wanted, Error *err);
Snapshot *cache_get(Node *node, const Id *id, Producer *produce, void *context, Error *err);
/* Null if it is not there. */
Snapshot *cache_find(Node *node, const Id *id);
/* 0 if it is not there. */
uint64_t cache_size_of(Node *node, const Id *id);
Path snapshot_path(const Snapshot *snapshot, const char *file);
Likeness *snapshot_likeness(Snapshot *snapshot);

/* files.c. The first two give a descriptor of the new file, which has the mode whatever the umask. */
int files_create(const char *path, mode_t mode, uint64_t size, Error *err);
int files_clone(const char *from, const char *to, mode_t mode, Error *err);
int files_link(const char *from, const char *to, Error *err);
/* A file in memory that nobody can change. */
int files_seal(Bytes contents, Error *err);
int files_check_holes(Error *err);
