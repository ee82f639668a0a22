/* What directory.c and s3.c provide for blob.c. Each one's own struct starts with a BlobStore. */
#pragma once

#include "blob/blob.h"

typedef struct {
    void (*close)(BlobStore *store);
    int (*put)(BlobStore *store, const char *folder, const char *name, Bytes bytes, Error *err);
    int (*get)(BlobStore *store, const char *folder, const char *name, size_t limit, Buffer *bytes, Error *err);
    int (*list)(BlobStore *store, const char *folder, EachBlob *each, void *context, Error *err);
    int (*remove)(BlobStore *store, const char *folder, const char *name, Error *err);
    /* Null if a put is durable by itself. */
    int (*make_durable)(BlobStore *store, const char *folder, const Strings *names, Error *err);
} BlobDriver;

struct BlobStore {
    const BlobDriver *driver;
};
