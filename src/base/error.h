/*
 * Errors as values. A function that can fail takes an Error last, fills it in and returns -1. Callers add what they
 * were doing with error_wrap, so the message ends as a sentence, and whoever handles it reports it once.
 */
#pragma once

#include <errno.h>

#include "base/core.h"

enum {
    ERROR_MESSAGE_MAX = 768,
    ERROR_DETAILS_MAX = 3,
};

/* What the caller can do about it. Each front maps these to its own protocol. */
typedef enum {
    ERROR_INTERNAL,
    ERROR_INVALID,      /* the request is wrong */
    ERROR_SCHEMA,       /* ... because a field is missing or has the wrong type */
    ERROR_TOO_LARGE,    /* ... because it passes a limit on size */
    ERROR_MEDIA_TYPE,   /* ... because its body is in another format */
    ERROR_METHOD,       /* ... because the object has no such verb */
    ERROR_UNAUTHORIZED, /* we do not know who asks */
    ERROR_FORBIDDEN,    /* we do, and they may not */
    ERROR_NOT_FOUND,
    ERROR_CONFLICT,     /* not in the object's present state */
    ERROR_IDEMPOTENCY,  /* the key was used for a different request */
    ERROR_PRECONDITION, /* something else must change first */
    ERROR_QUOTA,
    ERROR_BUSY,        /* too many at once; try again */
    ERROR_CAPACITY,    /* the machine is full; try again */
    ERROR_UNAVAILABLE, /* try again */
    ERROR_TIMEOUT,
    ERROR_CLOSED,    /* the other end went away */
    ERROR_PROTOCOL,  /* the other end sent nonsense */
    ERROR_ELSEWHERE, /* nothing was done, since it is another worker's to do */
    ERROR_KINDS,
} ErrorKind;

/* For storing a kind. A null ends them. */
extern const char *const ERROR_KIND_NAMES[ERROR_KINDS + 1];

typedef struct {
    const char *key; /* static */
    char value[96];
} ErrorDetail;

typedef struct {
    ErrorKind kind;
    int errnum; /* 0 unless a system call failed */
    char message[ERROR_MESSAGE_MAX];
    ErrorDetail details[ERROR_DETAILS_MAX];
    size_t detail_count;
} Error;

PRINTF(4) void error_record(Error *err, ErrorKind kind, int errnum, const char *format, ...);
PRINTF(2) void error_prefix(Error *err, const char *format, ...);
PRINTF(3) void error_add_detail(Error *err, const char *key, const char *format, ...);
/* Its value, or null. */
const char *error_detail(const Error *err, const char *key);

/* The setters are macros over this, so that the compiler and the analyzer can see that they give -1. */
static inline int error_result(void)
{
    return -1;
}

#define error_set(err, kind, ...) (error_record(err, kind, 0, __VA_ARGS__), error_result())
/* Appends the text of an errno value. */
#define error_errnum(err, errnum, ...) (error_record(err, ERROR_INTERNAL, errnum, __VA_ARGS__), error_result())
#define error_system(err, ...) error_errnum(err, errno, __VA_ARGS__)
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), error_result())
/* Blames one field of a request. */
#define error_field(err, kind, field, ...) \
    (error_record(err, kind, 0, __VA_ARGS__), error_add_detail(err, "field", "%s", field), error_result())

/* Says that the error means something else to our caller than it did to us. */
static inline int error_as(Error *err, ErrorKind kind)
{
    err->kind = kind;
    return -1;
}

/* For a request that has had some effect. ERROR_ELSEWHERE would have it run again from its start. */
static inline int error_after_effect(Error *err)
{
    err->kind = err->kind == ERROR_ELSEWHERE ? ERROR_UNAVAILABLE : err->kind;
    return -1;
}
