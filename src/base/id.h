/* Random bytes, and the names of things. */
#pragma once

#include "base/core.h"

enum {
    ID_MAX = 72,
};

/* A name that is safe in a path, a URL and a log line. Empty means none. It is a struct so that it can be assigned. */
typedef struct {
    char text[ID_MAX];
} Id;

void random_fill(void *data, size_t size);

/* The prefix, then 20 random lowercase letters and digits: 100 bits. */
Id id_generate(const char *prefix);

/* True for the prefix followed by letters, digits, "_" and "-", if it all fits in an Id. */
bool id_is_valid(const char *text, const char *prefix);

/* Cuts a text that is too long. */
Id id_of(const char *text);

static inline bool id_is_set(const Id *id)
{
    return id->text[0] != '\0';
}
