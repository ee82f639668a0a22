/*
 * One line per event, on standard error. Any thread may log. Whatever could forge a line or drive a terminal is
 * escaped, so a message may quote what a guest or a user wrote. It must never quote a request's target, headers or
 * body.
 */
#pragma once

#include "base/id.h"

typedef enum {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
    LOG_LEVELS,
} LogLevel;

typedef enum {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
    LOG_FORMATS,
} LogFormat;

/* A null ends each. */
extern const char *const LOG_LEVEL_NAMES[LOG_LEVELS + 1];
extern const char *const LOG_FORMAT_NAMES[LOG_FORMATS + 1];

/* A service's lines carry the time and a level. A command's lines start with its name. Set before threads start. */
void log_as_service(void);
void log_as_command(const char *name);
/* For a service's lines. */
void log_configure(LogFormat format, LogLevel least);

PRINTF(1) void log_debug(const char *format, ...);
PRINTF(1) void log_info(const char *format, ...);
PRINTF(1) void log_warning(const char *format, ...);
PRINTF(1) void log_error(const char *format, ...);

/* Its value is the text, or the number if that is null. */
typedef struct {
    const char *key;
    const char *text;
    int64_t number;
} LogField;

void log_event(LogLevel level, const char *message, const LogField *fields, size_t count);

/* What a thread is working on, which each of its lines names. Either may be empty. */
typedef struct {
    char request[129];
    Id sandbox;
} LogContext;

const LogContext *log_context(void);
void log_set_context(const LogContext *context);
/* The first one that a request concerns stays. Null is none. */
void log_note_sandbox(const char *id);

/* Puts the thread's context back at the end of the scope. */
#define LOG_SCOPE __attribute__((cleanup(log_set_context), unused)) const LogContext outer_context = *log_context()
