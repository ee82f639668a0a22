/* Making and deleting a sandbox, in such a way that an interrupt never leaves one that nobody knows of. */
#pragma once

#include "cli/client/arguments.h"
#include "cli/client/client.h"
#include "cli/client/policy.h"

extern const Option TEMPLATE_OPTION;

#define CREATION_OPTIONS &TEMPLATE_OPTION, &FROM_DISK_OPTION, SIZE_OPTIONS, POLICY_OPTIONS

/* The request for the template, the size and the network policy that the options name. */
json_t *creation_request(const Invocation *invocation, Error *err);

/* If this fails, nothing is left. */
int creation_run(Client *client, const json_t *request, Id *sandbox, Error *err);
/* Deletes it in spite of an interrupt, and warns if it cannot. */
void creation_undo(Client *client, const Id *sandbox);
