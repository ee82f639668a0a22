#include "policy/name.h"

#include <ctype.h>
#include <idn2.h>

#include "base/text.h"

enum {
    LABEL_LENGTH_MAX = 63,
};

static bool is_number(const char *label)
{
    const char *hex = text_after(label, "0x");

    return text_consists_of(label, TEXT_DIGITS) || (hex && (!*hex || text_consists_of(hex, TEXT_HEX)));
}

bool host_name_parse(Bytes text, HostName *name)
{
    const char *data = text.data;
    size_t size = text.size > 0 && data[text.size - 1] == '.' ? text.size - 1 : text.size;
    HostName result = {0};

    if (size > HOST_NAME_LENGTH_MAX)
        return false;
    for (size_t i = 0; i < size; i++)
        result.text[i] = (char)tolower((unsigned char)data[i]);
    if (strlen(result.text) != size)
        return false;
    for (const char *label = result.text;; label++) {
        size_t length = strspn(label, TEXT_LOWER TEXT_DIGITS "-_");

        if (length == 0 || length > LABEL_LENGTH_MAX || is_number(label))
            return false;
        label += length;
        if (*label == '\0')
            break;
        if (*label != '.')
            return false;
    }
    *name = result;
    return true;
}

static bool is_ascii(const char *text)
{
    while (*text && isascii(*text))
        text++;
    return !*text;
}

int host_name_parse_typed(const char *text, HostName *name, Error *err)
{
    AUTO(free) char *encoded = NULL;

    if (is_ascii(text))
        encoded = text_duplicate(text);
    else if (idn2_lookup_u8((const uint8_t *)text, (uint8_t **)&encoded, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL) != 0)
        encoded = NULL;
    if (!encoded || !host_name_parse(bytes_of_text(encoded), name))
        return error_set(err, ERROR_INVALID, "\"%.100s\" is not a host name such as example.com", text);
    return 0;
}

bool host_name_is_below(const char *name, const char *domain)
{
    size_t length = strlen(name), suffix = strlen(domain);

    return length > suffix && name[length - suffix - 1] == '.' && text_equal(name + length - suffix, domain);
}
