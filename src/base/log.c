#include "base/log.h"

#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/wait.h"

enum {
    MESSAGE_MAX = 2048,
    /* Escaped. The rest of a line then fits in PIPE_BUF, so that the lines of two threads never mix. */
    ESCAPED_MESSAGE_MAX = PIPE_BUF - 1536,
    ESCAPED_FIELD_MAX = 256,
    SANDBOX_ID_LENGTH = 24,
    REPLACEMENT_CHARACTER = 0xfffd,
};

const char *const LOG_LEVEL_NAMES[] = {"debug", "info", "warning", "error", NULL};
const char *const LOG_FORMAT_NAMES[] = {"text", "json", NULL};

static const char *command_name = "berth";
static LogFormat service_format = LOG_FORMAT_TEXT;
static LogLevel least_level = LOG_LEVEL_INFO;
static _Thread_local LogContext current;

void log_as_service(void)
{
    command_name = NULL;
}

void log_as_command(const char *name)
{
    command_name = name;
}

void log_configure(LogFormat format, LogLevel least)
{
    service_format = format;
    least_level = least;
}

const LogContext *log_context(void)
{
    return &current;
}

void log_set_context(const LogContext *context)
{
    current = *context;
}

/* What a client puts in place of an id may be its key. */
void log_note_sandbox(const char *id)
{
    if (id && *current.request && !id_is_set(&current.sandbox) && id_is_valid(id, "sbx_") &&
        strlen(id) == SANDBOX_ID_LENGTH)
        current.sandbox = id_of(id);
}

static uint32_t code_point(const char *character, size_t length)
{
    uint32_t code = (uint8_t)character[0] & (length == 1 ? 0x7fU : 0x7fU >> length);

    for (size_t i = 1; i < length; i++)
        code = code << 6 | ((uint8_t)character[i] & 0x3fU);
    return code;
}

/* Controls, and the characters that end a line or turn its direction. */
static bool is_unsafe(uint32_t code)
{
    return code < ' ' || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* As JSON does it. Without quotes, quotes and backslashes stay as they are. */
static void append_escaped(Buffer *line, const char *text, size_t limit, bool is_quoted)
{
    size_t end = line->size + limit, left = strlen(text);

    buffer_append_text(line, is_quoted ? "\"" : "");
    while (left > 0 && line->size < end) {
        size_t length = text_utf8_character(text, left);
        uint32_t code = length ? code_point(text, length) : REPLACEMENT_CHARACTER;

        if (code == '\n')
            buffer_append_text(line, "\\n");
        else if (length == 0 || is_unsafe(code))
            buffer_printf(line, "\\u%04" PRIx32, code);
        else
            buffer_printf(line, "%s%.*s", is_quoted && (code == '"' || code == '\\') ? "\\" : "", (int)length, text);
        text += MAX(length, 1);
        left -= MAX(length, 1);
    }
    buffer_printf(line, "%s%s", left > 0 ? "..." : "", is_quoted ? "\"" : "");
}

static void append_field(Buffer *line, const LogField *field)
{
    bool is_json = service_format == LOG_FORMAT_JSON;

    if (is_json)
        buffer_printf(line, ",\"%s\":", field->key);
    else
        buffer_printf(line, " %s=", field->key);
    if (field->text)
        append_escaped(line, field->text, ESCAPED_FIELD_MAX,
                       is_json || !text_consists_of(field->text, TEXT_ALNUM "._:-/{}*"));
    else
        buffer_printf(line, "%" PRId64, field->number);
}

/* The ids come before the message, where nothing that it quotes can pass for them. */
static void format_for_service(Buffer *line, LogLevel level, const char *message, const LogField *fields, size_t count)
{
    bool is_json = service_format == LOG_FORMAT_JSON;
    TimeText now = time_format(clock_wall());

    if (is_json)
        buffer_printf(line, "{\"time\":\"%s\",\"level\":\"%s\"", now.text, LOG_LEVEL_NAMES[level]);
    else
        buffer_printf(line, "%s %s", now.text, LOG_LEVEL_NAMES[level]);
    if (*current.request)
        append_field(line, &(LogField){"request_id", .text = current.request});
    if (id_is_set(&current.sandbox))
        append_field(line, &(LogField){"sandbox_id", .text = current.sandbox.text});
    buffer_append_text(line, is_json ? ",\"message\":" : ": ");
    append_escaped(line, message, ESCAPED_MESSAGE_MAX, is_json);
    for (size_t i = 0; i < count; i++)
        append_field(line, &fields[i]);
    buffer_append_text(line, is_json ? "}" : "");
}

void log_event(LogLevel level, const char *message, const LogField *fields, size_t count)
{
    AUTO_BUFFER Buffer line = {0};
    Error ignored;

    if (level < (command_name ? LOG_LEVEL_INFO : least_level))
        return;
    if (command_name) {
        buffer_printf(&line, "%s: %s%s", command_name, level == LOG_LEVEL_WARNING ? "warning: " : "", message);
        text_flatten(buffer_text(&line));
    } else {
        format_for_service(&line, level, message, fields, count);
    }
    buffer_append_text(&line, "\n");
    io_write(STDERR_FILENO, buffer_bytes(&line), wait_for(SECONDS(1)), &ignored);
}

#define DEFINE_LEVEL(name, level)                              \
    void log_##name(const char *format, ...)                   \
    {                                                          \
        char message[MESSAGE_MAX];                             \
        va_list arguments;                                     \
        va_start(arguments, format);                           \
        vsnprintf(message, sizeof message, format, arguments); \
        va_end(arguments);                                     \
        log_event(level, message, NULL, 0);                    \
    }

DEFINE_LEVEL(debug, LOG_LEVEL_DEBUG)
DEFINE_LEVEL(info, LOG_LEVEL_INFO)
DEFINE_LEVEL(warning, LOG_LEVEL_WARNING)
DEFINE_LEVEL(error, LOG_LEVEL_ERROR)
