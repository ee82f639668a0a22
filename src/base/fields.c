#include "base/fields.h"

#include "base/clock.h"
#include "base/digest.h"

static json_t *find(const json_t *object, const char *name)
{
    const char *dot = strrchr(name, '.');
    json_t *value = json_object_get(object, dot ? dot + 1 : name);

    return json_is_null(value) ? NULL : value;
}

/* Gives 1 if it is there. */
static int find_typed(const json_t *object, const char *name, json_type type, const char *type_name, json_t **value,
                      Error *err)
{
    json_t *found = find(object, name);

    if (!found)
        return 0;
    if ((json_is_boolean(found) ? JSON_TRUE : json_typeof(found)) != type)
        return error_field(err, ERROR_SCHEMA, name, "%s must be %s", name, type_name);
    *value = found;
    return 1;
}

int field_require(const json_t *object, const char *name, Error *err)
{
    return find(object, name) ? 0 : error_field(err, ERROR_SCHEMA, name, "%s is required", name);
}

int field_refuse(const json_t *object, const char *name, Error *err)
{
    return find(object, name)
               ? error_field(err, ERROR_INVALID, name, "%s is not supported by this release of Berth", name)
               : 0;
}

int field_text(const json_t *object, const char *name, const char **value, Error *err)
{
    json_t *json = NULL;
    int found = find_typed(object, name, JSON_STRING, "a string", &json, err);

    if (found > 0)
        *value = json_string_value(json);
    return found;
}

int field_required_text(const json_t *object, const char *name, const char **value, Error *err)
{
    return field_require(object, name, err) < 0 ? -1 : field_text(object, name, value, err);
}

int field_flag(const json_t *object, const char *name, bool *value, Error *err)
{
    json_t *json = NULL;
    int found = find_typed(object, name, JSON_TRUE, "true or false", &json, err);

    if (found > 0)
        *value = json_is_true(json);
    return found;
}

int field_number(const json_t *object, const char *name, int64_t least, int64_t most, int64_t *value, Error *err)
{
    json_t *json = NULL;
    int found = find_typed(object, name, JSON_INTEGER, "a whole number", &json, err);

    if (found <= 0)
        return found;
    if (json_integer_value(json) < least || json_integer_value(json) > most)
        return error_field(err, ERROR_INVALID, name, "%s must be from %jd to %jd", name, (intmax_t)least,
                           (intmax_t)most);
    *value = json_integer_value(json);
    return 1;
}

int field_duration(const json_t *object, const char *name, int64_t *value, Error *err)
{
    const char *text = NULL;
    int found = field_text(object, name, &text, err);

    if (found > 0 && !duration_parse(text, value))
        return error_field(err, ERROR_INVALID, name,
                           "%s must be a positive duration, such as \"30s\", \"1.5m\", \"2h\" or \"1d\"", name);
    return found;
}

int field_object(const json_t *object, const char *name, json_t **value, Error *err)
{
    return find_typed(object, name, JSON_OBJECT, "an object", value, err);
}

int field_array(const json_t *object, const char *name, json_t **value, Error *err)
{
    return find_typed(object, name, JSON_ARRAY, "an array", value, err);
}

int field_base64(const json_t *object, const char *name, Buffer *value, Error *err)
{
    const char *text = "";

    if (field_required_text(object, name, &text, err) < 0)
        return -1;
    if (!base64_decode(bytes_of_text(text), value))
        return error_field(err, ERROR_INVALID, name, "%s must be standard base64, padded and without white space",
                           name);
    return 1;
}
