/* A guest's bytes, made fit for a model to read: bounded, and UTF-8. */
#pragma once

#include "base/buffer.h"

/* The start and the end of a stream of any length. Start it zeroed but for the limit. */
typedef struct {
    size_t limit;
    Buffer head, tail;
    uint64_t size; /* of the whole stream */
} Excerpt;

#define AUTO_EXCERPT __attribute__((cleanup(excerpt_free)))

void excerpt_free(Excerpt *excerpt);
void excerpt_add(Excerpt *excerpt, Bytes bytes);
/* Appends it, with a note where the middle was cut. */
void excerpt_finish(Excerpt *excerpt, Buffer *text);

/* Puts U+FFFD for each NUL and each byte that is not UTF-8. True if there was none. */
bool append_as_text(Buffer *text, Bytes bytes);
/* The size without a last character that is cut short. */
size_t whole_characters(Bytes bytes);
/* Appends a line in brackets. */
#define append_note(text, format, ...)                                                                          \
    buffer_printf(text, "%s[" format "]\n", (text)->size && (text)->data[(text)->size - 1] != '\n' ? "\n" : "", \
                  ##__VA_ARGS__)
