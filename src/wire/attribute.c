#include "wire/attribute.h"

#include "base/text.h"

void attribute_put(Frame *frame, const char *name, Bytes value)
{
    AUTO(free) char *digits = allocate(2 * value.size + 1);

    text_hex(value.data, value.size, digits);

    AUTO(free) char *text = text_printf("%s %s", digits, name);

    frame_put_text(frame, FIELD_ATTRIBUTE, text);
}

const char *attribute_next(const Frame *frame, size_t *position, Buffer *value)
{
    const char *text = frame_next_text(frame, FIELD_ATTRIBUTE, position);
    size_t digits = text ? strspn(text, TEXT_HEX) : 0;

    if (!text || digits % 2 != 0 || text[digits] != ' ')
        return NULL;
    value->size = 0;
    for (size_t i = 0; i < digits; i += 2)
        buffer_append(value, &(uint8_t){(uint8_t)strtoul((char[]){text[i], text[i + 1], '\0'}, NULL, 16)}, 1);
    return text + digits + 1;
}
