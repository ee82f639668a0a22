#include "image/reference.h"

#include <ctype.h>

#include "base/text.h"
#include "image/manifest.h"

#define NAME_LETTERS TEXT_LOWER TEXT_DIGITS

bool registry_name_is_valid(const char *text)
{
    size_t length = *text == '[' ? 1 + strspn(text + 1, TEXT_HEX "ABCDEF:.") : strspn(text, TEXT_ALNUM ".-");
    const char *rest = *text == '[' ? text_after(text + length, "]") : text + length;
    uint64_t port;

    return length > 0 && rest && strlen(text) <= REFERENCE_PART_MAX &&
           (!*rest || (*rest == ':' && text_to_number(rest + 1, UINT16_MAX, &port) && port > 0));
}

/* Words, joined by "/", ".", "_", "__" or any number of "-". */
static bool is_repository(const char *text)
{
    for (;;) {
        size_t word = strspn(text, NAME_LETTERS);

        if (word == 0 || !text[word])
            return word > 0;
        text += word;

        size_t joint = *text == '-' ? strspn(text, "-") : text_after(text, "__") ? 2 : strchr("/._", *text) != NULL;

        if (joint == 0)
            return false;
        text += joint;
    }
}

/* The first part names a registry only if it cannot be part of a repository's name. */
static bool read_name(char *name, ImageReference *reference)
{
    char *slash = strchr(name, '/');
    const char *repository = name;

    TEXT_COPY(reference->registry, DOCKER_HUB);
    if (slash && (name + strcspn(name, ".:") < slash || text_after(name, "localhost/"))) {
        *slash = '\0';
        repository = slash + 1;
        for (char *letter = name; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        if (!registry_name_is_valid(name))
            return false;
        TEXT_COPY(reference->registry, text_equal(name, "index." DOCKER_HUB) ? DOCKER_HUB : name);
    }

    bool is_official = text_equal(reference->registry, DOCKER_HUB) && !strchr(repository, '/');

    return is_repository(repository) &&
           TEXT_FORMAT(reference->repository, "%s%s", is_official ? "library/" : "", repository);
}

int reference_parse(const char *text, ImageReference *reference, Error *err)
{
    AUTO(free) char *copy = text_duplicate(text_after(text, "docker://") ? text_after(text, "docker://") : text);
    char *digest = text_trim(copy), *name = strsep(&digest, "@");
    char *colon = strrchr(name, ':');
    const char *tag = "latest";

    *reference = (ImageReference){0};
    /* It is not quoted, because what comes before the "@" may be a password. */
    if (digest && strchr(digest, '/'))
        return error_set(err, ERROR_INVALID, "an image's reference cannot hold a user or a password: give them apart");
    if (colon && !strchr(colon, '/')) {
        *colon = '\0';
        tag = colon + 1;
    }
    if (!read_name(name, reference) || !text_consists_of(tag, TEXT_ALNUM "._-") || strchr(".-", *tag) ||
        !TEXT_COPY(reference->tag, tag))
        return error_set(err, ERROR_INVALID,
                         "\"%.300s\" is not an image's reference: [REGISTRY/]REPOSITORY[:TAG][@DIGEST], with no "
                         "scheme, and the repository in lower case",
                         text);
    return digest ? digest_parse(digest, &reference->digest, err) : 0;
}

char *reference_text(const ImageReference *reference)
{
    bool has_digest = *reference->digest.text;

    return text_printf("%s/%s%s%s", reference->registry, reference->repository, has_digest ? "@sha256:" : ":",
                       has_digest ? reference->digest.text : reference->tag);
}
