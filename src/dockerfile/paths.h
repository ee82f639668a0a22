/* Paths within a build's context, and the rules of .dockerignore. */
#pragma once

#include "base/buffer.h"

/* With no ".", no ".." and no slash at either end; the root is "", and nothing leads above it. The caller frees it. */
char *tidy_path(const char *path);

/* Starts zeroed. */
typedef struct {
    Strings rules; /* each "-" to ignore or "+" to keep, and a tidy pattern */
} Ignore;

#define AUTO_IGNORE __attribute__((cleanup(ignore_free)))

void ignore_parse(Ignore *ignore, const char *text);
void ignore_free(Ignore *ignore);

/* For a tidy path. The last rule decides that matches it or a directory above it. */
bool ignore_matches(const Ignore *ignore, const char *path);
/* False if there is no need to look into an ignored directory. */
bool ignore_may_keep_below(const Ignore *ignore, const char *directory);
