/* How a long piece of work says where it is, and learns that it is no longer wanted. */
#pragma once

#include "base/wait.h"

typedef struct {
    void (*note)(void *context, const char *line); /* one line for people, with no newline or control character */
    void (*count)(void *context, const char *what, uint64_t done, uint64_t total); /* bytes; called often */
    void *context;
    Wait wait; /* bounds the whole work; cancelling it fails the work with ERROR_CLOSED */
} Progress;

PRINTF(2) void progress_note(const Progress *progress, const char *format, ...);
/* Fails once its wait has ended. */
int progress_check(const Progress *progress, Error *err);

typedef struct {
    char text[24];
} SizeText;

/* Such as "312 B" and "48.2 MiB". */
SizeText size_text(uint64_t bytes);
