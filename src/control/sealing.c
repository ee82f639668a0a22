/* A sealed text is the base64 of its box (blob/cipher.h). */
#include "control/sealing.h"

#include <ctype.h>

#include "base/file.h"
#include "base/text.h"
#include "blob/cipher.h"

enum {
    KEY_FILE_MAX = 4096,
};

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

char *seal(const SealingKey *key, const char *context, const char *text, Error *err)
{
    AUTO_BUFFER Buffer box = {0};
    Buffer sealed = {0};

    if (cipher_seal(&key->cipher_key, context, bytes_of_text(text), &box, err) < 0)
        return NULL;
    base64_encode(buffer_bytes(&box), &sealed);
    return buffer_text(&sealed);
}

char *unseal(const SealingKey *key, const char *context, const char *sealed, Error *err)
{
    AUTO_BUFFER Buffer box = {0};
    Buffer text = {0};

    if (base64_decode(bytes_of_text(sealed), &box) && cipher_open(&key->cipher_key, context, buffer_bytes(&box), &text))
        return buffer_text(&text);
    buffer_free(&text);
    error_set(err, ERROR_PRECONDITION, "its record is damaged");
    return NULL;
}

Id sealing_digest(const SealingKey *key, const char *text)
{
    return id_of(digest_text(digest_keyed((Bytes){&key->digest_key, DIGEST_SIZE}, bytes_of_text(text))).text);
}
