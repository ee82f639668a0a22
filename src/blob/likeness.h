/*
 * A directory on this machine whose files never change, and are likely to have many chunks in common with stored files
 * of the same names, at the same places: a template's snapshot, for the sandboxes made from it. Copying such a chunk is
 * cheaper than unpacking and checking it. It is known by its digest, so a wrong guess at the likeness only costs time.
 *
 * Any thread may call these.
 */
#pragma once

#include "base/core.h"

typedef struct Likeness Likeness;

Likeness *likeness_create(const char *directory);
void likeness_free(Likeness *likeness);
DEFINE_AUTO(Likeness, likeness_free)

typedef struct {
    struct LikeFile *file; /* null if it has nothing to lend */
    int fd;
} Lender;

#define AUTO_LENDER __attribute__((cleanup(lender_close)))

/* The likeness may be null. */
Lender lender_open(Likeness *likeness, const char *name, uint64_t size);
void lender_close(Lender *lender);
/* True if it has the chunk with that SHA-256 at that offset, and could copy it to the same place in `to`. */
bool lender_copy(const Lender *lender, const char *chunk, uint64_t offset, int to);
