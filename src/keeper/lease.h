/*
 * Until when a worker's VMs may run. The server writes that time into a shared page, and each keeper holds its own VM
 * to it. So the VMs stop on time even when the server hangs or is dead, which is just when nobody renews the lease.
 */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

typedef struct {
    _Atomic int64_t until; /* on clock_monotonic */
} Lease;

/* Both need root. The first makes the page if there is none, and the second leaves null if there is none. */
Lease *lease_open_for_writing(Error *err);
int lease_open_for_reading(const Lease **lease, Error *err);
