/* Overwrites secrets with as many asterisks, in a text or in a stream that arrives in pieces. */
#pragma once

#include "base/buffer.h"

/* Adds the ways in which a server is likely to repeat the secret: as it is, and escaped for a URL, JSON and HTML. */
void secret_spell(const char *secret, Strings *spellings);

void redact_text(const Strings *spellings, char *text);

/* Starts zeroed, but for the spellings, which it borrows. */
typedef struct {
    const Strings *spellings;
    Buffer held;    /* the end of the input, while it could be the start of a secret */
    size_t covered; /* how much of that belongs to a secret that began earlier */
} Redactor;

void redactor_pass(Redactor *redactor, Bytes input, Buffer *output);
/* The same, but it empties the input, and mostly need not copy it. */
void redactor_pass_all(Redactor *redactor, Buffer *input, Buffer *output);
/* For the end of a message, which no secret can reach across. */
void redactor_flush(Redactor *redactor, Buffer *output);
void redactor_free(Redactor *redactor);
