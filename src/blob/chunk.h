/*
 * A chunk is a blob that holds some bytes in zstd. Its name starts with their digest, and so vouches for them.
 *
 * Without a key that digest is their SHA-256. With one it is an HMAC, so that nobody else can test a guess at the
 * bytes, and the blob is encrypted under a key that is made of that one and the whole name.
 */
#pragma once

#include <zstd.h>

#include "base/digest.h"
#include "base/id.h"
#include "blob/blob.h"

enum {
    KEYED_DIGEST_LENGTH = 48,
};

/* One thread's access to one tenant's chunks. It starts zeroed, but for the first members. */
typedef struct {
    BlobStore *blobs;
    const char *folder;
    bool has_key;
    Digest key;
    ZSTD_CCtx *compressor;
    ZSTD_DCtx *decompressor;
    Buffer at_rest, compressed, plain;
} Chunks;

#define AUTO_CHUNKS __attribute__((cleanup(chunks_free)))

void chunks_free(Chunks *chunks);

Id chunk_digest(const Chunks *chunks, Bytes bytes);

/* Leaves the bytes in chunks->plain. A chunk that is missing or damaged is ERROR_PRECONDITION. */
int chunk_read(Chunks *chunks, const char *name, size_t limit, Error *err);

/* These two leave the blob in chunks->at_rest. */
int chunk_pack(Chunks *chunks, const char *name, Bytes bytes, Error *err);
bool chunk_is_stored(Chunks *chunks, const char *name, Bytes bytes);
