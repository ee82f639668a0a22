/*
 * A runtime is one VMM, one kernel and this program's agent. It never changes: its id holds a digest of all three, and
 * a snapshot can be restored only by the runtime that made it. Runtimes share their files by hard links.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/id.h"

/*
 * Puts the runtime together from the parts, unless it exists. The id starts with `prefix`. With a path in
 * `firecracker`, that program stands in for the part. `vmm_digest` gets the digest of the VMM alone.
 */
int runtime_prepare(const char *prefix, const char *vmm_part, const char *firecracker, Id *id, Id *vmm_digest,
                    Error *err);

/* Removes all the others. */
int runtimes_keep_only(const Strings *ids, Error *err);
