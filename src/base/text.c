#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

bool text_format(char *out, size_t size, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(out, size, format, arguments);
    va_end(arguments);
    return length >= 0 && (size_t)length < size;
}

char *text_duplicate(const char *text)
{
    return text ? text_printf("%s", text) : NULL;
}

char *text_printf(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    return text;
}

int text_index(const char *const *list, const char *text)
{
    for (int i = 0; list[i]; i++) {
        if (text_equal(list[i], text))
            return i;
    }
    return -1;
}

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);

    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t length = strlen(text); length > 0 && isspace((unsigned char)text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

bool text_consists_of(const char *text, const char *set)
{
    return *text && text[strspn(text, set)] == '\0';
}

bool text_to_number(const char *text, uint64_t max, uint64_t *number)
{
    uint64_t value = 0;

    if (!text_consists_of(text, TEXT_DIGITS))
        return false;
    for (; *text; text++) {
        if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *text - '0', &value))
            return false;
    }
    if (value > max)
        return false;
    *number = value;
    return true;
}

bool text_find_number(const char *text, const char *key, uint64_t *number)
{
    while (*text) {
        const char *rest = text_after(text, key);

        if (rest && isblank((unsigned char)*rest)) {
            *number = strtoull(rest, NULL, 10);
            return true;
        }
        text += strcspn(text, "\n");
        text += *text == '\n';
    }
    return false;
}

void text_hex(const void *data, size_t size, char *out)
{
    static const char digits[] = TEXT_HEX;
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++) {
        *out++ = digits[bytes[i] >> 4];
        *out++ = digits[bytes[i] & 15];
    }
    *out = '\0';
}

void text_flatten(char *text)
{
    for (; *text; text++) {
        if (iscntrl((unsigned char)*text))
            *text = ' ';
    }
}

size_t text_utf8_character(const void *data, size_t size)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = data;

    if (size == 0)
        return 0;
    if (bytes[0] < 0x80)
        return 1;

    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;

    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || size < length)
        return 0;

    uint32_t code = bytes[0] & (0x7fU >> length);

    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    return code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : length;
}
