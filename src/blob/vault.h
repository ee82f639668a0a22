/*
 * Snapshots at rest: sets of sparse files, cut into chunks that a tenant stores only once. A snapshot is known by the
 * name of its manifest, which so vouches for every byte.
 *
 * Chunks are collected by marking and sweeping, not by counting, so there is no count for a crash to leave wrong. The
 * roots are the manifests in the records. A deposit protects what it has written until its own record exists.
 *
 * One machine has a local vault, which one thread at a time may collect. A cluster has shared ones, which are encrypted
 * (shared_vault.c). Any thread may call these.
 */
#pragma once

#include "base/digest.h"
#include "base/id.h"
#include "blob/blob.h"
#include "blob/likeness.h"

typedef struct Vault Vault;
typedef struct Deposit Deposit;

/* Where all who share a vault see which deposits are open. An open deposit, and each of its bases, is a root. */
typedef struct {
    void *context;
    /* Takes out of `bases` those that were no roots any more once the deposit had been entered. */
    int (*open)(void *context, const char *tenant, const Id *deposit, Strings *bases, Error *err);
    int (*confirm)(void *context, const Id *deposit, Error *err);
    void (*close)(void *context, const Id *deposit);
} Ledger;

/* Both take the store. Each tenant's key is made from `key`. */
Vault *vault_open(BlobStore *blobs);
Vault *vault_open_shared(BlobStore *blobs, const Digest *key, const Ledger *ledger);
void vault_close(Vault *vault);
DEFINE_AUTO(Vault, vault_close)

typedef struct {
    Id manifest;
    uint64_t size;  /* of all its chunks at rest */
    uint64_t added; /* of those that are new */
} Receipt;

/* Adding more than `budget` bytes is ERROR_QUOTA. */
Deposit *deposit_open(Vault *vault, const char *tenant, uint64_t budget);
/* Names manifests that are likely to have many of its chunks. A shared vault looks for them nowhere else. */
void deposit_build_on(Deposit *deposit, const Strings *manifests);
/* One of these two, once. They store files of a directory, or one that is open, durably. */
int deposit_store(Deposit *deposit, const char *directory, const char *const *names, Receipt *receipt, Error *err);
int deposit_store_file(Deposit *deposit, int fd, const char *name, Receipt *receipt, Error *err);
/* For the transaction that records the manifest. Fails if the deposit was given up for lost, and may have been swept.
 */
int deposit_confirm(Deposit *deposit, Error *err);
void deposit_close(Deposit *deposit);
DEFINE_AUTO(Deposit, deposit_close)

typedef struct {
    const char *tenant;
    Id manifest;
    const char *const *names; /* null for all of its files */
    Likeness *likeness;       /* or null. It is of no use to a shared vault, whose chunks' names are keyed */
} Withdrawal;

/* Writes the files into a directory, read-only. What is not whole is ERROR_PRECONDITION. */
int vault_fetch(Vault *vault, const Withdrawal *withdrawal, const char *directory, Error *err);

/*
 * Appends the manifests that the tenant's records name, once those records are durable. For a shared vault it also
 * appends the ledger's deposits and bases, and must read it all at one instant.
 */
typedef int ListRoots(void *context, const char *tenant, Strings *manifests, Error *err);

/* Deletes the chunks that nothing needs, and gives the size of the others. */
int vault_collect(Vault *vault, const char *tenant, ListRoots *list_roots, void *context, uint64_t *size, Error *err);
/* For a local vault. */
int vault_erase(Vault *vault, const char *tenant, Error *err);
