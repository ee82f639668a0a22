/* C strings: bounded copies, strict numbers, and making outside bytes safe to show. */
#pragma once

#include "base/core.h"

/* These always terminate the result, and return false if it was cut short. */
PRINTF(3) bool text_format(char *out, size_t size, const char *format, ...);
#define TEXT_FORMAT(array, ...) text_format(array, sizeof(array), __VA_ARGS__)
#define TEXT_COPY(array, text) text_format(array, sizeof(array), "%s", text)

/* The caller frees the result. A null text gives null. */
char *text_duplicate(const char *text);
PRINTF(1) char *text_printf(const char *format, ...);

static inline bool text_equal(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

/* The text's place in a list that a null ends, or -1. */
int text_index(const char *const *list, const char *text);

/* What follows the prefix, or null if the text does not start with it. */
const char *text_after(const char *text, const char *prefix);

/* Cuts white space from both ends, in place. */
char *text_trim(char *text);

/* True if the text is not empty and has only characters from the set. */
bool text_consists_of(const char *text, const char *set);
#define TEXT_DIGITS "0123456789"
#define TEXT_HEX TEXT_DIGITS "abcdef"
#define TEXT_LOWER "abcdefghijklmnopqrstuvwxyz"
#define TEXT_ALNUM TEXT_DIGITS TEXT_LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TEXT_TOKEN TEXT_ALNUM "!#$%&'*+-.^_`|~" /* as in HTTP */

/* Decimal digits and nothing else, at most `max`. */
bool text_to_number(const char *text, uint64_t max, uint64_t *number);

/* The number after `key` at the start of a line, as in /proc/meminfo and cgroup files. */
bool text_find_number(const char *text, const char *key, uint64_t *number);

/* Writes 2 * size + 1 bytes. */
void text_hex(const void *data, size_t size, char *out);

/* Replaces control characters, so that the text cannot forge a log line or drive a terminal. */
void text_flatten(char *text);

/* The length of the well-formed UTF-8 character at `data`, or 0. */
size_t text_utf8_character(const void *data, size_t size);
