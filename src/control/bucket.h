/* The shelves of a cluster's bucket (store/bucket.h) as vaults, with the records as their ledger. */
#pragma once

#include "blob/s3.h"
#include "blob/vault.h"
#include "control/sealing.h"
#include "store/bucket.h"

/* The store must outlive it. A key other than the cluster's is ERROR_PRECONDITION. */
Vault *shelf_open(Database *store, const S3Settings *bucket, const SealingKey *key, const char *shelf, Error *err);
/* The same in any store of blobs, which it takes. */
Vault *shelf_open_in(Database *store, BlobStore *blobs, const SealingKey *key, const char *shelf, Error *err);

/* As vault_collect. */
int shelf_collect(Database *store, Vault *vault, const char *shelf, const char *tenant, uint64_t *size, Error *err);

/* Writes and deletes an object, to show that the settings are right. */
int bucket_probe(Database *store, const S3Settings *bucket, Error *err);
