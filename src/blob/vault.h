/*
 * Snapshots at rest: sets of sparse files, cut into chunks that a tenant stores only once. A snapshot is known by the
 * digest of its manifest, which so vouches for every byte.
 *
 * Chunks are collected by marking and sweeping, not by counting, so there is no count for a crash to leave wrong. The
 * roots are the manifests in the records. A deposit protects what it has written until its own record exists.
 *
 * Any thread may call these, and one at a time may collect.
 */
#pragma once

#include "base/id.h"
#include "blob/blob.h"

typedef struct Vault Vault;
typedef struct Deposit Deposit;

/* Takes the store. */
Vault *vault_open(BlobStore *blobs);
void vault_close(Vault *vault);

typedef struct {
    Id manifest;
    uint64_t size;  /* of all its chunks at rest */
    uint64_t added; /* of those that are new */
} Receipt;

/* Adding more than `budget` bytes is ERROR_QUOTA. */
Deposit *deposit_open(Vault *vault, const char *tenant, uint64_t budget);
/* Stores these files of a directory, durably. */
int deposit_store(Deposit *deposit, const char *directory, const char *const *names, Receipt *receipt, Error *err);
void deposit_close(Deposit *deposit);
DEFINE_AUTO(Deposit, deposit_close)

/* Writes these files into a directory, read-only. A snapshot that is not whole is ERROR_PRECONDITION. */
int vault_fetch(Vault *vault, const char *tenant, const Id *manifest, const char *const *names, const char *directory,
                Error *err);

/* Appends the manifests that the tenant's records name, once those records are durable. */
typedef int ListRoots(void *context, const char *tenant, Strings *manifests, Error *err);

/* Deletes the chunks that nothing needs, and gives the size of the others. */
int vault_collect(Vault *vault, const char *tenant, ListRoots *list_roots, void *context, uint64_t *size, Error *err);
int vault_erase(Vault *vault, const char *tenant, Error *err);
