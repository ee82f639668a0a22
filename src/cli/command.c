#include "cli/command.h"

#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/config.h"
#include "cli/spelling.h"

enum {
    HELP_COLUMN = 28,
};

typedef enum {
    PARSED,
    WANTS_HELP,
} Parse;

/* With a group, only the commands whose first word it is. */
static void print_commands(FILE *out, const Command *const *commands, const char *group)
{
    fprintf(out, "Berth runs commands in microVM sandboxes.\n\nUsage: berth COMMAND [OPTIONS]\n\nCommands:\n");
    for (; *commands; commands++) {
        if (!group || text_after((*commands)->name, group))
            fprintf(out, "  %-16s %s\n", (*commands)->name, (*commands)->summary);
    }
    fprintf(out, "\nSee \"berth COMMAND --help\" for a command's options, and \"berth --version\" for the version.\n");
}

static void print_help(const Command *command)
{
    printf("Usage: berth %s [OPTIONS]%s%s\n\n%s.\n", command->name, command->arguments ? " " : "",
           command->arguments ? command->arguments : "", command->summary);
    if (command->details)
        printf("\n%s\n", command->details);
    if (command_option(command, 0))
        printf("\nOptions (each is also a variable: --data-dir is BERTH_DATA_DIR):\n");
    for (size_t i = 0; command_option(command, i); i++) {
        const Option *option = command_option(command, i);
        int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");

        width += printf("--%s%s%s", option->name, option->value ? " " : "", option->value ? option->value : "");
        printf("%*s%s", MAX(HELP_COLUMN - width, 0) + 2, "", option->help);
        if (option->fallback)
            printf(" (default: %s)", option->fallback);
        printf("\n");
    }
}

const Option *command_option(const Command *command, size_t index)
{
    size_t count = 0;

    while (command->options[count])
        count++;
    return index < count ? command->options[index] : index == count && count > 0 ? &CONFIG_OPTION : NULL;
}

const Option *command_find_option(const Command *command, const char *name)
{
    size_t i = 0;

    while (command_option(command, i) && !text_equal(command_option(command, i)->name, name))
        i++;
    return command_option(command, i);
}

static const Option *find_letter(const Command *command, char letter)
{
    const Option *const *option = command->options;

    while (*option && (*option)->letter != letter)
        option++;
    return *option;
}

static int refuse_option(const Command *command, const char *name, Error *err)
{
    Spelling spelling = {.typed = name};

    for (size_t i = 0; command_option(command, i); i++)
        spelling_consider(&spelling, command_option(command, i)->name);
    if (spelling_is_close(&spelling))
        return error_set(err, ERROR_INVALID, "unknown option --%s; did you mean --%s?", name, spelling.nearest);
    return error_set(err, ERROR_INVALID, "unknown option --%s", name);
}

/* `attached` is a value in the same word; without one, a value is the next word. */
static int add_option(Invocation *invocation, const Option *option, const char *attached, char ***words, Error *err)
{
    const char *value = attached ? attached : option->value ? (*words)[1] : "true";

    if (!value)
        return error_set(err, ERROR_INVALID, "--%s needs a value: %s", option->name, option->value);
    *words += option->value && !attached;
    STRINGS_ADD(&invocation->given, option->name, value);
    return 0;
}

/* Takes "--name", "--name=value", "-a", "-avalue" and "-ab". */
static int parse_option(Invocation *invocation, char ***words, Error *err)
{
    const char *word = **words, *name = text_after(word, "--");

    if (name) {
        size_t length = strcspn(name, "=");
        AUTO(free) char *bare = text_printf("%.*s", (int)length, name);
        const Option *option = command_find_option(invocation->command, bare);

        if (!option)
            return refuse_option(invocation->command, bare, err);
        return add_option(invocation, option, name[length] ? name + length + 1 : NULL, words, err);
    }
    for (const char *letter = word + 1; *letter; letter++) {
        const Option *option = find_letter(invocation->command, *letter);

        if (!option)
            return error_set(err, ERROR_INVALID, "unknown option -%c", *letter);
        if (add_option(invocation, option, option->value && letter[1] ? letter + 1 : NULL, words, err) < 0)
            return -1;
        if (option->value)
            break;
    }
    return 0;
}

static int parse(Invocation *invocation, char **words, Error *err)
{
    const Command *command = invocation->command;
    Strings *arguments = &invocation->arguments;

    for (bool takes_options = true; *words; words++) {
        if (!takes_options || **words != '-' || !(*words)[1]) {
            strings_add(arguments, *words);
            takes_options &= arguments->count != command->command_at;
        } else if (text_equal(*words, "--")) {
            takes_options = false;
        } else if (text_equal(*words, "--help") || text_equal(*words, "-h")) {
            return WANTS_HELP;
        } else if (parse_option(invocation, &words, err) < 0) {
            return -1;
        }
    }
    if (arguments->count < command->arguments_min)
        return error_set(err, ERROR_INVALID, "expected %s", command->arguments);
    if (arguments->count > command->arguments_max)
        return error_set(err, ERROR_INVALID, "unexpected argument \"%s\"", arguments->items[command->arguments_max]);
    return PARSED;
}

/* An id or a key that did not reach its file is lost. A reader that has gone did not want the rest. */
static int flush_output(Error *err)
{
    return (fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE ? error_system(err, "write to standard output")
                                                                     : 0;
}

static int run(const Command *const *commands, const Command *command, char **argv, char **words)
{
    Invocation invocation = {.command = command, .commands = commands, .argv = argv};
    Error err;
    int status = parse(&invocation, words, &err);

    if (status < 0) {
        log_error("%s (berth %s --help)", err.message, command->name);
        status = command->failure_status ? command->failure_status : EXIT_USAGE;
    } else if (status == WANTS_HELP) {
        print_help(command);
        status = EXIT_SUCCESS;
    } else if ((command_option(command, 0) && config_load(&invocation, &err) < 0) ||
               (status = command->run(&invocation, &err)) < 0 || flush_output(&err) < 0) {
        log_error("%s", err.message);
        config_explain(&invocation, err.message);
        status = command->failure_status ? command->failure_status : EXIT_FAILURE;
    }
    strings_free(&invocation.arguments);
    strings_free(&invocation.given);
    config_free(&invocation.config);
    return status;
}

static bool asks_for_help(const char *word)
{
    return text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help");
}

/* The mistake may be in the first of two words. `next` is the word after what was not found, or null. */
static int refuse_command(const Command *const *commands, const char *typed, const char *next)
{
    AUTO(free) char *both = text_printf("%s %s", typed, next ? next : "");
    Spelling alone = {.typed = typed}, paired = {.typed = both};

    for (; *commands; commands++) {
        spelling_consider(&alone, (*commands)->name);
        if (next && text_equal(strchr((*commands)->name, ' '), strrchr(both, ' ')))
            spelling_consider(&paired, (*commands)->name);
    }

    const Spelling *best = paired.nearest && paired.distance <= alone.distance ? &paired : &alone;

    if (spelling_is_close(best))
        log_error("unknown command \"%s\"; did you mean \"%s\"? (berth --help)", typed, best->nearest);
    else
        log_error("unknown command \"%s\" (berth --help)", typed);
    return EXIT_USAGE;
}

int command_main(const Command *const *commands, int argc, char **argv)
{
    if (argc < 2 || asks_for_help(argv[1])) {
        print_commands(argc < 2 ? stderr : stdout, commands, NULL);
        return argc < 2 ? EXIT_USAGE : EXIT_SUCCESS;
    }
    if (text_equal(argv[1], "--version") || text_equal(argv[1], "version")) {
        printf("berth " BERTH_VERSION "\n");
        return EXIT_SUCCESS;
    }

    AUTO(free) char *group = text_printf("%s ", argv[1]);
    bool is_group = false;

    for (const Command *const *command = commands; *command; command++) {
        const char *second_word = text_after((*command)->name, group);

        is_group |= second_word != NULL;
        if (text_equal((*command)->name, argv[1]) || text_equal(second_word, argv[2]))
            return run(commands, *command, argv, argv + (second_word ? 3 : 2));
    }
    if (is_group && (argc == 2 || asks_for_help(argv[2]))) {
        print_commands(argc == 2 ? stderr : stdout, commands, group);
        return argc == 2 ? EXIT_USAGE : EXIT_SUCCESS;
    }

    AUTO(free) char *typed = text_printf("%s%s", is_group ? group : argv[1], is_group ? argv[2] : "");

    return refuse_command(commands, typed, is_group ? NULL : argv[2]);
}
