/*
 * What happens to a sandbox that nobody uses, and what wakes it. A policy is stored as SPACE's auto_lifecycle object.
 *
 * A stage is due when its clock has run for its time. Any request restarts the access clock, and one about a command
 * restarts both. Neither runs while a command does.
 */
#pragma once

#include "store/records.h"

enum {
    IDLE_STAGES_MAX = 12,
};

typedef struct {
    bool counts_commands_only;
    int64_t after;
    Action action;
} IdleStage;

typedef struct {
    bool wakes_on_access, wakes_on_command;
    int64_t busy_extension; /* for how long the guest's use of the processor can put a stage off */
    size_t stage_count;
    IdleStage stages[IDLE_STAGES_MAX];
} IdlePolicy;

int idle_policy_read(const json_t *json, IdlePolicy *policy, Error *err);

/* One stage on the access clock, and a wake by any request. */
json_t *idle_policy_simple(int64_t after, Action action);
json_t *idle_policy_default(void);

/* The stage of a policy that has only one, on the access clock; else null. */
const IdleStage *idle_policy_only_stage(const IdlePolicy *policy);
