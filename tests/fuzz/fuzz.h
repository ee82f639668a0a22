/*
 * What the targets share. Each is linked either with libFuzzer (scripts/fuzz) or with replay.c (scripts/test). None
 * opens a connection. A target checks what its parser promises, and not only that it does not crash.
 */
#pragma once

#include <stdio.h>

#include "base/buffer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Each target defines this. */
void fuzz(Bytes input);

#define REQUIRE(condition)                                                          \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                                \
        }                                                                           \
    } while (0)

/* Takes at most that many bytes from the start. */
Bytes take(Bytes *input, size_t size);
/* Takes all before the separator, and drops that. */
Bytes take_until(Bytes *input, const char *separator);

bool bytes_equal(Bytes a, Bytes b);
bool bytes_contain(Bytes bytes, const char *text);
/* Up to the first NUL, in memory of exactly that size, so that a read past the end is seen. The caller frees it. */
char *text_of(Bytes bytes);

/* A socket that gives the bytes, or as many as it can hold, and then ends. What is written to it goes to *peer. */
int socket_of(Bytes bytes, int *peer);
