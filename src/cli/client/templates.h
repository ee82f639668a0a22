/* Options of the commands that publish a template. Those that are absent leave the request alone. */
#pragma once

#include "base/json.h"
#include "cli/command.h"

extern const Option SYSTEM_OPTION, DESCRIPTION_OPTION, REGISTRY_USER_OPTION, PASSWORD_STDIN_OPTION;

#define PUBLICATION_OPTIONS &SYSTEM_OPTION, &DESCRIPTION_OPTION
#define REGISTRY_OPTIONS &REGISTRY_USER_OPTION, &PASSWORD_STDIN_OPTION

/* Sets "system" and "description". */
int put_publication(json_t *request, const Invocation *invocation, Error *err);
/* Sets "registry_auth". */
int put_registry_auth(json_t *request, const Invocation *invocation, Error *err);
