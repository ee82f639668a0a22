/*
 * Encryption of short texts at rest, by AES-256-GCM. A sealed text opens only with its key and the context that it was
 * sealed in, so it cannot be moved from one record to another.
 */
#pragma once

#include "base/digest.h"
#include "base/id.h"

typedef struct {
    Digest cipher_key, digest_key;
    Id id; /* tells keys apart, and gives nothing of one away */
} SealingKey;

/* Any file of at least 32 random bytes or characters will do. White space around a text does not count. */
int sealing_key_read(const char *path, SealingKey *key, Error *err);
/* Makes such a file, which only its owner can read, unless there is one. */
int sealing_key_ensure(const char *path, Error *err);

/* These give a text that the caller frees, or null. */
char *seal(const SealingKey *key, const char *context, const char *text, Error *err);
char *unseal(const SealingKey *key, const char *context, const char *sealed, Error *err);

/* A digest against which nobody without the key can test a guess. */
Id sealing_digest(const SealingKey *key, const char *text);

/* Overwrites the text, then frees it. */
void text_erase(char *text);
DEFINE_AUTO(char, text_erase)

/* Without a byte order mark, and the white space around them. */
Bytes bytes_trimmed(Bytes bytes);
