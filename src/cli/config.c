#include "cli/config.h"

#include <ctype.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/client/discovery.h"
#include "cli/commands.h"
#include "cli/spelling.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    CONFIG_SIZE_MAX = 1024 * 1024,
};

const Option CONFIG_OPTION = {"config", 0, "FILE", "the file of settings; /dev/null for none", CONFIG_PATH};

typedef struct {
    Invocation *invocation;
    const Command *section; /* or null, at the top */
    unsigned line;
} Reader;

/* The options of the installation, one at a time. Null after the last. */
static const Option *general_option(size_t index)
{
    const Option *const *const lists[] = {SERVE_COMMAND.options, SETUP_COMMAND.options, OPTIONS(CLIENT_OPTIONS)};

    FOR_EACH (list, lists) {
        for (const Option *const *option = *list; *option; option++) {
            if (index-- == 0)
                return *option;
        }
    }
    return NULL;
}

bool config_is_general(const Option *option)
{
    for (size_t i = 0; general_option(i); i++) {
        if (general_option(i) == option)
            return true;
    }
    return false;
}

static const Command *command_with_option(const Command *const *commands, const char *name)
{
    while (*commands && !command_find_option(*commands, name))
        commands++;
    return *commands;
}

static const Option *find_option(const Reader *reader, const char *name, Error *err)
{
    Spelling spelling = {.typed = name + strspn(name, "-")};
    const Option *option;

    for (size_t i = 0; (option = reader->section ? reader->section->options[i] : general_option(i)); i++) {
        if (text_equal(option->name, name))
            return option;
        spelling_consider(&spelling, option->name);
    }

    const Command *taker = command_with_option(reader->invocation->commands, name);

    if (taker)
        error_set(err, ERROR_INVALID, "\"%s\" is not a setting here: put it below a line such as [%s]", name,
                  taker->name);
    else
        error_set(err, ERROR_INVALID, "unknown setting \"%.80s\"; the nearest is \"%s\"", name,
                  spelling.nearest ? spelling.nearest : "");
    return NULL;
}

static bool is_blank_or_comment(const char *text)
{
    text += strspn(text, " \t");
    return !*text || *text == '#' || *text == ';';
}

static int read_section(Reader *reader, char *text, Error *err)
{
    Spelling spelling = {.typed = text_trim(strsep(&text, "]"))};

    if (!text || !is_blank_or_comment(text))
        return error_set(err, ERROR_INVALID, "expected [COMMAND]");
    for (const Command *const *command = reader->invocation->commands; *command; command++) {
        if (text_equal((*command)->name, spelling.typed)) {
            reader->section = *command;
            return 0;
        }
        spelling_consider(&spelling, (*command)->name);
    }
    return error_set(err, ERROR_INVALID, "unknown command [%.80s]; the nearest is [%s]", spelling.typed,
                     spelling.nearest);
}

/* Without its quotes, or without a comment that follows white space. */
static char *read_value(char *text, Error *err)
{
    char *value = text + strspn(text, " \t");

    if (*value == '"' || *value == '\'') {
        char *end = strchr(value + 1, *value);

        if (!end || !is_blank_or_comment(end + 1)) {
            error_set(err, ERROR_INVALID, "%s",
                      end ? "there is text after the closing quote" : "a quote is not closed");
            return NULL;
        }
        *end = '\0';
        return value + 1;
    }
    for (char *hash = strchr(value, '#'); hash; hash = strchr(hash + 1, '#')) {
        if (hash > text && isblank((unsigned char)hash[-1]))
            *hash = '\0';
    }
    return text_trim(value);
}

/* A service has no working directory to speak of, so a relative path starts at the file. */
static void add_setting(const Reader *reader, const Option *option, const char *value)
{
    Config *config = &reader->invocation->config;
    bool is_relative = option_is_path(option) && *value && *value != '/' && !text_equal(value, "-");
    int directory = is_relative ? (int)(strrchr(config->path, '/') + 1 - config->path) : 0;

    config->settings = reallocate(config->settings, config->count + 1, sizeof(Setting));
    config->settings[config->count++] =
        (Setting){option, text_printf("%.*s%s", directory, config->path, value), reader->line, reader->section != NULL};
}

static int read_line(Reader *reader, char *text, Error *err)
{
    const Command *command = reader->invocation->command;

    if (is_blank_or_comment(text))
        return 0;
    if (*text == '[')
        return read_section(reader, text + 1, err);

    size_t length = strcspn(text, "= \t:");
    AUTO(free) char *name = text_printf("%.*s", (int)length, text);
    const Option *option = find_option(reader, name, err);
    char *rest = text + length + strspn(text + length, " \t");

    if (!option)
        return -1;
    if (*rest != '=' && (option->value || !is_blank_or_comment(rest)))
        return error_set(err, ERROR_INVALID, "expected %s = %s", name, option->value ? option->value : "true|false");

    const char *value = *rest == '=' ? read_value(rest + 1, err) : "true";

    if (!value)
        return -1;
    if (reader->section ? reader->section == command : command_find_option(command, name) == option)
        add_setting(reader, option, value);
    return 0;
}

static int read_lines(Invocation *invocation, Buffer *contents, Error *err)
{
    Reader reader = {.invocation = invocation};
    char *rest = buffer_text(contents);

    if (strlen(rest) != contents->size)
        return error_set(err, ERROR_INVALID, "%s is not text in UTF-8", invocation->config.path);
    rest += text_after(rest, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    for (char *line; (line = strsep(&rest, "\n"));) {
        reader.line++;
        if (read_line(&reader, text_trim(line), err) < 0)
            return error_wrap(err, "%s, line %u", invocation->config.path, reader.line);
    }
    return 0;
}

int config_load(Invocation *invocation, Error *err)
{
    const char *path = option_text(invocation, &CONFIG_OPTION);
    AUTO_BUFFER Buffer contents = {0};

    if (file_read(AT_FDCWD, path, CONFIG_SIZE_MAX, &contents, err) < 0)
        return err->errnum == ENOENT && path == CONFIG_OPTION.fallback
                   ? 0
                   : error_wrap(err, "cannot read the settings (--config /dev/null does without)");
    if (option_file(invocation, &CONFIG_OPTION, &invocation->config.path, err) < 0)
        return -1;
    if (path != CONFIG_OPTION.fallback)
        setenv("BERTH_CONFIG", invocation->config.path, 1);
    return read_lines(invocation, &contents, err);
}

void config_free(Config *config)
{
    for (size_t i = 0; i < config->count; i++)
        free(config->settings[i].value);
    free(config->settings);
    free(config->path);
}

static bool blames(const char *message, const Option *option)
{
    AUTO(free) char *flag = text_printf("--%s", option->name);
    const char *found = strstr(message, flag);

    return found && strspn(found + strlen(flag), TEXT_ALNUM "-") == 0;
}

/* Of a list, the lines whose value the message quotes. Otherwise the one that is in force. */
static bool is_at_fault(const Invocation *invocation, const Setting *setting, const char *message)
{
    const Config *config = &invocation->config;

    if (!blames(message, setting->option))
        return false;
    for (const Setting *other = config->settings; other < config->settings + config->count; other++) {
        if (other->option == setting->option && *other->value && strstr(message, other->value))
            return text_equal(other->value, setting->value);
    }
    return text_equal(option_text(invocation, setting->option), setting->value);
}

void config_explain(const Invocation *invocation, const char *message)
{
    const Config *config = &invocation->config;

    for (const Setting *setting = config->settings; setting < config->settings + config->count; setting++) {
        const char *name = setting->option->name;
        bool is_on = false;
        Error ignored;

        if (!is_at_fault(invocation, setting, message))
            continue;
        if (!setting->option->value && option_flag(invocation, setting->option, &is_on, &ignored) == 0 && is_on)
            log_info("%s is on in %s, line %u; to turn it off, write \"%s = false\" there", name, config->path,
                     setting->line, name);
        else
            log_info("%s is set in %s, line %u", name, config->path, setting->line);
    }
}
