/*
 * Berth's promises, tried on real sandboxes. A proof that something does not happen also makes it happen where it
 * should, by the same means, so that a broken probe cannot pass for a promise that was kept.
 */
#pragma once

#include "cli/client/client.h"
#include "cli/doctor/finding.h"
#include "cli/doctor/outside.h"

/* Fails only if the proofs cannot begin, or are interrupted. */
int proofs_run(Report *report, Client *client, Outside *outside, Error *err);
void proofs_skip(Report *report, const char *reason);
