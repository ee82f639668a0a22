#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

const char *const ERROR_KIND_NAMES[ERROR_KINDS + 1] = {
    [ERROR_INTERNAL] = "internal",
    [ERROR_INVALID] = "invalid",
    [ERROR_SCHEMA] = "schema",
    [ERROR_TOO_LARGE] = "too_large",
    [ERROR_MEDIA_TYPE] = "media_type",
    [ERROR_METHOD] = "method",
    [ERROR_UNAUTHORIZED] = "unauthorized",
    [ERROR_FORBIDDEN] = "forbidden",
    [ERROR_NOT_FOUND] = "not_found",
    [ERROR_CONFLICT] = "conflict",
    [ERROR_IDEMPOTENCY] = "idempotency",
    [ERROR_PRECONDITION] = "precondition",
    [ERROR_QUOTA] = "quota",
    [ERROR_BUSY] = "busy",
    [ERROR_CAPACITY] = "capacity",
    [ERROR_UNAVAILABLE] = "unavailable",
    [ERROR_TIMEOUT] = "timeout",
    [ERROR_CLOSED] = "closed",
    [ERROR_PROTOCOL] = "protocol",
    [ERROR_ELSEWHERE] = "elsewhere",
};

static void append_cause(Error *err, const char *cause)
{
    size_t length = strlen(err->message);

    text_format(err->message + length, sizeof err->message - length, ": %s", cause);
}

void error_record(Error *err, ErrorKind kind, int errnum, const char *format, ...)
{
    va_list arguments;

    *err = (Error){.kind = kind, .errnum = errnum};
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    if (errnum)
        append_cause(err, strerror(errnum));
}

void error_prefix(Error *err, const char *format, ...)
{
    char cause[ERROR_MESSAGE_MAX];
    va_list arguments;

    TEXT_COPY(cause, err->message);
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    append_cause(err, cause);
}

void error_add_detail(Error *err, const char *key, const char *format, ...)
{
    va_list arguments;

    if (err->detail_count == ERROR_DETAILS_MAX)
        return;
    ErrorDetail *detail = &err->details[err->detail_count++];

    detail->key = key;
    va_start(arguments, format);
    vsnprintf(detail->value, sizeof detail->value, format, arguments);
    va_end(arguments);
}

const char *error_detail(const Error *err, const char *key)
{
    for (size_t i = 0; i < err->detail_count; i++) {
        if (text_equal(err->details[i].key, key))
            return err->details[i].value;
    }
    return NULL;
}
