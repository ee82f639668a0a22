/*
 * The machine that every guest sees, whichever VMM provides it. All guests have the same addresses, which is what lets
 * a snapshot run anywhere; each pair of links is alone in its own namespace. Snapshots depend on these values.
 */
#pragma once

#include "base/link.h"

enum {
    AGENT_PORT = 1024,
};

typedef struct {
    const char *name; /* of the tap */
    LinkEnd host;
    LinkEnd guest;
} GuestLink;

/* The addresses are from the range set aside for benchmarks, so they hide no host that a guest could want. */
static const GuestLink WORKLOAD_LINK = {
    "workload", {"198.18.0.1", "02:be:00:00:00:01"}, {"198.18.0.2", "02:be:00:00:00:02"}};
static const GuestLink AGENT_LINK = {"agent", {"198.18.0.5", "02:be:00:00:01:01"}, {"198.18.0.6", "02:be:00:00:01:02"}};

/* The agent finds its disks by their ext4 labels, since each VMM has its own order. */
#define LABEL_IMAGE "berth-image"
#define LABEL_MODULES "berth-modules"
#define LABEL_PRIVATE "berth-private"

/* In the initramfs: the modules that the agent loads, in the order of their names. */
#define INITRAMFS_MODULES "modules"

/* The agent starts its last words on the console with this. */
#define AGENT_NAME "berth-guest"
