#include "base/json.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

/* Jansson's parser recurses, and its own limit is deeper than a thread's stack. */
static int check_shape(const char *text, size_t size, size_t values_max, Error *err)
{
    bool in_string = false;
    size_t values = 0;
    int depth = 0;

    for (size_t i = 0; i < size; i++) {
        bool opens = text[i] == '[' || text[i] == '{';

        if (text[i] == '"')
            in_string = !in_string;
        else if (in_string)
            i += text[i] == '\\';
        else if (text[i] == ']' || text[i] == '}')
            depth--;
        else if (opens && ++depth > JSON_DEPTH_MAX)
            return error_set(err, ERROR_INVALID, "JSON is nested more than %d levels deep", JSON_DEPTH_MAX);
        else if ((opens || text[i] == ',') && ++values > values_max)
            return error_set(err, ERROR_TOO_LARGE, "JSON has more than %zu values", values_max);
    }
    return 0;
}

static json_t *parse(Bytes text, size_t values_max, Error *err)
{
    static const char byte_order_mark[3] = {'\xef', '\xbb', '\xbf'};
    json_error_t failure;

    if (text.size >= sizeof byte_order_mark && memcmp(text.data, byte_order_mark, sizeof byte_order_mark) == 0)
        text = (Bytes){(const char *)text.data + sizeof byte_order_mark, text.size - sizeof byte_order_mark};
    if (check_shape(text.data, text.size, values_max, err) < 0)
        return NULL;

    json_t *value =
        json_loadb(text.size ? text.data : "", text.size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &failure);

    /* Jansson overlooks a NUL that follows a number, and C does not. */
    if (value && memchr(text.data, '\0', text.size)) {
        json_decref(value);
        error_set(err, ERROR_INVALID, "malformed JSON: it holds NUL");
        return NULL;
    }
    if (value)
        return value;

    /* Jansson goes on to quote the input, which may be a secret. */
    char *quote = strstr(failure.text, " near '");

    if (quote)
        *quote = '\0';
    error_set(err, ERROR_INVALID, "malformed JSON at line %d, column %d: %s", failure.line, failure.column,
              json_error_code(&failure) == json_error_null_character ? "a string holds NUL" : failure.text);
    return NULL;
}

json_t *json_parse(Bytes text, Error *err)
{
    return parse(text, SIZE_MAX, err);
}

json_t *json_parse_request(Bytes text, Error *err)
{
    return parse(text, JSON_REQUEST_VALUES_MAX, err);
}

json_t *json_parse_file(int dir, const char *path, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if (file_read(dir, path, MIB, &text, err) < 0)
        return NULL;

    json_t *value = json_parse(buffer_bytes(&text), err);

    if (!value)
        error_wrap(err, "%s", path);
    return value;
}

static int append_piece(const char *piece, size_t size, void *buffer)
{
    buffer_append(buffer, piece, size);
    return 0;
}

void json_append(Buffer *buffer, const json_t *value)
{
    json_dump_callback(value, append_piece, buffer, JSON_COMPACT | JSON_ENCODE_ANY);
}

char *json_canonical(const json_t *value)
{
    Buffer text = {0};

    json_dump_callback(value, append_piece, &text, JSON_COMPACT | JSON_ENCODE_ANY | JSON_SORT_KEYS);
    return buffer_text(&text);
}

json_t *json_text(const char *text)
{
    AUTO_BUFFER Buffer clean = {0};

    if (!text)
        return json_null();

    json_t *sound = json_string(text);

    if (sound)
        return sound;
    for (size_t left = strlen(text); left > 0;) {
        size_t length = text_utf8_character(text, left);

        if (length)
            buffer_append(&clean, text, length);
        else
            buffer_append_text(&clean, "\xef\xbf\xbd");
        text += MAX(length, 1);
        left -= MAX(length, 1);
    }
    return json_string_nocheck(buffer_text(&clean));
}

json_t *json_text_or_null(const char *text)
{
    return json_text(text && *text ? text : NULL);
}

json_t *json_time(int64_t wall)
{
    return wall ? json_string(time_format(wall).text) : json_null();
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}
