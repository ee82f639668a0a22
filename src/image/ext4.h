/* Makes ext4 file systems with mke2fs. The host only ever writes new ones: it never reads one that a guest has had. */
#pragma once

#include "base/error.h"

/* A file system to be mounted read-only, with the contents of `tree`. */
int ext4_from_tree(const char *tree, const char *label, const char *path, Error *err);

enum {
    BLANK_DISK_MIB = 64,
};

/* An empty one of BLANK_DISK_MIB, which a guest can grow to any size. */
int ext4_blank(const char *label, const char *path, Error *err);
