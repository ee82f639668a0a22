/* A sealed text is the base64 of a random nonce, the ciphertext and the tag. */
#include "control/sealing.h"

#include <ctype.h>
#include <openssl/evp.h>

#include "base/file.h"
#include "base/text.h"

enum {
    KEY_FILE_MAX = 4096,
    NONCE_SIZE = 12,
    TAG_SIZE = 16,
};

DEFINE_AUTO(EVP_CIPHER_CTX, EVP_CIPHER_CTX_free)

void text_erase(char *text)
{
    explicit_bzero(text, strlen(text));
    free(text);
}

Bytes bytes_trimmed(Bytes bytes)
{
    static const char mark[] = "\xef\xbb\xbf";
    const unsigned char *start = bytes.data;

    if (bytes.size >= strlen(mark) && memcmp(start, mark, strlen(mark)) == 0) {
        start += strlen(mark);
        bytes.size -= strlen(mark);
    }
    for (; bytes.size > 0 && isspace(*start); start++)
        bytes.size--;
    while (bytes.size > 0 && isspace(start[bytes.size - 1]))
        bytes.size--;
    return (Bytes){start, bytes.size};
}

static void derive(Bytes material, SealingKey *key)
{
    key->cipher_key = digest_keyed(material, bytes_of_text("berth cipher key"));
    key->digest_key = digest_keyed(material, bytes_of_text("berth digest key"));
    key->id = id_of(digest_text(digest_keyed(material, bytes_of_text("berth key id"))).text);
}

int sealing_key_read(const char *path, SealingKey *key, Error *err)
{
    AUTO_BUFFER Buffer contents = {0};

    if (file_read(AT_FDCWD, path, KEY_FILE_MAX, &contents, err) < 0)
        return -1;
    if (contents.size < DIGEST_SIZE || bytes_trimmed(buffer_bytes(&contents)).size < DIGEST_SIZE * 3 / 4)
        return error_set(err, ERROR_INVALID, "%s has fewer than %d bytes: make a key with \"openssl rand -hex 32\"",
                         path, DIGEST_SIZE);
    derive(bytes_trimmed(buffer_bytes(&contents)), key);
    explicit_bzero(contents.data, contents.size);
    return 0;
}

int sealing_key_ensure(const char *path, Error *err)
{
    Digest random;
    char line[sizeof(DigestText) + 1];

    if (file_exists(AT_FDCWD, path))
        return 0;
    random_fill(&random, sizeof random);
    TEXT_FORMAT(line, "%s\n", digest_text(random).text);
    return file_replace(AT_FDCWD, path, bytes_of_text(line), 0600, err);
}

/* Turns `in` into as many bytes of `out`. The tag is written when sealing, and checked when not. */
static bool run_cipher(const SealingKey *key, const char *context, bool seals, const uint8_t *nonce, Bytes in,
                       uint8_t *out, uint8_t *tag)
{
    AUTO(EVP_CIPHER_CTX_free) EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int size;

    return cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->cipher_key.bytes, nonce, seals) == 1 &&
           EVP_CipherUpdate(cipher, NULL, &size, (const uint8_t *)context, (int)strlen(context)) == 1 &&
           EVP_CipherUpdate(cipher, out, &size, in.data, (int)in.size) == 1 &&
           (seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, tag) == 1) &&
           EVP_CipherFinal_ex(cipher, out + size, &size) == 1 &&
           (!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, TAG_SIZE, tag) == 1);
}

char *seal(const SealingKey *key, const char *context, const char *text, Error *err)
{
    size_t size = NONCE_SIZE + strlen(text) + TAG_SIZE;
    AUTO(free) uint8_t *box = allocate(size);
    Buffer sealed = {0};

    random_fill(box, NONCE_SIZE);
    if (!run_cipher(key, context, true, box, bytes_of_text(text), box + NONCE_SIZE, box + size - TAG_SIZE)) {
        error_set(err, ERROR_INTERNAL, "OpenSSL cannot encrypt with AES-256-GCM");
        return NULL;
    }
    base64_encode((Bytes){box, size}, &sealed);
    return buffer_text(&sealed);
}

char *unseal(const SealingKey *key, const char *context, const char *sealed, Error *err)
{
    AUTO_BUFFER Buffer box = {0};

    if (base64_decode(bytes_of_text(sealed), &box) && box.size >= NONCE_SIZE + TAG_SIZE) {
        uint8_t *nonce = (uint8_t *)box.data;
        Bytes ciphertext = {nonce + NONCE_SIZE, box.size - NONCE_SIZE - TAG_SIZE};
        AUTO(text_erase) char *text = allocate(ciphertext.size + 1);

        if (run_cipher(key, context, false, nonce, ciphertext, (uint8_t *)text, nonce + box.size - TAG_SIZE))
            return TAKE(text);
    }
    error_set(err, ERROR_PRECONDITION, "its record is damaged");
    return NULL;
}

Id sealing_digest(const SealingKey *key, const char *text)
{
    return id_of(digest_text(digest_keyed((Bytes){&key->digest_key, DIGEST_SIZE}, bytes_of_text(text))).text);
}
