/* Jansson, with the guards that outside input needs. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"

enum {
    JSON_DEPTH_MAX = 32,
    JSON_REQUEST_VALUES_MAX = 10000,
};

DEFINE_AUTO(json_t, json_decref)

/* Refuses deep nesting, repeated keys and NUL, and skips a byte order mark. A failure is ERROR_INVALID. */
json_t *json_parse(Bytes text, Error *err);
/* Also refuses more than JSON_REQUEST_VALUES_MAX values: parsed, each takes a hundred times the room of its text. */
json_t *json_parse_request(Bytes text, Error *err);
json_t *json_parse_file(int dir, const char *path, Error *err);

/* Appends the compact form. */
void json_append(Buffer *buffer, const json_t *value);
/* The compact form with sorted keys, so that equal values give equal texts. The caller frees it. */
char *json_canonical(const json_t *value);

/* A string from bytes that may not be UTF-8: what is not becomes U+FFFD. A null text gives JSON's null. */
json_t *json_text(const char *text);
/* The same, and an empty text gives null too. */
json_t *json_text_or_null(const char *text);
/* RFC 3339, or null for 0. */
json_t *json_time(int64_t wall);

/* Takes the value. */
static inline void json_set(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

/* A member's value: null, or 0, if it is absent or of another type. */
const char *json_get_text(const json_t *object, const char *key);
int64_t json_get_number(const json_t *object, const char *key);
