#include <ctype.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/config.h"

enum {
    AUTHORITIES_MAX = 4 * 1024 * 1024,
};

static const char *variable_of(const Option *option)
{
    AUTO(free) char *name = text_printf("BERTH_%s", option->name);

    for (char *c = name; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));

    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* The command's own section comes after the top of the file, and replaces what that has. */
static void find_settings(const Config *config, const Option *option, const Setting **first, const Setting **last)
{
    *first = *last = NULL;
    for (size_t i = 0; i < config->count; i++) {
        const Setting *setting = &config->settings[i];

        if (setting->option != option)
            continue;
        if (!*first || (*first)->is_in_section != setting->is_in_section)
            *first = setting;
        *last = setting;
    }
}

bool option_is_path(const Option *option)
{
    static const char *const kinds[] = {"FILE", "PATH", "DIR", NULL};
    /* These are in a sandbox. */
    static const char *const remote[] = {"cwd", "workdir", "path", NULL};

    return text_index(kinds, option->value) >= 0 && text_index(remote, option->name) < 0;
}

const char *option_text(const Invocation *invocation, const Option *option)
{
    const char *value = variable_of(option);
    const Setting *first, *last;

    find_settings(&invocation->config, option, &first, &last);
    if (!value && last)
        value = last->value;
    for (size_t i = 0; i < invocation->given.count; i += 2) {
        if (text_equal(invocation->given.items[i], option->name))
            value = invocation->given.items[i + 1];
    }
    return value && *value ? value : option->fallback;
}

bool option_is_given(const Invocation *invocation, const Option *option)
{
    for (size_t i = 0; i < invocation->given.count; i += 2) {
        if (text_equal(invocation->given.items[i], option->name))
            return true;
    }
    return false;
}

void option_texts(const Invocation *invocation, const Option *option, Strings *values)
{
    size_t before = values->count;
    const Setting *first, *last;

    for (size_t i = 0; i < invocation->given.count; i += 2) {
        if (text_equal(invocation->given.items[i], option->name))
            strings_add(values, invocation->given.items[i + 1]);
    }
    if (values->count == before && variable_of(option))
        strings_add(values, variable_of(option));
    if (values->count > before)
        return;
    find_settings(&invocation->config, option, &first, &last);
    for (const Setting *setting = first; setting && setting <= last; setting++) {
        if (setting->option == option && *setting->value)
            strings_add(values, setting->value);
    }
}

/* In lower case and without the white space, or the carriage return, that a file of variables may leave. Null if there
 * is none. */
static char *plain_value(const Invocation *invocation, const Option *option)
{
    char *value = text_duplicate(option_text(invocation, option)), *out = value;

    for (const char *c = value; c && *c; c++) {
        if (!isspace((unsigned char)*c))
            *out++ = (char)tolower((unsigned char)*c);
    }
    if (out)
        *out = '\0';
    return value;
}

static int refuse(const Invocation *invocation, const Option *option, const char *wanted, Error *err)
{
    return error_set(err, ERROR_INVALID, "--%s must be %s, not \"%s\"", option->name, wanted,
                     option_text(invocation, option));
}

int option_flag(const Invocation *invocation, const Option *option, bool *value, Error *err)
{
    static const char *const words[] = {"false", "true", "0", "1", "no", "yes", "off", "on", NULL};
    AUTO(free) char *text = plain_value(invocation, option);
    int index = text_index(words, text);

    if (!text)
        return 0;
    if (index < 0)
        return refuse(invocation, option, "true or false", err);
    *value = index % 2;
    return 0;
}

int option_number(const Invocation *invocation, const Option *option, uint32_t least, uint32_t most, uint32_t *value,
                  Error *err)
{
    AUTO(free)
    char *text = plain_value(invocation, option), *wanted = text_printf("a whole number from %u to %u", least, most);
    uint64_t number;

    if (!text)
        return 0;
    if (!text_to_number(text, most, &number) || number < least)
        return refuse(invocation, option, wanted, err);
    *value = (uint32_t)number;
    return 0;
}

int option_choice(const Invocation *invocation, const Option *option, const char *const *words, int *value, Error *err)
{
    AUTO(free) char *text = plain_value(invocation, option);

    if (!text)
        return 0;
    if (text_index(words, text) < 0)
        return refuse(invocation, option, option->value, err);
    *value = text_index(words, text);
    return 0;
}

int option_mib(const Invocation *invocation, const Option *option, uint32_t *value, Error *err)
{
    static const char *const units[] = {"m", "mb", "mi", "mib", "g", "gb", "gi", "gib", "t", "tb", "ti", "tib", NULL};
    enum {
        SPELLINGS = 4
    };
    AUTO(free) char *text = plain_value(invocation, option);
    char *unit;

    if (!text)
        return 0;

    double number = strtod(text, &unit);
    int index = *unit ? text_index(units, unit) : 0;

    for (int power = 0; power < index / SPELLINGS; power++)
        number *= (double)KIB;
    if (unit == text || unit != text + strspn(text, TEXT_DIGITS ".") || index < 0 || number > INT32_MAX ||
        (number > 0 && number < 1))
        return refuse(invocation, option, "a size such as 512M or 2G", err);
    *value = (uint32_t)number;
    return 0;
}

int option_duration(const Invocation *invocation, const Option *option, int64_t *value, Error *err)
{
    AUTO(free) char *text = plain_value(invocation, option);

    if (!text)
        return 0;

    AUTO(free) char *with_unit = text_printf("%s%s", text, text_consists_of(text, TEXT_DIGITS ".") ? "s" : "");

    return duration_parse(with_unit, value) ? 0 : refuse(invocation, option, "a duration such as 90s, 15m or 2h", err);
}

int option_file(const Invocation *invocation, const Option *option, char **path, Error *err)
{
    const char *given = option_text(invocation, option);
    AUTO(free) char *cwd = getcwd(NULL, 0);

    if (!given)
        return 0;
    *path = given[0] == '/' || !cwd ? text_duplicate(given) : text_printf("%s/%s", cwd, given);
    return access(*path, R_OK) < 0 ? error_system(err, "--%s %s", option->name, given) : 0;
}

void option_list(const Invocation *invocation, const Option *option, Strings *items)
{
    AUTO_STRINGS Strings values = {0};
    char *position;

    option_texts(invocation, option, &values);
    for (size_t i = 0; i < values.count; i++) {
        for (char *item = strtok_r(values.items[i], ", \t\r\n", &position); item;
             item = strtok_r(NULL, ", \t\r\n", &position))
            strings_add(items, item);
    }
}

int option_authorities(const Invocation *invocation, const Option *option, char **pem, Error *err)
{
    const char *path = option_text(invocation, option);
    AUTO_BUFFER Buffer text = {0};

    if (!path)
        return 0;
    if (file_read(AT_FDCWD, path, AUTHORITIES_MAX, &text, err) < 0)
        return error_wrap(err, "--%s", option->name);
    if (!strstr(buffer_text(&text), "-----BEGIN CERTIFICATE-----"))
        return error_set(err, ERROR_INVALID, "--%s: %s has no certificate in PEM (openssl x509 converts DER)",
                         option->name, path);
    *pem = text_duplicate(buffer_text(&text));
    return 0;
}
