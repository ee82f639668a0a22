/* SHA-256 of bytes that come in pieces. */
#pragma once

#include <openssl/evp.h>

#include "base/digest.h"

typedef EVP_MD_CTX Hasher;

Hasher *hasher_new(void);
void hasher_free(Hasher *hasher);
DEFINE_AUTO(Hasher, hasher_free)

void hasher_add(Hasher *hasher, Bytes bytes);
/* Of what it has had so far. */
DigestText hasher_text(const Hasher *hasher);
/* Fails unless that is `expected`, in hexadecimal. */
int hasher_check(const Hasher *hasher, const char *expected, Error *err);
