/*
 * A part is something that setup fetched: a directory of plain files under DIR_PARTS, named by its digest from then on.
 * It is put together in DIR_SCRATCH and swapped in whole, so an interrupted setup leaves the old part or none.
 *
 * All of this folder runs as root, in the data directory, in one thread that holds the lock on DIR_SCRATCH.
 */
#pragma once

#include "base/digest.h"
#include "base/layout.h"

#define PART_KERNEL "kernel"
#define PART_QEMU "qemu"
#define PART_FIRECRACKER "firecracker"

#define SCRATCH_PART DIR_SCRATCH "/part"
#define SCRATCH_TREE DIR_SCRATCH "/tree"

/* Empties DIR_SCRATCH, and makes SCRATCH_PART. */
int part_begin(Error *err);
int part_commit(const char *name, Error *err);

bool part_exists(const char *name);
/* Over the names and contents of a directory's files. */
int directory_digest(const char *directory, DigestText *digest, Error *err);
int part_digest(const char *name, DigestText *digest, Error *err);

/*
 * A part's origin says what it was made from, such as the versions of Debian's packages. It does not count toward the
 * digest. Reading gives null for a part that has none, and the caller frees the rest.
 */
int part_note_origin(const char *name, const char *origin, Error *err);
char *part_origin(const char *name);

/* Copies a file into SCRATCH_PART. The path, and any link on it, is taken as inside `tree`. */
int part_add_file(const char *tree, const char *path, const char *name, Error *err);
/* Copies the libraries that ldd listed. */
int part_add_libraries(const char *tree, char *listing, Error *err);
