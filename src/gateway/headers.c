#include "gateway/headers.h"

#include <ctype.h>

#include "base/text.h"

enum {
    HEADERS_MAX = 256,
    HEADERS_SIZE_MAX = 64 * 1024,
};

static int fold(char letter)
{
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

static bool is_named(const Header *header, const char *name)
{
    const char *own = header->name;

    for (; *own && fold(*own) == fold(*name); own++)
        name++;
    return !*own && !*name;
}

static void add(Headers *headers, Header header)
{
    headers->items = reallocate(headers->items, headers->count + 1, sizeof header);
    headers->items[headers->count++] = header;
}

bool headers_accept(Headers *headers, Bytes name, Bytes value)
{
    headers->size += name.size + value.size;
    if (headers->count == HEADERS_MAX || headers->size > HEADERS_SIZE_MAX)
        return false;

    AUTO(free) char *name_text = text_printf("%.*s", (int)name.size, name.size ? (const char *)name.data : "");
    AUTO(free) char *value_text = text_printf("%.*s", (int)value.size, value.size ? (const char *)value.data : "");

    if (strlen(name_text) != name.size || strcspn(value_text, "\r\n") != value.size ||
        !text_consists_of(name_text + (name_text[0] == ':'), TEXT_TOKEN))
        return false;
    add(headers, (Header){TAKE(name_text), text_duplicate(text_trim(value_text))});
    return true;
}

void headers_remove(Headers *headers, const char *name)
{
    size_t kept = 0;

    EACH_HEADER (header, headers) {
        if (is_named(header, name)) {
            free(header->name);
            free(header->value);
        } else {
            headers->items[kept++] = *header;
        }
    }
    headers->count = kept;
}

void headers_set(Headers *headers, const char *name, const char *value)
{
    Header header = {text_duplicate(name), text_duplicate(value)};

    headers_remove(headers, header.name);
    add(headers, header);
}

void headers_free(Headers *headers)
{
    EACH_HEADER (header, headers) {
        free(header->name);
        free(header->value);
    }
    free(headers->items);
    *headers = (Headers){0};
}

const char *headers_get(const Headers *headers, const char *name)
{
    EACH_HEADER (header, headers) {
        if (is_named(header, name))
            return header->value;
    }
    return NULL;
}

size_t headers_count(const Headers *headers, const char *name)
{
    size_t count = 0;

    EACH_HEADER (header, headers)
        count += is_named(header, name);
    return count;
}
