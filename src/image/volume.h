/*
 * Trees to and from ext4, by libext2fs: nothing is mounted, and no privilege is needed. Only the unpacker calls these,
 * and only on images that no guest could write to.
 */
#pragma once

#include <ext2fs/ext2fs.h>

#include "image/progress.h"
#include "image/tree.h"

/* Fills an empty tree, whose contents then refer to the descriptor. */
int volume_read(int fd, Tree *tree, Error *err);

typedef struct {
    int fd; /* of an empty file */
    const char *label;
    uint64_t size_max;
} VolumeFile;

/* A file system to be mounted read-only. Equal trees give equal bytes. A tree can be written only once. */
int volume_write(Tree *tree, const VolumeFile *file, const Progress *progress, Error *err);

/* What the two share. libext2fs takes a descriptor by its number as a name, and closes it. */
typedef struct {
    char text[16];
} VolumeName;

VolumeName volume_name(int fd);
int volume_check(errcode_t code, Error *err);
void volume_close(ext2_filsys fs);
DEFINE_AUTO(struct struct_ext2_filsys, volume_close)

typedef struct ext2_xattr_handle Attributes;

void attributes_close(Attributes *attributes);
DEFINE_AUTO(Attributes, attributes_close)
