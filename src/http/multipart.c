#include "http/multipart.h"

#include <strings.h>

#include "base/text.h"

enum {
    BOUNDARY_MAX = 200,
};

/* Browsers escape three characters with a percent sign. Other clients put a backslash before two. */
static const char *append_quoted(const char *text, Buffer *value)
{
    static const struct {
        const char *escape;
        char character;
    } escapes[] = {{"%22", '"'}, {"%0A", '\n'}, {"%0D", '\r'}, {"\\\"", '"'}, {"\\\\", '\\'}};

    while (*text && *text != '"') {
        char character = *text;
        size_t size = 1;

        FOR_EACH (entry, escapes) {
            if (text_after(text, entry->escape)) {
                character = entry->character;
                size = strlen(entry->escape);
            }
        }
        buffer_append(value, &character, 1);
        text += size;
    }
    return text;
}

/* Of a header such as `form-data; name="file"`. The caller frees it. */
static char *find_parameter(const char *header, const char *wanted)
{
    for (const char *at = header; (at = strchr(at, ';'));) {
        AUTO_BUFFER Buffer value = {0};
        const char *name = at + 1 + strspn(at + 1, " \t");
        size_t name_size = strcspn(name, "=; \t");

        at = name + name_size;
        at += strspn(at, "= \t");
        if (*at == '"')
            at = append_quoted(at + 1, &value);
        else
            buffer_append(&value, at, strcspn(at, "; \t"));
        if (name_size == strlen(wanted) && strncasecmp(name, wanted, name_size) == 0)
            return text_duplicate(buffer_text(&value));
    }
    return NULL;
}

int multipart_open(Multipart *reader, const char *content_type, Error *err)
{
    AUTO(free) char *boundary = find_parameter(content_type, "boundary");

    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX)
        return error_set(err, ERROR_INVALID, "Content-Type needs a boundary of 1 to %d bytes", BOUNDARY_MAX);
    reader->delimiter = text_printf("\r\n--%s", boundary);
    /* So that the first delimiter looks like the others. */
    buffer_append_text(&reader->input, "\r\n");
    return 0;
}

void multipart_free(Multipart *reader)
{
    free(reader->name);
    free(reader->file_name);
    free(reader->delimiter);
    buffer_free(&reader->input);
}

void multipart_feed(Multipart *reader, Bytes piece)
{
    buffer_drop(&reader->input, reader->taken);
    reader->taken = 0;
    buffer_append(&reader->input, piece.data, piece.size);
}

static void read_head(Multipart *reader, char *head)
{
    static const char disposition[] = "Content-Disposition:";
    char *position;

    free(TAKE(reader->name));
    free(TAKE(reader->file_name));
    for (char *line = strtok_r(head, "\r\n", &position); line; line = strtok_r(NULL, "\r\n", &position)) {
        if (strncasecmp(line, disposition, strlen(disposition)) == 0) {
            reader->name = find_parameter(line, "name");
            reader->file_name = find_parameter(line, "filename");
            return;
        }
    }
}

static int next_after_delimiter(Multipart *reader, const char *start, size_t size, Error *err)
{
    static const char blank_line[] = "\r\n\r\n";
    const char *end = memmem(start, MIN(size, MULTIPART_HEAD_MAX), blank_line, strlen(blank_line));

    if (size >= 2 && memcmp(start, "--", 2) == 0) {
        reader->state = MULTIPART_IN_EPILOGUE;
        return MULTIPART_DONE;
    }
    if (!end && size >= MULTIPART_HEAD_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a part's headers are longer than %d bytes", MULTIPART_HEAD_MAX);
    if (!end)
        return MULTIPART_NEEDS_INPUT;

    AUTO(free) char *head = text_printf("%.*s\r\n", (int)(end - start), start);

    if (memchr(start, '\0', (size_t)(end - start)) || !text_after(head + strspn(head, " \t"), "\r\n"))
        return error_set(err, ERROR_INVALID, "a part's headers are malformed, or its data holds the boundary");
    read_head(reader, head);
    reader->taken += (size_t)(end - start) + strlen(blank_line);
    reader->state = MULTIPART_IN_PART;
    return MULTIPART_BEGIN;
}

int multipart_next(Multipart *reader, Bytes *data, Error *err)
{
    const char *start = reader->input.data + reader->taken;
    size_t size = reader->input.size - reader->taken, delimiter_size = strlen(reader->delimiter);
    bool is_in_part = reader->state == MULTIPART_IN_PART;

    if (reader->state == MULTIPART_IN_EPILOGUE)
        return MULTIPART_DONE;
    if (reader->state == MULTIPART_AFTER_DELIMITER)
        return next_after_delimiter(reader, start, size, err);

    /* With no delimiter in sight, the last bytes may yet be the start of one. */
    const char *delimiter = memmem(start, size, reader->delimiter, delimiter_size);

    *data = (Bytes){start, delimiter ? (size_t)(delimiter - start) : size - MIN(size, delimiter_size - 1)};
    reader->taken += data->size;
    if (is_in_part && data->size > 0)
        return MULTIPART_DATA;
    if (!delimiter)
        return MULTIPART_NEEDS_INPUT;
    reader->taken += delimiter_size;
    reader->state = MULTIPART_AFTER_DELIMITER;
    if (is_in_part)
        return MULTIPART_END;
    return next_after_delimiter(reader, delimiter + delimiter_size, reader->input.size - reader->taken, err);
}
