#include "base/id.h"

#include <errno.h>
#include <sys/random.h>

#include "base/text.h"

enum {
    ID_RANDOM_LENGTH = 20,
};

void random_fill(void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t length = getrandom((char *)data + done, size - done, 0);

        if (length < 0 && errno != EINTR)
            abort();
        done += (size_t)MAX(length, 0);
    }
}

Id id_generate(const char *prefix)
{
    static const char alphabet[] = "0123456789abcdefghjkmnpqrstvwxyz";
    char random[ID_RANDOM_LENGTH + 1] = {0};
    Id id = {0};

    random_fill(random, ID_RANDOM_LENGTH);
    for (size_t i = 0; i < ID_RANDOM_LENGTH; i++)
        random[i] = alphabet[random[i] & 31];
    TEXT_FORMAT(id.text, "%s%s", prefix, random);
    return id;
}

bool id_is_valid(const char *text, const char *prefix)
{
    if (strnlen(text, ID_MAX) == ID_MAX)
        return false;

    const char *rest = text_after(text, prefix);

    return rest && text_consists_of(rest, TEXT_ALNUM "_-");
}

Id id_of(const char *text)
{
    Id id = {0};

    TEXT_COPY(id.text, text);
    return id;
}
