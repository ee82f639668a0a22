/* From the initramfs to the template's root. Runs once, before there are threads. */
#pragma once

#include "base/error.h"

/* Directories that stay open, though the new root hides them. */
typedef struct {
    int image;   /* the template */
    int private; /* the sandbox's own disk */
    int upper;   /* on it, what the sandbox changed in the template */
} Disks;

/* Mounts the kernel's own file systems and loads the drivers. */
int boot_kernel(Error *err);

/* Mounts the private disk over the template, moves into the result, and mounts what programs expect to find there. */
int boot_root(Error *err);

const Disks *boot_disks(void);
