/* What `berth setup` shares with other commands. */
#pragma once

#include "runtime/system_template.h"

/* Enters its image in the records of the data directory that is the working directory. */
int setup_register(const SystemTemplate *template, Error *err);
