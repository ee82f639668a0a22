#include "policy/path.h"

#include <ctype.h>

#include "base/buffer.h"
#include "base/text.h"

enum {
    DECODINGS_MAX = 3,
};

/* True if there was anything to decode. */
static bool decode_once(Buffer *path)
{
    size_t size = 0, before = path->size;

    for (size_t i = 0; i < before; i++) {
        const unsigned char *at = (const unsigned char *)path->data + i;

        if (at[0] == '%' && i + 2 < before && isxdigit(at[1]) && isxdigit(at[2])) {
            path->data[size++] = (char)strtoul((const char[]){(char)at[1], (char)at[2], '\0'}, NULL, 16);
            i += 2;
        } else {
            path->data[size++] = (char)at[0];
        }
    }
    path->size = size;
    return size < before;
}

/* Control characters, and what a careless decoder turns into dots and slashes: overlong UTF-8 and "%u002e". */
static bool has_disguise(Buffer *path)
{
    for (size_t i = 0; i < path->size;) {
        size_t length = text_utf8_character(path->data + i, path->size - i);

        if (length == 0 || iscntrl((unsigned char)path->data[i]))
            return true;
        i += length;
    }
    return strcasestr(buffer_text(path), "%u00");
}

/* Appends the loosest reading, with a slash after each segment. False if some reading leads somewhere else. */
static bool read_loosely(const char *path, Buffer *reading)
{
    AUTO_BUFFER Buffer decoded = {0};
    char *position;

    buffer_append(&decoded, path, strcspn(path, "?"));
    for (int count = 0; decode_once(&decoded); count++) {
        if (count == DECODINGS_MAX)
            return false;
    }
    if (path[0] != '/' || has_disguise(&decoded))
        return false;
    buffer_append_text(reading, "/");
    for (char *segment = strtok_r(buffer_text(&decoded), "/\\", &position); segment;
         segment = strtok_r(NULL, "/\\", &position)) {
        segment[strcspn(segment, ";?#")] = '\0';
        if (text_consists_of(segment, ". "))
            return false;
        for (char *letter = segment; *letter; letter++)
            *letter = (char)tolower((unsigned char)*letter);
        if (*segment)
            buffer_printf(reading, "%s/", segment);
    }
    return true;
}

bool path_is_surely_under(const char *path, const char *prefix)
{
    AUTO_BUFFER Buffer reading = {0};
    const char *rest = text_after(path, prefix);

    if (text_equal(prefix, "/"))
        return true;
    return rest && (rest[-1] == '/' || strchr("/?", *rest)) && read_loosely(path, &reading);
}

bool path_is_maybe_under(const char *path, const char *prefix)
{
    AUTO_BUFFER Buffer reading = {0};
    AUTO_BUFFER Buffer prefix_reading = {0};

    return !read_loosely(path, &reading) || !read_loosely(prefix, &prefix_reading) ||
           text_after(buffer_text(&reading), buffer_text(&prefix_reading));
}
