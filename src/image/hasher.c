#include "image/hasher.h"

#include "base/text.h"

Hasher *hasher_new(void)
{
    Hasher *hasher = EVP_MD_CTX_new();

    if (!hasher || !EVP_DigestInit(hasher, EVP_sha256()))
        abort();
    return hasher;
}

void hasher_free(Hasher *hasher)
{
    EVP_MD_CTX_free(hasher);
}

void hasher_add(Hasher *hasher, Bytes bytes)
{
    EVP_DigestUpdate(hasher, bytes.data, bytes.size);
}

DigestText hasher_text(const Hasher *hasher)
{
    AUTO(hasher_free) Hasher *copy = hasher_new();
    Digest digest;

    if (!EVP_MD_CTX_copy_ex(copy, hasher) || !EVP_DigestFinal(copy, digest.bytes, NULL))
        abort();
    return digest_text(digest);
}

int hasher_check(const Hasher *hasher, const char *expected, Error *err)
{
    DigestText actual = hasher_text(hasher);

    if (text_equal(actual.text, expected))
        return 0;
    return error_set(err, ERROR_INVALID, "its digest is sha256:%s, and should be sha256:%s", actual.text, expected);
}
