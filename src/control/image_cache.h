/*
 * In a cluster the bucket has every artifact, and DIR_IMAGES is a cache of them. Removing a file does no harm to those
 * who use it, since machines have their own links to it, and readers their descriptors. Any thread may call these.
 */
#pragma once

#include "control/bucket.h"
#include "store/templates.h"

typedef struct ImageCache ImageCache;

/* Takes the vault. `size` bounds the files that no machine uses, and that setup did not install. */
ImageCache *image_cache_open(Database *store, Vault *vault, uint64_t size, Error *err);
void image_cache_close(ImageCache *cache);
Vault *image_cache_vault(const ImageCache *cache);

/* Sees that DIR_IMAGES has it, and keeps it for the next few seconds. It is the node's ImageFetcher. */
int image_cache_fetch(void *cache, const Id *id, Error *err);
/* Removes the longest unused, until the rest is within the bound. */
int image_cache_trim(ImageCache *cache, Error *err);
void image_cache_drop(ImageCache *cache, const Id *id);
/* Removes those that have no record any more, and appends their ids. */
int image_cache_review(ImageCache *cache, Strings *removed, Error *err);

/*
 * Stores a file for that tenant, and sets the record's manifest. The caller confirms *deposit with the record, and
 * closes it whether or not this succeeds.
 */
int image_deposit(Database *store, Vault *vault, int fd, ArtifactRecord *record, Deposit **deposit, Error *err);
