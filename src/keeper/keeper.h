/*
 * A keeper is the parent of one VMM, and outlives the server and the monitor.
 *
 * As root it builds the VM's network and jail. Then it gives up every privilege, and keeps only what it opened: from
 * there it hands the server descriptors, remembers the end of the VMM's output, and records how the VMM ended.
 */
#pragma once

#include "keeper/cgroup.h"
#include "keeper/protocol.h"

/* In a new child of the monitor, with a request that the monitor has checked. */
_Noreturn void keeper_run(const MonitorRequest *request, const Cgroups *cgroups, int listener, int ending_file);
