/* A VM's network namespace: two taps and no other link, so nothing can leave it whatever the rules say. */
#pragma once

#include "base/error.h"

/* Moves the calling process into a new one, with taps that only `owner` can open. */
int network_create(uid_t owner, Error *err);

/* Admits replies from the agent, and refuses all else that a guest sends. */
int network_load_rules(Error *err);
