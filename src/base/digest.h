/* SHA-256, HMAC and base64, from OpenSSL. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    DIGEST_SIZE = 32,
};

typedef struct {
    uint8_t bytes[DIGEST_SIZE];
} Digest;

typedef struct {
    char text[2 * DIGEST_SIZE + 1];
} DigestText;

Digest digest_of(Bytes bytes);
int digest_of_file(int dir, const char *path, Digest *digest, Error *err);
Digest digest_keyed(Bytes key, Bytes bytes);
DigestText digest_text(Digest digest);

/* Takes the same time wherever the two differ. */
bool secrets_equal(const char *a, const char *b);

/* The standard alphabet, padded, with no white space. Both append. */
void base64_encode(Bytes bytes, Buffer *text);
bool base64_decode(Bytes text, Buffer *bytes);
