/*
 * Finds what a guest has written by asking the host's kernel. Guest memory is a private mapping of FILE_MEMORY, so the
 * pages that changed are exactly those that no longer belong to that file.
 */
#pragma once

#include "vmm/vmm.h"

/* Copies them to the same offsets in `to`. The guest must be paused. */
int pages_copy_changed(const VmmMemory *memory, uint64_t size, int to, Error *err);
