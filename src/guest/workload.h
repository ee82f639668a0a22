/*
 * The cgroups of everything that is not the agent. One bounds the whole workload and freezes it; below it each command
 * has its own, which is how a command's whole tree is killed, and why one command cannot starve the next.
 */
#pragma once

#include "base/wait.h"
#include "wire/frame.h"

/* Also enters a cgroup namespace rooted at the workload, so that cgroups which programs make stay below it. */
int workload_create(Error *err);

int workload_freeze(Wait wait, Error *err);
int workload_thaw(Error *err);
void workload_report(Frame *stats);

/* A command's cgroup is named by a number that is never used again. Gives its directory. */
int group_create(uint64_t group, Error *err);
int group_kill(uint64_t group, Error *err);
int group_wait_empty(uint64_t group, Wait wait, Error *err);
bool group_saw_oom_kill(uint64_t group);
/* False while it has processes. */
bool group_remove(uint64_t group);
