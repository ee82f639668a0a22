/* AES-256-GCM. A box is a random nonce, the ciphertext and the tag. It opens only with its key and its context. */
#pragma once

#include "base/digest.h"

enum {
    CIPHER_NONCE_SIZE = 12,
    CIPHER_TAG_SIZE = 16,
    CIPHER_OVERHEAD = CIPHER_NONCE_SIZE + CIPHER_TAG_SIZE,
};

/* Both append. */
int cipher_seal(const Digest *key, const char *context, Bytes plain, Buffer *box, Error *err);
bool cipher_open(const Digest *key, const char *context, Bytes box, Buffer *plain);
