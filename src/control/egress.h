/*
 * A sandbox's network policy, as src/policy reads it. It is given at a create (sandboxes.h) or a fork (snapshots.h),
 * and a SandboxRecord shows it in its normal form. A sandbox that has none follows the operator's default.
 */
#pragma once

#include "control/control.h"

/* The field of a template's or a snapshot's config that has the policy which sandboxes inherit. */
#define CONFIG_NETWORK_POLICY "network_policy"

/* Gives the normal form, or null if the policy is wrong or names a secret that the tenant cannot use. */
json_t *egress_check_policy(const Caller *caller, const json_t *policy, Error *err);

/*
 * Replaces the policy, in any state of the sandbox, and without waiting for its operations. It is on disk and in force
 * when this returns. A null policy goes back to the template's.
 */
int sandbox_set_policy(const Caller *caller, const char *id, const json_t *policy, Error *err);

/* Whether a gateway is carrying the sandbox's traffic. */
bool sandbox_network_is_ready(const Caller *caller, const char *id);
