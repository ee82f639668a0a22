/*
 * A template's start command and ready check, which are its config's "start":
 *
 *     command, ready    each a text for /bin/sh or a list of arguments, and either may be absent
 *     user              instead of the config's
 *     timeout_seconds   for the check to pass
 *
 * They run before the template's snapshot is taken, so they are the template's and never see a sandbox's settings.
 */
#pragma once

#include "control/builds.h"
#include "control/internal.h"

#define START_PROCESS "proc_start"

/* Null passes. */
int start_check(const json_t *start, Error *err);
bool start_is_wanted(const json_t *config);

/*
 * A copy of a template's config whose "start" holds all that it depends on, so that it stays the same whatever a
 * sandbox changes in the rest. The functions below take such a config.
 */
json_t *start_settle(const json_t *config, const Id *owner);
Id start_digest(const json_t *config);

/* Returns once the check has passed, with the command running. `build` may be null. */
int start_template(Control *control, Machine *machine, const json_t *config, Build *build, Error *err);
/* After a sandbox has booted from its disk. It cannot fail: whatever the user broke there, they get their files. */
void start_again(const Job *job);
