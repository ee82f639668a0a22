/*
 * A VMM with nothing of Berth around it: no keeper, cgroup, filter, gateway, records or API. A snapshot holds the paths
 * of its disks and the names of its taps, so the VMM does get a root directory and a network of its own. Those, and its
 * copy of the disk, are made before any clock starts.
 */
#pragma once

#include "cli/bench/rig.h"
#include "vmm/vmm.h"

/* What a sandbox was restored from. */
typedef struct {
    Id runtime, image, snapshot;
    MachineSize size;
} Blueprint;

/* From the first rig's only running sandbox. */
int blueprint_read(Blueprint *blueprint, Rig *rig, const Id *sandbox, Error *err);

/* Starts zeroed. The VMM ends with the thread that restored it, at the latest. */
typedef struct {
    Id root;
    VmmPlan plan;
    int network;
    Child vmm;
    VmmControl control;
} Bare;

#define AUTO_BARE __attribute__((cleanup(bare_close)))

int bare_prepare(Bare *bare, const Blueprint *blueprint, Error *err);
/* Starts the VMM, and greets the guest. */
int bare_restore(Bare *bare, Error *err);
/* That, and then the first command. */
int bare_restore_and_run(Bare *bare, Error *err);
void bare_close(Bare *bare);
