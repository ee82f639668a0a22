/*
 * The list of a snapshot's files and of their chunks. It is text, and is stored as a chunk itself:
 *
 *     berth-snapshot 1
 *     file NAME SIZE
 *     OFFSET DIGEST
 *
 * A chunk is the CHUNK_SIZE bytes at its offset, or fewer at the end of a file. Where there is none, the file has
 * zeros.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    MANIFEST_VERSION = 1,
    MANIFEST_SIZE_MAX = 256 * 1024 * 1024,
    CHUNK_SIZE = 256 * 1024,
};

void manifest_begin(Buffer *manifest);
void manifest_add_file(Buffer *manifest, const char *name, uint64_t size);
void manifest_add_chunk(Buffer *manifest, uint64_t offset, const char *digest);

/* Starts zeroed, but for `rest`: the text, which reading takes apart. */
typedef struct {
    char *rest;
    bool has_begun;

    const char *file;
    uint64_t file_size;
    const char *digest; /* null on the line that starts a file */
    uint64_t offset;
} ManifestCursor;

/* Gives 1 for each file and each chunk, and 0 at the end. */
int manifest_next(ManifestCursor *cursor, Error *err);
