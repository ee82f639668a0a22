/* Every subcommand. main.c lists them in the order of the help. */
#pragma once

#include "cli/command.h"

extern const Command SETUP_COMMAND, SERVE_COMMAND;
