#include "blob/cipher.h"

#include <openssl/evp.h>

#include "base/id.h"

DEFINE_AUTO(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

/* Turns `in` into as many bytes of `out`. The tag is written when sealing, and checked when not. */
static bool run(const Digest *key, const char *context, bool seals, const uint8_t *nonce, Bytes in, uint8_t *out,
                uint8_t *tag)
{
    AUTO(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int size;

    return cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, nonce, seals) == 1 &&
           EVP_CipherUpdate(cipher, NULL, &size, (const uint8_t *)context, (int)strlen(context)) == 1 &&
           EVP_CipherUpdate(cipher, out, &size, in.data, (int)in.size) == 1 &&
           (seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, CIPHER_TAG_SIZE, tag) == 1) &&
           EVP_CipherFinal_ex(cipher, out + size, &size) == 1 &&
           (!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, CIPHER_TAG_SIZE, tag) == 1);
}

int cipher_seal(const Digest *key, const char *context, Bytes plain, Buffer *box, Error *err)
{
    uint8_t *nonce = buffer_reserve(box, plain.size + CIPHER_OVERHEAD), *sealed = nonce + CIPHER_NONCE_SIZE;

    random_fill(nonce, CIPHER_NONCE_SIZE);
    if (!run(key, context, true, nonce, plain, sealed, sealed + plain.size))
        return error_set(err, ERROR_INTERNAL, "OpenSSL cannot encrypt with AES-256-GCM");
    box->size += plain.size + CIPHER_OVERHEAD;
    return 0;
}

bool cipher_open(const Digest *key, const char *context, Bytes box, Buffer *plain)
{
    if (box.size < CIPHER_OVERHEAD)
        return false;

    uint8_t *nonce = (uint8_t *)box.data, *sealed = nonce + CIPHER_NONCE_SIZE;
    size_t size = box.size - CIPHER_OVERHEAD;
    uint8_t *out = buffer_reserve(plain, size + 1); /* so that making it a text leaves no copy behind */

    if (!run(key, context, false, nonce, (Bytes){sealed, size}, out, sealed + size)) {
        explicit_bzero(out, size);
        return false;
    }
    plain->size += size;
    return true;
}
