/* Large files that are mostly holes: guest memory and disks. */
#pragma once

#include "base/error.h"

typedef struct {
    uint64_t start;
    uint64_t end;
} Extent;

/* Moves a zeroed or earlier extent on to the next run of data below `size`. Gives 1, or 0 when there is none. */
int sparse_next(int fd, uint64_t size, Extent *extent, Error *err);

/* Writes the data that `from` has in that part over the same places in `to`. Holes leave `to` as it was. */
int sparse_copy(int from, int to, Extent part, Error *err);

/* Both make the empty file `to` equal to `from`: by sharing extents, if the file system can; and else by copying. */
bool sparse_share(int from, int to);
int sparse_clone(int from, int to, Error *err);

bool bytes_are_zero(const void *data, size_t size);
