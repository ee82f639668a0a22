/*
 * The configuration file. A line is "name = value", where the name is an option's. Lines at the top set the options of
 * the installation, for every command that takes them. Those below "[command]" are for that command alone, and win.
 *
 * The whole file is checked whichever command runs, so that no mistake waits for the next restart of the server.
 */
#pragma once

#include "cli/command.h"

#define CONFIG_PATH "/etc/berth/berth.conf"

/* Every command that has options takes it, without listing it. */
extern const Option CONFIG_OPTION;

struct Setting {
    const Option *option;
    char *value;
    unsigned line;
    bool is_in_section;
};

/* Fills in the invocation's settings. Only the default file may be missing. Programs that we run get the same file. */
int config_load(Invocation *invocation, Error *err);
void config_free(Config *config);

/* True if the option can be set at the top of the file. */
bool config_is_general(const Option *option);

/* Says where in the file each option is set that the message of a failure blames. */
void config_explain(const Invocation *invocation, const char *message);
