/* The headers or trailers of one message, in their order. Names match in any case. They start zeroed. */
#pragma once

#include "base/buffer.h"

typedef struct {
    char *name, *value;
} Header;

typedef struct {
    Header *items;
    size_t count;
    size_t size; /* of all that was ever added */
} Headers;

#define EACH_HEADER(header, headers) \
    for (Header *header = (headers)->items; header && header < (headers)->items + (headers)->count; header++)

/* For what a peer sent. False, adding nothing, if it is malformed or passes the limits. */
bool headers_accept(Headers *headers, Bytes name, Bytes value);
/* Replaces all of that name. */
void headers_set(Headers *headers, const char *name, const char *value);
/* Also removes those that have "_" for "-", which many servers take for the same. */
void headers_remove(Headers *headers, const char *name);
void headers_free(Headers *headers);

/* The first, or null. It counts "_" as "-" too. */
const char *headers_get(const Headers *headers, const char *name);
size_t headers_count(const Headers *headers, const char *name);
