#include "base/digest.h"

#include <limits.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "base/file.h"
#include "base/text.h"
#include "base/wait.h"

DEFINE_AUTO(EVP_MD_CTX, EVP_MD_CTX_free)

Digest digest_of(Bytes bytes)
{
    Digest digest;

    if (!EVP_Digest(bytes.data, bytes.size, digest.bytes, NULL, EVP_sha256(), NULL))
        abort();
    return digest;
}

int digest_of_file(int dir, const char *path, Digest *digest, Error *err)
{
    AUTO(EVP_MD_CTX_free) EVP_MD_CTX *context = EVP_MD_CTX_new();
    AUTO(free) void *block = allocate(MIB);
    AUTO_FD int fd = file_open(dir, path, O_RDONLY, 0, err);
    ssize_t length;

    if (fd < 0)
        return -1;
    if (!context || !EVP_DigestInit(context, EVP_sha256()))
        abort();
    while ((length = io_read(fd, block, MIB, WAIT_FOREVER, err)) > 0)
        EVP_DigestUpdate(context, block, (size_t)length);
    if (length < 0)
        return error_wrap(err, "%s", path);
    EVP_DigestFinal(context, digest->bytes, NULL);
    return 0;
}

Digest digest_keyed(Bytes key, Bytes bytes)
{
    Digest digest;

    if (!HMAC(EVP_sha256(), key.data, (int)key.size, bytes.data, bytes.size, digest.bytes, NULL))
        abort();
    return digest;
}

DigestText digest_text(Digest digest)
{
    DigestText result;

    text_hex(digest.bytes, sizeof digest.bytes, result.text);
    return result;
}

bool secrets_equal(const char *a, const char *b)
{
    size_t length = strlen(a);

    return length == strlen(b) && CRYPTO_memcmp(a, b, length) == 0;
}

void base64_encode(Bytes bytes, Buffer *text)
{
    unsigned char *out = buffer_reserve(text, (bytes.size + 2) / 3 * 4 + 1);

    text->size += (size_t)EVP_EncodeBlock(out, bytes.data, (int)bytes.size);
}

bool base64_decode(Bytes text, Buffer *bytes)
{
    const char *characters = text.data;
    size_t padding = 0;

    if (text.size % 4 != 0 || text.size > INT_MAX)
        return false;
    if (text.size == 0)
        return true;
    while (padding < 2 && characters[text.size - 1 - padding] == '=')
        padding++;
    /* OpenSSL reads "=" anywhere as zero bits, and skips white space at both ends, which shows in the length. */
    if (memchr(characters, '=', text.size - padding))
        return false;

    size_t size = text.size / 4 * 3;

    if (EVP_DecodeBlock(buffer_reserve(bytes, size), text.data, (int)text.size) != (int)size)
        return false;
    bytes->size += size - padding;
    return true;
}
