/*
 * Fields of a JSON request. A name may have its parents in front, as in "resources.vcpu", for the error's sake. A field
 * that is absent or null leaves the value as it was and gives 0; one that is there gives 1. Texts and JSON are
 * borrowed.
 */
#pragma once

#include "base/json.h"

int field_require(const json_t *object, const char *name, Error *err);
/* For what the API knows but cannot do yet: that is never ignored. */
int field_refuse(const json_t *object, const char *name, Error *err);

int field_text(const json_t *object, const char *name, const char **value, Error *err);
int field_required_text(const json_t *object, const char *name, const char **value, Error *err);
int field_flag(const json_t *object, const char *name, bool *value, Error *err);
int field_number(const json_t *object, const char *name, int64_t least, int64_t most, int64_t *value, Error *err);
int field_duration(const json_t *object, const char *name, int64_t *value, Error *err);
int field_object(const json_t *object, const char *name, json_t **value, Error *err);
int field_array(const json_t *object, const char *name, json_t **value, Error *err);
/* Required. Appends the bytes. */
int field_base64(const json_t *object, const char *name, Buffer *value, Error *err);
