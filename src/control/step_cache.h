/*
 * What build steps came to: the whole VM after each, as a snapshot on the node. A key is a digest of the snapshot that
 * the step began from and of all that the step is, its files included. No tenant finds another's.
 */
#pragma once

#include "control/control.h"

#define STEP_SNAPSHOT_PREFIX "step_"

/* Gives null if it is not there, whatever the reason. */
Snapshot *step_cache_find(const Caller *caller, const Id *key, Id *id);
/* Takes the place of what the key had. */
int step_cache_add(const Caller *caller, const Id *key, const Id *id, uint64_t size, Error *err);
/* Drops the longest unused until the rest fit in that many bytes. */
int step_cache_trim(Control *control, const Id *tenant, uint64_t room, Error *err);
