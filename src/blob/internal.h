/* What the two kinds of vault provide for vault.c. Each one's own structs start with a Vault and a Deposit. */
#pragma once

#include "blob/chunk.h"
#include "blob/manifest.h"
#include "blob/vault.h"

typedef struct {
    Id name;
    uint64_t size;         /* at rest */
    bool is_first, is_new; /* in this deposit, and in the vault */
} Kept;

typedef struct {
    int manifest_version;
    size_t crew_size;
    Chunks (*chunks_of)(Vault *vault, const char *tenant);
    int (*collect)(Vault *vault, const char *tenant, ListRoots *list_roots, void *context, uint64_t *size, Error *err);

    Deposit *(*open_deposit)(Vault *vault, const char *tenant);
    void (*close_deposit)(Deposit *deposit);
    /* Sees that the vault has these bytes, and that no collection takes them. The whole crew may call it at once. */
    int (*keep)(Deposit *deposit, Chunks *chunks, Bytes bytes, Kept *kept, Error *err);
    /* These two may be null. */
    int (*begin)(Deposit *deposit, Error *err);
    int (*confirm)(Deposit *deposit, Error *err);
} VaultDriver;

struct Vault {
    const VaultDriver *driver;
    BlobStore *blobs;
};

struct Deposit {
    Vault *vault;
    Id tenant;
    uint64_t budget;
    Strings bases;
};

/* Sets of texts, for tdestroy(set, free). Adding gives false if it was there. */
bool set_has(void *const *set, const char *text);
bool set_add(void **set, const char *text);

/* Adds the manifest, and every chunk that it names, to the set. */
int vault_mark(Chunks *chunks, const char *manifest, void **set, Error *err);
