#include "cli/mcp/excerpt.h"

#include "base/text.h"

enum {
    CONTINUATIONS_MAX = 3,
};

static bool continues_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

bool append_as_text(Buffer *text, Bytes bytes)
{
    const char *data = bytes.data;
    bool is_exact = true;

    for (size_t at = 0; at < bytes.size;) {
        size_t length = data[at] ? text_utf8_character(data + at, bytes.size - at) : 0;

        if (length)
            buffer_append(text, data + at, length);
        else
            buffer_append_text(text, "\xef\xbf\xbd");
        is_exact &= length > 0;
        at += MAX(length, 1);
    }
    return is_exact;
}

size_t whole_characters(Bytes bytes)
{
    const char *end = (const char *)bytes.data + bytes.size;

    for (size_t back = 1; back <= MIN(bytes.size, CONTINUATIONS_MAX); back++) {
        if (!continues_character(*(end - back)))
            return bytes.size - (text_utf8_character(end - back, back) ? 0 : back);
    }
    return bytes.size;
}

void excerpt_free(Excerpt *excerpt)
{
    buffer_free(&excerpt->head);
    buffer_free(&excerpt->tail);
}

void excerpt_add(Excerpt *excerpt, Bytes bytes)
{
    size_t for_head = MIN(bytes.size, excerpt->limit / 2 - excerpt->head.size);
    size_t tail_max = excerpt->limit - excerpt->limit / 2;

    excerpt->size += bytes.size;
    buffer_append(&excerpt->head, bytes.data, for_head);
    if (for_head < bytes.size)
        buffer_append(&excerpt->tail, (const char *)bytes.data + for_head, bytes.size - for_head);
    if (excerpt->tail.size > tail_max)
        buffer_drop(&excerpt->tail, excerpt->tail.size - tail_max);
}

void excerpt_finish(Excerpt *excerpt, Buffer *text)
{
    Buffer *head = &excerpt->head, *tail = &excerpt->tail;

    if (excerpt->size <= excerpt->limit) {
        buffer_move(tail, head);
        append_as_text(text, buffer_bytes(head));
        return;
    }
    head->size = whole_characters(buffer_bytes(head));
    for (int i = 0; i < CONTINUATIONS_MAX && tail->size > 0 && continues_character(tail->data[0]); i++)
        buffer_drop(tail, 1);
    append_as_text(text, buffer_bytes(head));
    append_note(text, "%ju of %ju bytes were cut here. To see them, send the output to a file and `read` that",
                (uintmax_t)(excerpt->size - head->size - tail->size), (uintmax_t)excerpt->size);
    append_as_text(text, buffer_bytes(tail));
}
