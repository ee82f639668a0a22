/* Lays a tar over a tree, by the rules of OCI's layers. It may be plain, or in gzip, zstd, xz or bzip2. */
#pragma once

#include "base/digest.h"
#include "image/progress.h"
#include "image/tree.h"

/* Where the contents of files go, for as long as a tree refers to them. */
typedef struct {
    int fd;
    uint64_t next_block;
    uint64_t streamed, stored; /* bytes of plain tars, and of blocks */
    uint64_t limit;            /* on each of those */
} Spool;

/* What it has so far stays, and no longer counts. */
static inline void spool_start_over(Spool *spool)
{
    spool->streamed = spool->stored = 0;
}

typedef struct {
    const Content *content;
    const char *name;    /* for progress */
    const char *diff_id; /* the SHA-256 that the plain tar must have, or null */
    bool needs_end;      /* without a digest, only its closing blocks show that a tar is whole */
} Layer;

int layer_apply(Tree *tree, Spool *spool, const Layer *layer, const Progress *progress, Error *err);
