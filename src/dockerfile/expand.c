#include "dockerfile/expand.h"

#include <fnmatch.h>

#include "base/text.h"

enum {
    NESTING_MAX = 16,
    MATCHED_MAX = 4096, /* of a value, since it is tried at every length */
    PATTERN_MAX = 256,
    WORK_MAX = 16 * 1024 * 1024, /* for one word, in bytes that are copied or compared */
};

typedef struct {
    const char *rest;
    const json_t *variables; /* null when only the syntax is checked */
    char escape;
    bool is_document;
    int depth;
    size_t work;
} Expansion;

static int read_until(Expansion *expansion, char stop, bool is_pattern, Buffer *out, Error *err);

static char *take_name(Expansion *expansion)
{
    const char *start = expansion->rest;
    size_t length = strspn(start, TEXT_DIGITS);

    length = length ? length : *start && strchr("@*#?-$!", *start) ? 1 : strspn(start, TEXT_ALNUM "_");
    expansion->rest += length;
    return text_printf("%.*s", (int)length, start);
}

static bool take(Expansion *expansion, char wanted)
{
    bool is_there = *expansion->rest == wanted;

    expansion->rest += is_there;
    return is_there;
}

static bool matches(Expansion *expansion, const char *pattern, const char *text, size_t length)
{
    char part[MATCHED_MAX + 1];

    if ((expansion->work += (length + 1) * (strlen(pattern) + 1)) > WORK_MAX)
        return false;
    memcpy(part, text, length);
    part[length] = '\0';
    return fnmatch(pattern, part, 0) == 0;
}

static void trim(Expansion *expansion, const char *value, const char *pattern, char end, bool is_greedy, Buffer *out)
{
    size_t size = strlen(value);

    for (size_t i = 0; i <= size; i++) {
        size_t length = is_greedy ? size - i : i;

        if (matches(expansion, pattern, end == '#' ? value : value + size - length, length)) {
            buffer_append(out, end == '#' ? value + length : value, size - length);
            return;
        }
    }
    buffer_append_text(out, value);
}

static void replace(Expansion *expansion, const char *value, const char *pattern, const char *word, bool is_all,
                    Buffer *out)
{
    while (*value && out->size <= EXPANDED_MAX && expansion->work <= WORK_MAX) {
        size_t length = strlen(value);

        while (length > 0 && !matches(expansion, pattern, value, length))
            length--;
        buffer_append(out, length ? word : value, length ? strlen(word) : 1);
        value += MAX(length, 1);
        if (length && !is_all)
            break;
    }
    buffer_append_text(out, value);
}

static int apply_pattern(Expansion *expansion, char sign, const char *value, Buffer *out, Error *err)
{
    AUTO_BUFFER Buffer pattern = {0}, word = {0};
    bool is_doubled = take(expansion, sign);

    if (read_until(expansion, sign == '/' ? '/' : '}', true, &pattern, err) < 0 ||
        (sign == '/' && read_until(expansion, '}', false, &word, err) < 0))
        return -1;
    if (strlen(value) > MATCHED_MAX || pattern.size > PATTERN_MAX)
        return error_set(err, ERROR_INVALID, "a pattern can have %d bytes, and what it is matched with %d", PATTERN_MAX,
                         MATCHED_MAX);
    if (sign == '/')
        replace(expansion, value, buffer_text(&pattern), buffer_text(&word), is_doubled, out);
    else
        trim(expansion, value, buffer_text(&pattern), sign, is_doubled, out);
    return 0;
}

static int read_braces(Expansion *expansion, Buffer *out, Error *err)
{
    AUTO(free) char *name = take_name(expansion);
    AUTO_BUFFER Buffer word = {0};
    const char *value = json_get_text(expansion->variables, name);
    bool has_colon = take(expansion, ':'), is_set = value && (*value || !has_colon);
    char sign = *expansion->rest;

    if (!*name || !sign || !strchr(has_colon ? "-+?" : "}-+?#%/", sign))
        return error_set(err, ERROR_INVALID, sign ? "${%s... is not a substitution that there is" : "${%s lacks its }",
                         name);
    expansion->rest++;
    if (strchr("#%/", sign))
        return apply_pattern(expansion, sign, value ? value : "", out, err);
    if (sign != '}' && read_until(expansion, '}', false, &word, err) < 0)
        return -1;
    if (sign == '?' && !is_set && expansion->variables)
        return error_set(err, ERROR_INVALID, "%s: %s", name, word.size ? buffer_text(&word) : "it must be set");
    if (sign == '+')
        buffer_append_text(out, is_set ? buffer_text(&word) : "");
    else
        buffer_append_text(out, is_set ? value : buffer_text(&word));
    return 0;
}

static int read_variable(Expansion *expansion, Buffer *out, Error *err)
{
    if (take(expansion, '{')) {
        if (++expansion->depth > NESTING_MAX)
            return error_set(err, ERROR_INVALID, "substitutions are nested more than %d deep", NESTING_MAX);

        int result = read_braces(expansion, out, err);

        expansion->depth--;
        return result;
    }

    AUTO(free) char *name = take_name(expansion);
    const char *value = *name ? json_get_text(expansion->variables, name) : "$";

    buffer_append_text(out, value ? value : "");
    return 0;
}

static void read_escaped(Expansion *expansion, char quote, bool is_pattern, Buffer *out)
{
    char next = *expansion->rest;
    bool is_special = next == '$' || next == expansion->escape || (quote && next == '"');

    if ((quote || expansion->is_document) && !is_special) {
        buffer_append(out, &expansion->escape, 1);
    } else if (next) {
        buffer_append_text(out, is_pattern ? "\\" : "");
        buffer_append(out, expansion->rest++, 1);
    }
}

static int read_until(Expansion *expansion, char stop, bool is_pattern, Buffer *out, Error *err)
{
    for (char quote = 0; out->size <= EXPANDED_MAX;) {
        char c = *expansion->rest;
        size_t before = out->size;

        if (!c)
            return quote || stop ? error_set(err, ERROR_INVALID, "a closing %c is missing", quote ? quote : stop) : 0;
        expansion->rest++;
        if (!quote && c == stop)
            return 0;
        if (c == quote || (!quote && !expansion->is_document && (c == '"' || c == '\'')))
            quote = (char)(quote ? 0 : c);
        else if (quote != '\'' && c == expansion->escape)
            read_escaped(expansion, quote, is_pattern, out);
        else if (quote == '\'' || c != '$')
            buffer_append(out, &c, 1);
        else if (read_variable(expansion, out, err) < 0)
            return -1;
        expansion->work += out->size - before;
        if (expansion->work > WORK_MAX)
            return error_set(err, ERROR_INVALID, "it takes too long to expand");
    }
    return error_set(err, ERROR_INVALID, "it expands to more than %d bytes", EXPANDED_MAX);
}

static char *expand(Expansion expansion, Error *err)
{
    const char *text = expansion.rest;
    AUTO_BUFFER Buffer out = {0};

    if (read_until(&expansion, 0, false, &out, err) == 0)
        return text_duplicate(buffer_text(&out));
    error_prefix(err, "in %.100s", expansion.is_document ? "a here-document" : text);
    return NULL;
}

char *expand_word(const char *word, const json_t *variables, char escape, Error *err)
{
    return expand((Expansion){.rest = word, .variables = variables, .escape = (char)(escape ? escape : '\\')}, err);
}

char *expand_document(const char *text, const json_t *variables, Error *err)
{
    return expand((Expansion){.rest = text, .variables = variables, .escape = '\\', .is_document = true}, err);
}

int expand_check(const char *word, char escape, Error *err)
{
    AUTO(free) char *expanded = expand_word(word, NULL, escape, err);

    return expanded ? 0 : -1;
}

char *expand_quote(const char *text, bool keeps_variables)
{
    Buffer word = {0};

    for (const char *c = text; *c; c++) {
        bool is_variable = keeps_variables && c[1] && strchr(TEXT_ALNUM "_{", c[1]) && !strchr(TEXT_DIGITS, c[1]);

        if (strchr("\\\"'", *c) || (*c == '$' && !is_variable))
            buffer_append_text(&word, "\\");
        buffer_append(&word, c, 1);
    }
    return buffer_text(&word);
}
