/* Finds what somebody probably meant to type. */
#pragma once

#include "base/core.h"

/* Starts with only `typed` set. */
typedef struct {
    const char *typed;
    const char *nearest; /* of those that were considered; null before the first */
    size_t distance;
} Spelling;

/* Keeps the pointer. Letter case, and "_" for "-", make no difference. */
void spelling_consider(Spelling *spelling, const char *candidate);
/* False if the nearest is so far off that to suggest it would only confuse. */
bool spelling_is_close(const Spelling *spelling);
