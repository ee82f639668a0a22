/* Makes each part. A `mirror` is Debian's, and may be null. */
#pragma once

#include "base/error.h"

#define FIRECRACKER_VERSION "v1.16.1"

/* A driver that the agent must load to find its disks has this before its name in the kernel part. */
#define EARLY_MODULE_PREFIX "module-"

/* Debian's cloud kernel as an ELF file, its modules, and the blank private disk. */
int fetch_kernel(const char *mirror, Error *err);
int fetch_qemu(const char *mirror, Error *err);

/* Downloads a release archive, by default the official one, and refuses it unless it has the SHA-256. */
int fetch_firecracker(const char *url, const char *sha256, Error *err);
/* False if there is none, or if another release was downloaded. One that the operator gave is theirs to update. */
bool firecracker_is_current(void);
/* Fills SCRATCH_PART with a Firecracker from this machine, and any libraries that it needs. The path is absolute. */
int gather_firecracker(const char *path, Error *err);
