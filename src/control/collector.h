/* What the collector of one machine and that of a cluster share. */
#pragma once

#include "control/internal.h"

/* collector.c. The tenants that collector_request has named since the last call. */
Strings collector_take_requests(Control *control);
/* Has the tenant's sandboxes deleted and its builds ended. Gives 1 while it has any. */
int collector_evict(Control *control, const Id *tenant, Error *err);
/* Takes the tenant's snapshots off the node, and appends their ids. */
int collector_drop_snapshots(Control *control, const Id *tenant, Strings *ids, Error *err);
int collector_forget_tenant(Control *control, const Id *tenant, Error *err);

/* chores.c. What a worker of a cluster runs in the place of the collector. */
void chores_run(Control *control, Listener *untidy);
