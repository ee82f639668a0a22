/* `berth completion`: scripts for three shells, from the tables of commands. */
#include <stdio.h>

#include "base/text.h"
#include "cli/commands.h"

typedef const Command *const *Commands;

/* The length of the name's first word. */
static int group_length(const Command *command)
{
    return (int)strcspn(command->name, " ");
}

static const char *second_word(const Command *command)
{
    const char *space = strchr(command->name, ' ');

    return space ? space + 1 : NULL;
}

static bool same_group(const Command *a, const Command *b)
{
    return group_length(a) == group_length(b) && strncmp(a->name, b->name, (size_t)group_length(a)) == 0;
}

static bool is_first_of_group(Commands all, const Command *command)
{
    while (*all && !same_group(*all, command))
        all++;
    return *all == command;
}

/* What a value such as "allow|deny" offers, with spaces between. Empty for any other. */
static void print_choices(const char *value)
{
    for (const char *c = value && strchr(value, '|') && text_consists_of(value, TEXT_LOWER "|-") ? value : ""; *c; c++)
        putchar(*c == '|' ? ' ' : *c);
}

/* For inside single quotes, which a quote has to leave. The characters in `special` get a backslash. */
static void print_quoted(const char *text, const char *special)
{
    for (; *text; text++) {
        if (*text == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void print_bash(Commands all)
{
    printf("_berth() {\n"
           "    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words= options=\n"
           "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
           "    [[ $current == = ]] && current=\n"
           "    case \"${COMP_WORDS[*]:1:COMP_CWORD - 1} \" in\n"
           "    *' -- '*) ;;\n"
           "    ' ') words='--help --version");
    for (Commands command = all; *command; command++) {
        if (is_first_of_group(all, *command))
            printf(" %.*s", group_length(*command), (*command)->name);
    }
    printf("' ;;\n");
    for (Commands command = all; *command; command++) {
        if (second_word(*command))
            printf("    '%.*s ') words+=' %s' ;;&\n", group_length(*command), (*command)->name, second_word(*command));
        printf("    '%s '*)\n        options='--help", (*command)->name);
        for (size_t i = 0; command_option(*command, i); i++)
            printf(" --%s", command_option(*command, i)->name);
        printf("'\n        words='");
        print_choices((*command)->arguments);
        printf("'\n");
        for (const Option *const *option = (*command)->options; *option; option++) {
            if (!(*option)->value || !strchr((*option)->value, '|'))
                continue;
            printf("        [[ $previous == --%s ]] && words='", (*option)->name);
            print_choices((*option)->value);
            printf("'\n");
        }
        printf("        ;;\n");
    }
    printf("    esac\n"
           "    [[ $current == -* ]] && words+=\" $options\"\n"
           "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$current\")\n"
           "}\n"
           "complete -o default -F _berth berth\n");
}

static void print_zsh_option(const Option *option, const char *spelling)
{
    printf(" \\\n            '*%s[", spelling);
    print_quoted(option->help, "[]\\");
    printf("]");
    if (option->value) {
        printf(":");
        print_quoted(option->value, ":\\");
        printf(":%s", option_is_path(option) ? "_files" : "(");
        print_choices(option->value);
        printf("%s", option_is_path(option) ? "" : ")");
    }
    printf("'");
}

static void print_zsh_arguments(const Command *command)
{
    printf("    '%s '*)\n        shift %d words\n        ((CURRENT -= %d))\n        _arguments -s -S '--help[show the "
           "help]'",
           command->name, second_word(command) ? 2 : 1, second_word(command) ? 2 : 1);
    for (size_t i = 0; command_option(command, i); i++) {
        const Option *option = command_option(command, i);
        AUTO(free) char *name = text_printf("--%s%s", option->name, option->value ? "=" : "");

        print_zsh_option(option, name);
        if (option->letter)
            print_zsh_option(option, (char[]){'-', option->letter, option->value ? '+' : '\0', '\0'});
    }
    if (command->arguments && text_consists_of(command->arguments, TEXT_LOWER "|")) {
        printf(" ':argument:(");
        print_choices(command->arguments);
        printf(")'");
    } else if (command->arguments) {
        printf(" '*:argument:_files'");
    }
    printf("\n        return ;;\n");
}

static void print_zsh(Commands all)
{
    printf("#compdef berth\n\n"
           "_berth() {\n"
           "    local typed=\"${words[2,CURRENT - 1]} \"\n"
           "    local -a commands\n"
           "    case $typed in\n");
    for (Commands command = all; *command; command++)
        print_zsh_arguments(*command);
    printf("    esac\n");
    for (Commands command = all; *command; command++) {
        const char *second = second_word(*command);
        int length = group_length(*command);

        if (second && is_first_of_group(all, *command))
            printf("    [[ $typed == ' ' ]] && commands+=(%.*s)\n", length, (*command)->name);
        printf("    [[ $typed == '%.*s ' ]] && commands+=('%s:", second ? length : 0, (*command)->name,
               second ? second : (*command)->name);
        print_quoted((*command)->summary, "\\");
        printf("')\n");
    }
    printf("    _describe command commands\n"
           "}\n\n"
           "if [[ $funcstack[1] == _berth ]]; then _berth \"$@\"; else compdef _berth berth; fi\n");
}

static void print_fish_option(const Command *command, const Option *option)
{
    printf("complete -c berth -n '__berth_within %s' -l %s", command->name, option->name);
    if (option->letter)
        printf(" -s %c", option->letter);
    if (option->value) {
        printf(" %s -a '", option_is_path(option) ? "-r" : "-x");
        print_choices(option->value);
        printf("'");
    }
    printf(" -d '");
    print_quoted(option->help, "\\");
    printf("'\n");
}

static void print_fish(Commands all)
{
    printf("function __berth_after\n"
           "    set -l words (commandline -opc)\n"
           "    test \"$words[2..]\" = \"$argv\"\n"
           "end\n"
           "function __berth_within\n"
           "    set -l words (commandline -opc)\n"
           "    string match -q -- \"$argv *\" \"$words[2..] \"\n"
           "end\n");
    for (Commands command = all; *command; command++) {
        const char *name = (*command)->name, *second = second_word(*command);
        int length = group_length(*command);

        if (second && is_first_of_group(all, *command))
            printf("complete -c berth -f -n __berth_after -a %.*s\n", length, name);
        printf("complete -c berth -f -n '__berth_after %.*s' -a %s -d '", second ? length : 0, name,
               second ? second : name);
        print_quoted((*command)->summary, "\\");
        printf("'\n");
        if ((*command)->arguments && text_consists_of((*command)->arguments, TEXT_LOWER "|")) {
            printf("complete -c berth -f -n '__berth_after %s' -a '", name);
            print_choices((*command)->arguments);
            printf("'\n");
        }
        for (size_t i = 0; command_option(*command, i); i++)
            print_fish_option(*command, command_option(*command, i));
    }
}

static int print_completion(const Invocation *invocation, Error *err)
{
    static const struct {
        const char *name;
        void (*print)(Commands all);
    } shells[] = {{"bash", print_bash}, {"zsh", print_zsh}, {"fish", print_fish}};

    FOR_EACH (shell, shells) {
        if (text_equal(shell->name, invocation->arguments.items[0])) {
            shell->print(invocation->commands);
            return EXIT_SUCCESS;
        }
    }
    return error_set(err, ERROR_INVALID, "the shell must be bash, zsh or fish, not \"%s\"",
                     invocation->arguments.items[0]);
}

const Command COMPLETION_COMMAND = {
    .name = "completion",
    .arguments = "bash|zsh|fish",
    .summary = "Print the script that completes berth's commands in a shell",
    .details = "An installation has them in place. Otherwise: source <(berth completion bash)",
    .options = OPTIONS(NULL),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = print_completion,
};
