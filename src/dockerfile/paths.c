#include "dockerfile/paths.h"

#include <fnmatch.h>

#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

char *tidy_path(const char *path)
{
    Buffer tidy = {0};

    for (size_t length; *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        if (length == 2 && text_after(path, "..")) {
            const char *slash = strrchr(buffer_text(&tidy), '/');

            tidy.size = slash ? (size_t)(slash - tidy.data) : 0;
        } else if (length > 1 || (length == 1 && *path != '.')) {
            buffer_printf(&tidy, "%s%.*s", tidy.size ? "/" : "", (int)length, path);
        }
    }
    return buffer_text(&tidy);
}

void ignore_parse(Ignore *ignore, const char *text)
{
    AUTO(free) char *copy = text_duplicate(text_after(text, BYTE_ORDER_MARK) ? text + strlen(BYTE_ORDER_MARK) : text);

    for (char *rest = copy; rest;) {
        char *line = strsep(&rest, "\n");

        if (*line == '#')
            continue;
        line = text_trim(line);

        bool keeps = *line == '!';
        AUTO(free) char *pattern = tidy_path(text_trim(line + keeps));

        if (*pattern)
            strings_printf(&ignore->rules, "%c%s", keeps ? '+' : '-', pattern);
    }
}

void ignore_free(Ignore *ignore)
{
    strings_free(&ignore->rules);
}

static const char *after_name(const char *path)
{
    path = strchrnul(path, '/');
    return path + (*path == '/');
}

static bool first_names_match(const char *pattern, const char *path)
{
    AUTO(free) char *wanted = text_printf("%.*s", (int)strcspn(pattern, "/"), pattern);
    AUTO(free) char *name = text_printf("%.*s", (int)strcspn(path, "/"), path);

    return fnmatch(wanted, name, 0) == 0;
}

/* True if the pattern matches the beginning of the path; or with `may_go_on`, also if the path ends first. */
static bool matches(const char *pattern, const char *path, bool may_go_on)
{
    if (!*pattern || !*path)
        return !*pattern || may_go_on;
    if (text_after(pattern, "**/") && matches(pattern + strlen("**/"), path, may_go_on))
        return true;
    if (text_after(pattern, "**") && matches(pattern, after_name(path), may_go_on))
        return true;
    return first_names_match(pattern, path) && matches(after_name(pattern), after_name(path), may_go_on);
}

bool ignore_matches(const Ignore *ignore, const char *path)
{
    for (size_t i = ignore->rules.count; i-- > 0;) {
        if (matches(ignore->rules.items[i] + 1, path, false))
            return *ignore->rules.items[i] == '-';
    }
    return false;
}

bool ignore_may_keep_below(const Ignore *ignore, const char *directory)
{
    for (size_t i = 0; i < ignore->rules.count; i++) {
        if (*ignore->rules.items[i] == '+' && matches(ignore->rules.items[i] + 1, directory, true))
            return true;
    }
    return false;
}
