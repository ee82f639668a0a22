/* Makes the programs of any image trust the authority whose certificates the gateway shows them. */
#pragma once

#include <sys/stat.h>

#include "guest/server.h"

Handler handle_trust;

/* Adds NAME=value for the libraries that bring their own list of authorities. */
void trust_add_variables(Strings *env);
/* True for a file or directory that is as this module left it, and so is no change of the workload's. */
bool trust_is_ours(const struct stat *status);
