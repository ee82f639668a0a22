#include "image/progress.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void progress_note(const Progress *progress, const char *format, ...)
{
    char line[ERROR_MESSAGE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_flatten(line);
    progress->note(progress->context, line);
}

int progress_check(const Progress *progress, Error *err)
{
    return wait_pause(0, progress->wait, err);
}

SizeText size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    SizeText size;

    for (; amount >= KIB && unit + 1 < ARRAY_LEN(units); unit++)
        amount /= KIB;
    TEXT_FORMAT(size.text, "%.*f %s", unit > 0, amount, units[unit]);
    return size;
}
