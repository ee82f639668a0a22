/*
 * A growing run of bytes, a view of bytes that someone else owns, and a growing list of strings. All start zeroed.
 * None has a limit of its own: whoever appends outside data checks the size first.
 */
#pragma once

#include "base/core.h"

typedef struct {
    const void *data;
    size_t size;
} Bytes;

static inline Bytes bytes_of_text(const char *text)
{
    return (Bytes){text, strlen(text)};
}

typedef struct {
    char *data;
    size_t size;
    size_t capacity;
} Buffer;

#define AUTO_BUFFER __attribute__((cleanup(buffer_free)))

void buffer_free(Buffer *buffer);
/* Room for `size` more bytes. Add what you used of it to buffer->size. */
void *buffer_reserve(Buffer *buffer, size_t size);
void buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_append_text(Buffer *buffer, const char *text);
PRINTF(2) void buffer_printf(Buffer *buffer, const char *format, ...);
/* Removes that many bytes from the start. */
void buffer_drop(Buffer *buffer, size_t size);
/* Appends all of `from`, which is left empty. */
void buffer_move(Buffer *from, Buffer *to);
/* The contents as a C string, valid until the next change. */
char *buffer_text(Buffer *buffer);

static inline Bytes buffer_bytes(const Buffer *buffer)
{
    return (Bytes){buffer->data, buffer->size};
}

typedef struct {
    char **items; /* owned; a null follows the last, as in argv */
    size_t count;
} Strings;

#define AUTO_STRINGS __attribute__((cleanup(strings_free)))

void strings_free(Strings *strings);
void strings_add(Strings *strings, const char *text);
PRINTF(2) void strings_printf(Strings *strings, const char *format, ...);
void strings_add_all(Strings *strings, const char *const *texts);
#define STRINGS_ADD(strings, ...) strings_add_all(strings, (const char *const[]){__VA_ARGS__, NULL})
/* Removes one that equals the text, and does not keep the order. */
void strings_remove(Strings *strings, const char *text);
bool strings_contain(const Strings *strings, const char *text);
void strings_sort(Strings *strings);
