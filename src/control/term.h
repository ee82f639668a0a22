/*
 * A term is how long a sandbox may run, used or not. When it is over the sandbox is deleted, suspended or stopped.
 *
 * It starts when the sandbox begins to run, so a slow start takes nothing from it. It ends early if the sandbox stops
 * running for another reason, and every wake starts a new one. Terms work beside idle stages (idle.h), and a sandbox
 * need not have one.
 */
#pragma once

#include "control/control.h"

#define TERM_SECONDS_MAX (100LL * 366 * 24 * 60 * 60)

typedef struct {
    Action action;     /* ACTION_DELETE, ACTION_SUSPEND or ACTION_STOP */
    int64_t length;    /* of the first */
    int64_t retention; /* a sandbox that has not run for this long is deleted; 0 is never */
    int64_t ends_at;   /* or ended */
} Term;

/* False if the sandbox has none. */
bool term_of(const SandboxRecord *record, Term *term);
/* As a record holds it. A null term gives null. */
json_t *term_json(const Term *term);

/* Makes the term end `length` from now. A sandbox that had none gets one that ends in its deletion. */
int sandbox_set_term(const Caller *caller, const char *id, int64_t length, const RequestKey *key,
                     OperationRecord *operation, Error *err);
int sandbox_set_retention(const Caller *caller, const char *id, int64_t retention, OperationRecord *operation,
                          Error *err);

/*
 * Wakes or starts the sandbox if need be, and sees that its term, if it has one, lasts at least `length` from now. The
 * operation's result has "woke" if it was not running.
 */
int sandbox_run_for(const Caller *caller, const char *id, int64_t length, OperationRecord *operation, Error *err);

/* The state that it will be in when its operations are done; SANDBOX_DELETED if there is none; or -1. */
int sandbox_expected_state(const Caller *caller, const char *id, Error *err);
