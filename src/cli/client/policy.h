/* From the options that say what a sandbox may reach, to a network policy. */
#pragma once

#include "base/json.h"
#include "cli/command.h"

extern const Option ALLOW_OPTION, DENY_OPTION, SECRET_OPTION, DEFAULT_ACTION_OPTION, POLICY_OPTION;

#define RULE_OPTIONS &ALLOW_OPTION, &DENY_OPTION, &SECRET_OPTION, &DEFAULT_ACTION_OPTION
#define POLICY_OPTIONS RULE_OPTIONS, &POLICY_OPTION

/* Sets the request's "network_policy", if any of POLICY_OPTIONS has a value. */
int put_policy(json_t *request, const Invocation *invocation, Error *err);

/* Adds what RULE_OPTIONS say to a policy in its normal form. Gives 1, or 0 if they say nothing. */
int policy_add_options(json_t *policy, const Invocation *invocation, Error *err);
