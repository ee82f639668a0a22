/* What the egress log can tell other commands. */
#pragma once

#include "cli/client/client.h"

/* Warns of the hosts that the sandbox was kept from, if any. To a program, a denial looks like any network failure. */
void egress_mention_denials(Client *client, const Id *sandbox);
