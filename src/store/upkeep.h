/* What the commands that look after a whole installation ask of its records. */
#pragma once

#include "base/buffer.h"
#include "store/sql.h"

/* Of every VM, and of every memory that can be restored. A boot from a disk takes the newest runtime instead. */
int store_runtimes_in_use(Database *store, Strings *runtimes, Error *err);

/* "ID (tenant NAME)" of each sandbox that has a VM, or is on its way from one state to another. */
int store_sandboxes_not_at_rest(Database *store, Strings *sandboxes, Error *err);
/* The machines of the others, which have ended. */
int store_machines_at_rest(Database *store, Strings *machines, Error *err);
