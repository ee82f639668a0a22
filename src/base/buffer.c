#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void buffer_free(Buffer *buffer)
{
    free(buffer->data);
    *buffer = (Buffer){0};
}

void *buffer_reserve(Buffer *buffer, size_t size)
{
    if (!buffer->data || buffer->capacity - buffer->size < size) {
        buffer->capacity = MAX(MAX(buffer->size + size, 2 * buffer->capacity), 64);
        buffer->data = reallocate(buffer->data, buffer->capacity, 1);
    }
    return buffer->data + buffer->size;
}

void buffer_append(Buffer *buffer, const void *data, size_t size)
{
    if (size == 0)
        return;
    memcpy(buffer_reserve(buffer, size), data, size);
    buffer->size += size;
}

void buffer_append_text(Buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_drop(Buffer *buffer, size_t size)
{
    if (size > 0)
        memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer->size -= size;
}

static char *format_arguments(const char *format, va_list arguments)
{
    char *text;

    if (vasprintf(&text, format, arguments) < 0)
        abort();
    return text;
}

void buffer_printf(Buffer *buffer, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    AUTO(free) char *text = format_arguments(format, arguments);
    va_end(arguments);
    buffer_append_text(buffer, text);
}

void buffer_move(Buffer *from, Buffer *to)
{
    Buffer spare = *to;

    if (to->size > 0) {
        buffer_append(to, from->data, from->size);
        from->size = 0;
    } else {
        *to = *from;
        *from = spare;
    }
}

char *buffer_text(Buffer *buffer)
{
    *(char *)buffer_reserve(buffer, 1) = '\0';
    return buffer->data;
}

void strings_free(Strings *strings)
{
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (Strings){0};
}

static void strings_add_owned(Strings *strings, char *text)
{
    /* The array doubles whenever the count is a power of two, so the capacity needs no field. */
    if ((strings->count & (strings->count - 1)) == 0)
        strings->items = reallocate(strings->items, 2 * strings->count + 2, sizeof(char *));
    strings->items[strings->count++] = text;
    strings->items[strings->count] = NULL;
}

void strings_add(Strings *strings, const char *text)
{
    strings_add_owned(strings, text_duplicate(text));
}

void strings_printf(Strings *strings, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    strings_add_owned(strings, format_arguments(format, arguments));
    va_end(arguments);
}

void strings_add_all(Strings *strings, const char *const *texts)
{
    for (; *texts; texts++)
        strings_add(strings, *texts);
}

void strings_remove(Strings *strings, const char *text)
{
    int index = strings->count ? text_index((const char *const *)strings->items, text) : -1;

    if (index < 0)
        return;
    free(strings->items[index]);
    strings->items[index] = strings->items[--strings->count];
    strings->items[strings->count] = NULL;
}

bool strings_contain(const Strings *strings, const char *text)
{
    for (size_t i = 0; i < strings->count; i++) {
        if (text_equal(strings->items[i], text))
            return true;
    }
    return false;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(Strings *strings)
{
    if (strings->count > 1)
        qsort(strings->items, strings->count, sizeof(char *), compare_strings);
}
