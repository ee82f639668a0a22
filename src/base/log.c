#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/wait.h"

enum {
    LOG_LINE_MAX = 2048,
};

static const char *command_name = "berth";

void log_as_service(void)
{
    command_name = NULL;
}

void log_as_command(const char *name)
{
    command_name = name;
}

static void log_line(const char *level, const char *format, va_list arguments)
{
    char line[LOG_LINE_MAX];
    Error ignored;

    if (command_name)
        TEXT_FORMAT(line, "%s: %s", command_name, text_equal(level, "warning") ? "warning: " : "");
    else
        TEXT_FORMAT(line, "%s %s: ", time_format(clock_wall()).text, level);

    size_t length = strlen(line);

    vsnprintf(line + length, sizeof line - length, format, arguments);
    text_flatten(line);
    length = strlen(line);
    line[length] = '\n';
    io_write(STDERR_FILENO, (Bytes){line, length + 1}, wait_for(SECONDS(1)), &ignored);
}

#define DEFINE_LEVEL(level)                   \
    void log_##level(const char *format, ...) \
    {                                         \
        va_list arguments;                    \
        va_start(arguments, format);          \
        log_line(#level, format, arguments);  \
        va_end(arguments);                    \
    }

DEFINE_LEVEL(info)
DEFINE_LEVEL(warning)
DEFINE_LEVEL(error)
