/* A Dockerfile as a row of instructions: directives, comments, continued lines, words and here-documents. */
#pragma once

#include "dockerfile/recipe.h"

#define BLANKS " \t\v\f\r"

typedef struct {
    char *text; /* a copy, in which every line ends in "\n" */
    const char *rest;
    int line; /* the number of the last that was taken */
    char escape;
    int shifts; /* times that "<<" turned out to open nothing */
} Lines;

/* Also reads the parser directives. */
int lines_open(Lines *lines, Bytes text, Error *err);
void lines_free(Lines *lines);

/* Appends the next instruction, joined into one line. Gives the number of its first line, or 0 at the end. */
int lines_next_instruction(Lines *lines, Buffer *instruction);

/* Takes the next word off the text, with its quotes and escapes still in it. The caller frees it. Null at the end. */
char *word_take(const char **text, char escape);

typedef struct {
    Document document;
    Bytes raw; /* as it stands in the file, with the line that ends it */
} HereDocument;

/* If the word, and perhaps the next of `rest`, opens a here-document, takes that from the lines and gives 1. */
int lines_take_document(Lines *lines, const char *word, const char **rest, HereDocument *here, Error *err);
