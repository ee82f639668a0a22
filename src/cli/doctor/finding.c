#include "cli/doctor/finding.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

enum {
    GRADE_WIDTH = 9,
    SUBJECT_WIDTH = 16,
};

Finding finding(Grade grade, const char *fix, const char *format, ...)
{
    Finding found = {.grade = grade, .fix = fix};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(found.text, sizeof found.text, format, arguments);
    va_end(arguments);
    return found;
}

void report_add(Report *report, const char *subject, Finding found)
{
    static const char *const names[GRADES] = {"ok", "warning", "FAILED", "skipped"};

    text_flatten(found.text);
    printf("%-*s%-*s%s\n", GRADE_WIDTH, names[found.grade], SUBJECT_WIDTH, subject, text_trim(found.text));
    if (found.fix)
        printf("%*sfix: %s\n", GRADE_WIDTH + SUBJECT_WIDTH, "", found.fix);
    fflush(stdout);
    report->counts[found.grade]++;
}
