/* `berth manual`: the manual page, from the tables of commands. */
#include <stdio.h>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/config.h"

static const char OPENING[] =
    ".TH BERTH 1 \"\" \"Berth " BERTH_VERSION "\" \"User Commands\"\n"
    ".nh\n"
    ".ad l\n"
    ".SH NAME\n"
    "berth \\- run commands in microVM sandboxes\n"
    ".SH SYNOPSIS\n"
    ".B berth\n"
    ".I COMMAND\n"
    ".RI [ OPTIONS ]\n"
    ".SH DESCRIPTION\n"
    "Berth gives each task its own microVM. A gateway outside the VM controls every outbound connection, and adds\n"
    "credentials that the VM never sees. Start with \\fBsudo berth setup\\fR, then \\fBsudo berth doctor\\fR.\n"
    ".SH COMMANDS\n";

static const char CONFIGURATION[] =
    ".SH CONFIGURATION\n"
    "Every option is also a variable: \\fB\\-\\-data\\-dir\\fR is \\fBBERTH_DATA_DIR\\fR. It can also be a line\n"
    "\\fIname\\fR = \\fIvalue\\fR in the configuration file. The command line wins over the variable, and that over\n"
    "the file. A list is given by repeating its line, and # starts a comment.\n"
    ".PP\n"
    "Below a line such as \\fB[run]\\fR, the file takes any option of that command. Above the first, it takes these:\n";

static const char CLOSING[] = ".SH FILES\n"
                              ".TP\n"
                              ".I " CONFIG_PATH "\n"
                              "The configuration file.\n"
                              ".TP\n"
                              ".I /var/lib/berth\n"
                              "The data directory.\n"
                              ".SH EXIT STATUS\n"
                              "0 for success, 1 for failure and 2 for wrong usage, unless a command says otherwise.\n";

/* So that roff takes none of it for a request, and a flag can be copied from the page. */
static void print_text(const char *before, const char *text, const char *after)
{
    printf("%s\\&", before);
    for (; *text; text++) {
        const char *escape = *text == '\\'   ? "\\e"
                             : *text == '-'  ? "\\-"
                             : *text == '\'' ? "\\(aq"
                             : *text == '"'  ? "\\(dq"
                             : *text == '\n' ? "\n\\&"
                                             : NULL;

        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
    fputs(after, stdout);
}

static void print_option(const Option *option)
{
    printf(".TP\n");
    if (option->letter)
        printf("\\fB\\-%c\\fR, ", option->letter);
    print_text("\\fB\\-\\-", option->name, "\\fR");
    if (option->value)
        print_text(" \\fI", option->value, "\\fR");
    print_text("\n", option->help, "");
    if (option->fallback)
        print_text(" (default: ", option->fallback, ")");
    printf("\n");
}

static void print_command(const Command *command)
{
    print_text(".SS \"berth ", command->name, "");
    if (command->arguments)
        print_text(" ", command->arguments, "");
    print_text("\"\n", command->summary, ".\n");
    if (command->details)
        print_text("", command->details, "\n");
    for (size_t i = 0; command_option(command, i); i++)
        print_option(command_option(command, i));
}

static void print_general_settings(const Command *const *commands)
{
    AUTO_STRINGS Strings names = {0};

    for (; *commands; commands++) {
        for (const Option *const *option = (*commands)->options; *option; option++) {
            if (config_is_general(*option) && !strings_contain(&names, (*option)->name))
                strings_add(&names, (*option)->name);
        }
    }
    strings_sort(&names);
    for (size_t i = 0; i < names.count; i++)
        print_text("\\fB", names.items[i], i + 1 < names.count ? "\\fR,\n" : "\\fR.\n");
}

static int print_manual(const Invocation *invocation, Error *err)
{
    (void)err;
    fputs(OPENING, stdout);
    for (const Command *const *command = invocation->commands; *command; command++)
        print_command(*command);
    fputs(CONFIGURATION, stdout);
    print_general_settings(invocation->commands);
    fputs(CLOSING, stdout);
    return EXIT_SUCCESS;
}

const Command MANUAL_COMMAND = {
    .name = "manual",
    .summary = "Print the manual page",
    .details = "An installation has it as berth(1). Otherwise: berth manual | man -l -",
    .options = OPTIONS(NULL),
    .run = print_manual,
};
