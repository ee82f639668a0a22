#include "dockerfile/lines.h"

#include <strings.h>

#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    SHIFTS_MAX = 32, /* since each takes a look at all the lines that follow */
};

void lines_free(Lines *lines)
{
    free(lines->text);
}

/* Null at the end. The caller frees it. */
static char *take_line(Lines *lines)
{
    const char *start = lines->rest, *end = strchr(start, '\n');

    if (!end)
        return NULL;
    lines->rest = end + 1;
    lines->line++;
    return text_printf("%.*s", (int)(end - start), start);
}

static char *normalize(Bytes text)
{
    const char *c = text.data, *end = c + text.size;
    Buffer clean = {0};

    if (text.size >= strlen(BYTE_ORDER_MARK) && memcmp(c, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        c += strlen(BYTE_ORDER_MARK);
    for (; c < end; c++) {
        while (*c == '\n' && clean.size > 0 && clean.data[clean.size - 1] == '\r')
            clean.size--;
        buffer_append(&clean, c, 1);
    }
    if (clean.size > 0 && clean.data[clean.size - 1] == '\r')
        clean.size--;
    if (clean.size == 0 || clean.data[clean.size - 1] != '\n')
        buffer_append_text(&clean, "\n");
    return buffer_text(&clean);
}

/* Directives end at the first line that is anything else, be it a comment or blank. */
static int read_directives(Lines *lines, Error *err)
{
    static const char *const names[] = {"escape", "syntax", "check"};
    unsigned seen = 0;

    for (Lines ahead = *lines;; *lines = ahead) {
        AUTO(free) char *line = take_line(&ahead);
        char *value = line ? text_trim(line) : NULL;
        const char *name = value && *value++ == '#' ? text_trim(strsep(&value, "=")) : NULL;
        size_t i = 0;

        while (name && i < ARRAY_LEN(names) && strcasecmp(name, names[i]) != 0)
            i++;
        if (!name || !value || i == ARRAY_LEN(names))
            return 0;
        value = text_trim(value);
        if (seen & 1U << i)
            return error_set(err, ERROR_INVALID, "line %d: there can be only one %s directive", ahead.line, names[i]);
        seen |= 1U << i;
        if (i == 0 && !text_equal(value, "\\") && !text_equal(value, "`"))
            return error_set(err, ERROR_INVALID, "line %d: the escape character must be \\ or `", ahead.line);
        if (i == 0)
            ahead.escape = *value;
    }
}

int lines_open(Lines *lines, Bytes text, Error *err)
{
    if (text.size > DOCKERFILE_SIZE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the Dockerfile is larger than %d bytes", DOCKERFILE_SIZE_MAX);
    if (text.size > 0 && memchr(text.data, '\0', text.size))
        return error_set(err, ERROR_INVALID, "the Dockerfile is not text: save it as UTF-8");
    *lines = (Lines){.text = normalize(text), .escape = '\\'};
    lines->rest = lines->text;
    return read_directives(lines, err);
}

/* Cuts off the escape character that continues a line. One that is itself escaped does not. */
static bool is_continued(char *line, char escape)
{
    size_t length = strlen(line);

    while (length > 0 && strchr(" \t", line[length - 1]))
        length--;
    if (length == 0 || line[length - 1] != escape || (length > 1 && line[length - 2] == escape))
        return false;
    line[length - 1] = '\0';
    return true;
}

int lines_next_instruction(Lines *lines, Buffer *instruction)
{
    int first = 0;

    for (;;) {
        AUTO(free) char *line = take_line(lines);

        if (!line)
            return first;

        char start = line[strspn(line, BLANKS)];

        if (start == '\0' || start == '#')
            continue;
        first = first ? first : lines->line;

        bool goes_on = is_continued(line, lines->escape);

        buffer_append_text(instruction, line);
        if (!goes_on)
            return first;
    }
}

char *word_take(const char **text, char escape)
{
    const char *start = *text + strspn(*text, BLANKS), *c = start;

    for (char quote = 0; *c && (quote || !strchr(BLANKS, *c)); c++) {
        if (*c == escape && quote != '\'' && c[1])
            c++;
        else if (*c == quote)
            quote = 0;
        else if (!quote && (*c == '"' || *c == '\''))
            quote = *c;
    }
    *text = c;
    return c == start ? NULL : text_printf("%.*s", (int)(c - start), start);
}

static char *without_quotes(const char *word)
{
    Buffer name = {0};

    for (const char *c = word; *c; c++) {
        if (!strchr("\"'\\", *c))
            buffer_append(&name, c, 1);
    }
    return buffer_text(&name);
}

static bool read_document(Lines *lines, bool strips_tabs, HereDocument *here)
{
    AUTO_BUFFER Buffer text = {0};
    const char *start = lines->rest;

    for (;;) {
        AUTO(free) char *line = take_line(lines);

        if (!line)
            return false;

        const char *content = line + (strips_tabs ? strspn(line, "\t") : 0);

        if (text_equal(content, here->document.name))
            break;
        buffer_printf(&text, "%s\n", content);
    }
    here->document.text = text_duplicate(buffer_text(&text));
    here->raw = (Bytes){start, (size_t)(lines->rest - start)};
    return true;
}

int lines_take_document(Lines *lines, const char *word, const char **rest, HereDocument *here, Error *err)
{
    const char *mark = text_after(word + strspn(word, TEXT_DIGITS), "<<"), *after = *rest;

    if (!mark || strchr(mark, '<'))
        return 0;

    bool strips_tabs = *mark == '-', is_apart = !mark[strips_tabs];
    AUTO(free) char *delimiter = is_apart ? word_take(&after, '\\') : text_duplicate(mark + strips_tabs);
    AUTO(free) char *name = without_quotes(delimiter ? delimiter : "");
    Lines ahead = *lines;

    here->document = (Document){name, NULL, text_equal(name, delimiter)};
    if (!*name || !read_document(&ahead, strips_tabs, here)) {
        /* "<<" by itself is also how a shell shifts numbers. */
        if (is_apart && ++lines->shifts <= SHIFTS_MAX)
            return 0;
        return error_set(err, ERROR_INVALID, "no line \"%.80s\" ends the here-document", name);
    }
    here->document.name = TAKE(name);
    *lines = ahead;
    *rest = after;
    return 1;
}
