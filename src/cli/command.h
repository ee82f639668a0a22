/*
 * Subcommands and their options are tables, from which come the parsing, the help, the manual page and completion.
 * Every option can also be given as a variable, --data-dir as BERTH_DATA_DIR, or in the configuration file (config.h).
 * The command line wins over the variable, and that over the file.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    EXIT_USAGE = 2,
};

typedef struct {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* what the help calls it; null for a flag */
    const char *help;
    const char *fallback;
} Option;

typedef struct Invocation Invocation;

typedef struct {
    const char *name; /* one word, or two */
    const char *arguments, *summary;
    const char *details; /* more for its help, or null */
    const Option *const *options;
    size_t arguments_min, arguments_max;
    size_t command_at; /* if not 0, the argument with this number starts a command line, and options end there */
    /* Gives the exit status, or -1. */
    int (*run)(const Invocation *invocation, Error *err);
    int failure_status; /* for -1 and for wrong usage, if those are not to be 1 and 2 */
} Command;

#define OPTIONS(...) ((const Option *const[]){__VA_ARGS__, NULL})

typedef struct Setting Setting;

/* What the configuration file has for one command. */
typedef struct {
    char *path; /* absolute, or null if there is no file */
    Setting *settings;
    size_t count;
} Config;

struct Invocation {
    const Command *command;
    const Command *const *commands; /* all that there are */
    char **argv;                    /* the whole command line */
    Strings arguments;
    Strings given; /* names and values in turn */
    Config config;
};

/* Finds the command among those that a null ends, runs it, and reports its error. Gives the exit status. */
int command_main(const Command *const *commands, int argc, char **argv);

/* Those in its table, and then those that every command has. Null after the last. */
const Option *command_option(const Command *command, size_t index);
const Option *command_find_option(const Command *command, const char *name);

/* True if its value names a file or a directory. */
bool option_is_path(const Option *option);

/* The last value that was given, else the variable's, the file's or the fallback. Null if there is none. */
const char *option_text(const Invocation *invocation, const Option *option);
/* On the command line, and not only as a variable. */
bool option_is_given(const Invocation *invocation, const Option *option);
/* Every value that was given, or else the variable, or else every value in the file. */
void option_texts(const Invocation *invocation, const Option *option, Strings *values);
/* The same, where each may be a list with commas or white space. */
void option_list(const Invocation *invocation, const Option *option, Strings *items);

/* These leave the value alone if there is none. */
int option_flag(const Invocation *invocation, const Option *option, bool *value, Error *err);
int option_number(const Invocation *invocation, const Option *option, uint32_t least, uint32_t most, uint32_t *value,
                  Error *err);
/* One of the words, which a null ends and option->value shows. Gives its place. */
int option_choice(const Invocation *invocation, const Option *option, const char *const *words, int *value, Error *err);
/* MiB, or a number with a unit, as in 512M, 2G, 1.5GiB. */
int option_mib(const Invocation *invocation, const Option *option, uint32_t *value, Error *err);
/* Seconds, or a number with a unit, as in 90s, 15m, 2h. Gives milliseconds. */
int option_duration(const Invocation *invocation, const Option *option, int64_t *value, Error *err);
/* A file that can be read, by a path that holds in any directory. The caller frees it. */
int option_file(const Invocation *invocation, const Option *option, char **path, Error *err);
/* The text of a file of PEM certificates, which the caller frees. */
int option_authorities(const Invocation *invocation, const Option *option, char **pem, Error *err);
