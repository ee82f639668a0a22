/*
 * The list of a snapshot's files and of their chunks. It is text, and is stored as a chunk itself:
 *
 *     berth-snapshot 1
 *     file NAME SIZE
 *     OFFSET DIGEST
 *
 * A chunk is the CHUNK_SIZE bytes at its offset, or fewer at the end of a file. Where there is none, the file has
 * zeros.
 *
 * A shared vault writes version 2. There a chunk's line is OFFSET NAME SIZE, with its size at rest, the chunks of a
 * file come in any order, and a file may be in a directory.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    MANIFEST_LOCAL = 1,
    MANIFEST_SHARED = 2,
    MANIFEST_SIZE_MAX = 256 * 1024 * 1024,
    CHUNK_SIZE = 256 * 1024,
};

void manifest_begin(Buffer *manifest, int version);
void manifest_add_file(Buffer *manifest, const char *name, uint64_t size);
void manifest_add_chunk(Buffer *manifest, int version, uint64_t offset, const char *name, uint64_t size);

/* Starts zeroed, but for `rest`: the text, which reading takes apart. */
typedef struct {
    char *rest;
    uint64_t version;

    const char *file;
    uint64_t file_size;
    const char *chunk; /* null on the line that starts a file */
    uint64_t offset, chunk_size;
} ManifestCursor;

/* Gives 1 for each file and each chunk, and 0 at the end. */
int manifest_next(ManifestCursor *cursor, Error *err);
/* True if the next line is there, and does not start a file. */
bool manifest_is_at_chunk(const ManifestCursor *cursor);
