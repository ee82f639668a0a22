/*
 * Quotes, escapes and variables in the words of a Dockerfile: $NAME, ${NAME}, ${NAME:-WORD} with its relatives - :+ +
 * :? and ?, ${NAME#PATTERN} with ## % and %%, and ${NAME/PATTERN/WORD} with //. A variable that is not set is empty.
 *
 * `variables` is an object of strings, and an escape of 0 is the backslash. The caller frees each result.
 */
#pragma once

#include "base/json.h"

enum {
    EXPANDED_MAX = 1024 * 1024,
};

char *expand_word(const char *word, const json_t *variables, char escape, Error *err);
/* For a here-document, in which quotes are text, and a backslash is too unless "$" or another follows. */
char *expand_document(const char *text, const json_t *variables, Error *err);
/* Fails if no values could make it right. */
int expand_check(const char *word, char escape, Error *err);

/* A word that expands to the text; with `keeps_variables`, to the text with its variables expanded. */
char *expand_quote(const char *text, bool keeps_variables);
