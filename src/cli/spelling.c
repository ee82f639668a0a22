#include "cli/spelling.h"

#include <ctype.h>

enum {
    COMPARED_MAX = 48,
};

static bool same(char a, char b)
{
    return (a == '_' ? '-' : tolower((unsigned char)a)) == b;
}

/* How many letters have to be added, dropped, changed, or swapped with their neighbour. */
static size_t edits_between(const char *typed, const char *word)
{
    size_t rows = strnlen(typed, COMPARED_MAX), columns = strnlen(word, COMPARED_MAX);
    size_t edits[COMPARED_MAX + 1][COMPARED_MAX + 1] = {0};

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }

            size_t by_gap = MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
            size_t by_change = edits[i - 1][j - 1] + !same(typed[i - 1], word[j - 1]);

            edits[i][j] = MIN(by_gap, by_change);
            if (i > 1 && j > 1 && same(typed[i - 1], word[j - 2]) && same(typed[i - 2], word[j - 1]))
                edits[i][j] = MIN(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    }
    return edits[rows][columns];
}

void spelling_consider(Spelling *spelling, const char *candidate)
{
    size_t distance = edits_between(spelling->typed, candidate);

    /* A part of a name, such as "kvm", is nearer to it than the count of missing letters says. */
    if (strlen(spelling->typed) >= 3 && strcasestr(candidate, spelling->typed))
        distance = MIN(distance, 2);
    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

bool spelling_is_close(const Spelling *spelling)
{
    return spelling->nearest && spelling->distance <= (strlen(spelling->typed) + 3) / 3;
}
