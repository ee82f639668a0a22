/* What one check found, and how that is shown. */
#pragma once

#include "base/error.h"

typedef enum {
    GRADE_OK,
    GRADE_WARNING,
    GRADE_FAILED,
    GRADE_SKIPPED,
    GRADES,
} Grade;

typedef struct {
    Grade grade;
    const char *fix; /* static, or null */
    char text[ERROR_MESSAGE_MAX];
} Finding;

PRINTF(3) Finding finding(Grade grade, const char *fix, const char *format, ...);

typedef struct {
    unsigned counts[GRADES];
} Report;

/* Prints it at once, since the next may take a while. */
void report_add(Report *report, const char *subject, Finding found);
