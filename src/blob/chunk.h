/* A chunk is a blob that holds some bytes in zstd, and is named by the SHA-256 of those bytes. */
#pragma once

#include <zstd.h>

#include "blob/blob.h"

/* One thread's access to one tenant's chunks. It starts zeroed, but for the first two members. */
typedef struct {
    BlobStore *blobs;
    const char *tenant;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    Buffer packed, plain;
} Chunks;

#define AUTO_CHUNKS __attribute__((cleanup(chunks_free)))

void chunks_free(Chunks *chunks);

/* Leaves the bytes in chunks->plain. A chunk that is missing or damaged is ERROR_PRECONDITION. */
int chunk_read(Chunks *chunks, const char *digest, size_t limit, Error *err);

/*
 * Gives 1 if it had to be written, and leaves its size at rest in chunks->packed.size. One that is there already is
 * compared, and replaced if it is damaged: a new snapshot must not inherit an old fault.
 */
int chunk_write(Chunks *chunks, const char *digest, Bytes bytes, Error *err);
