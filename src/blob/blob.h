/*
 * Named, immutable runs of bytes: all that snapshots at rest need of a place to be kept. A key is FOLDER/NAME, and both
 * are ids. Any thread may call these. directory.c keeps them as files, and s3.c in a bucket.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct BlobStore BlobStore;

BlobStore *blob_open_directory(const char *path, Error *err);
void blob_close(BlobStore *store);
DEFINE_AUTO(BlobStore, blob_close)

/* Nobody sees half a blob. It may not outlast a loss of power before blob_make_durable. */
int blob_put(BlobStore *store, const char *folder, const char *name, Bytes bytes, Error *err);
int blob_make_durable(BlobStore *store, const char *folder, const Strings *names, Error *err);

/* Appends it. One that is missing is ERROR_NOT_FOUND. */
int blob_get(BlobStore *store, const char *folder, const char *name, size_t limit, Buffer *bytes, Error *err);

/* It may delete the blob that it is given. */
typedef void EachBlob(void *context, const char *name, uint64_t size);

int blob_list(BlobStore *store, const char *folder, EachBlob *each, void *context, Error *err);
/* In a directory, a null name deletes the whole folder. */
int blob_delete(BlobStore *store, const char *folder, const char *name, Error *err);
