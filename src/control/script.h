/* A command that Berth itself runs in a VM: a step of a build, a start command, a ready check. For one thread. */
#pragma once

#include "control/builds.h"
#include "control/processes.h"
#include "node/agent.h"

typedef struct {
    const char *id;        /* or null, for a new one */
    const json_t *command; /* a text for /bin/sh, or a list of arguments */
    const char *user, *workdir;
    const json_t *env;
} ScriptSpec;

typedef struct {
    Id id;
    Call call;
    Build *build; /* whose log gets the output, or null */
    Buffer tail;  /* the last of the output */
    ProcessInfo end;
} Script;

#define SCRIPT_NONE ((Script){.call = CALL_NONE})
#define AUTO_SCRIPT __attribute__((cleanup(script_close)))

int script_start(Script *script, Machine *machine, const ScriptSpec *spec, Error *err);
/* Takes its output until it ends or the wait runs out. Neither is an error, but a cancelled wait is. */
int script_follow(Script *script, Wait wait, Error *err);
/* Ends it, and all that it left running. */
int script_kill(Script *script, Error *err);
/* It runs on. */
void script_close(Script *script);

static inline bool script_has_ended(const Script *script)
{
    return script->end.ending != ENDING_NONE;
}

static inline bool script_has_succeeded(const Script *script)
{
    return script->end.ending == ENDING_EXITED && script->end.exit_code == 0;
}

/* Makes an error of how it ended, or that it has not, with its last words. `what` is the subject of the sentence. */
int script_failed(Script *script, const char *what, Error *err);
