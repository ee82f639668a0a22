/*
 * The data directory, which is every host process's working directory. Root owns what is executed; the server owns
 * state/, and whatever root opens in there it treats as hostile.
 */
#pragma once

#include "base/core.h"

#define DIR_PARTS "parts"       /* what setup fetched: a kernel and the VMMs */
#define DIR_RUNTIMES "runtimes" /* <id>/ */
#define DIR_SCRATCH "scratch"   /* setup's work in progress */
#define DIR_STATE "state"
#define DIR_IMAGES DIR_STATE "/images"             /* <digest>: the root file systems of templates */
#define DIR_SNAPSHOTS DIR_STATE "/snapshots"       /* <id>/: in the form that a VMM maps; all of it can be made again */
#define DIR_MACHINES DIR_STATE "/machines"         /* <id>/: one VM */
#define DIR_BLOBS DIR_STATE "/blobs"               /* <tenant>/: snapshots at rest */
#define FILE_AUTHORITY DIR_STATE "/gateway-ca.pem" /* with its key; guests trust it */
#define FILE_LEASE "lease"                         /* only a worker has it (keeper/lease.h) */
#define FILE_WORKER_ID DIR_STATE "/worker-id"
#define FILE_RECORDS DIR_STATE "/records.db"

/* In a runtime. */
#define FILE_KERNEL "kernel"
#define FILE_INITRAMFS "initramfs"
#define FILE_MODULES "modules"
#define FILE_BLANK_DISK "blank-disk"
#define DIR_VMM "vmm"

/* In a snapshot, and in a machine. A machine's memory and state are links to its snapshot's, and are never written. */
#define FILE_MEMORY "memory"
#define FILE_STATE "state"
#define FILE_DISK "disk"

/* In a machine only. */
#define FILE_IMAGE "image"
#define FILE_NEW_MEMORY "new-memory" /* the pages that differ from FILE_MEMORY at the last capture; holes elsewhere */
#define FILE_NEW_STATE "new-state"
#define FILE_KEEPER_SOCKET "keeper"
#define FILE_ENDING "ending"

/*
 * Berth's user ids, which are also its group ids. They need no accounts, and lie in a range that neither distributions
 * nor container tools hand out. A VMM's or a gateway's is a base plus its keeper's process id, so no two share one.
 */
enum {
    UID_SERVER = 0x70000000,
    UID_KEEPER = UID_SERVER + 1,
    UID_VMM_BASE = UID_SERVER + 0x400000,
    UID_GATEWAY_BASE = UID_SERVER + 0x800000,
};

typedef struct {
    char text[256];
} Path;

/* Joins names that are known to be short and to hold no slash. `file` may be null. */
Path layout_path(const char *directory, const char *id, const char *file);
