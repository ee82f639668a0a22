/*
 * A server as one worker of a cluster. Every sandbox has one owner, which alone acts on it, so its locks, its queue and
 * its timers stay in one process, as on one machine. The workers share the records and never call each other.
 *
 *   membership.c  the lease, without which a worker's VMs stand still
 *   adoption.c    taking a sandbox that has no live owner
 *   handover.c    giving one away
 *   notices.c     what one worker tells all others
 *
 * A change of owner raises the sandbox's generation, and every write of its record is conditional on that. So a worker
 * that was cut off can overwrite nothing, whatever it believes.
 */
#pragma once

#include "control/control.h"
#include "keeper/lease.h"

#define WORKER_PREFIX "wrk_"

struct FleetConfig {
    const char *database;
    const char *name, *address, *team;
    int64_t lease_length;
    uint32_t sandboxes_max; /* of those that have a VM */
    Lease *lease;
};

/* Empty on one machine. */
const char *fleet_worker_id(const Control *control);
bool fleet_is_leaving(const Control *control);

/* Takes no more, and returns when every sandbox is at rest and given away. Until then requests are served. */
void fleet_leave(Control *control);

typedef enum {
    NOTICE_SECRET_CHANGED,
    NOTICE_SNAPSHOT_DELETED,
    NOTICE_IMAGE_DELETED,
    NOTICE_KINDS,
} NoticeKind;

/*
 * Has every other worker act on it, within about a second. Where the kind is urgent, this returns only when all have,
 * or have lost their lease. It does nothing on one machine.
 */
int fleet_announce(Control *control, NoticeKind kind, const Id *tenant, const Id *subject, Error *err);
