#include "control/term.h"

#include "base/text.h"
#include "control/membership.h"

enum {
    RENEWAL_MIN = 5 * 60 * 1000, /* for a wake that asks for no length */
};

bool term_of(const SandboxRecord *record, Term *term)
{
    const json_t *json = record->term;

    *term =
        (Term){json ? (Action)text_index(ACTION_NAMES, json_get_text(json, "action")) : ACTION_DELETE,
               json_get_number(json, "length"), json_get_number(json, "retention"), json_get_number(json, "ends_at")};
    return json != NULL;
}

json_t *term_json(const Term *term)
{
    if (!term)
        return NULL;
    return json_pack("{ss sI sI sI}", "action", ACTION_NAMES[term->action], "length", (json_int_t)term->length,
                     "retention", (json_int_t)term->retention, "ends_at", (json_int_t)term->ends_at);
}

int sandbox_set_term(const Caller *caller, const char *id, int64_t length, const RequestKey *key,
                     OperationRecord *operation, Error *err)
{
    return operation_request(caller, id, ACTION_UPDATE, json_pack("{sI}", "term", (json_int_t)length), key, operation,
                             err);
}

int sandbox_set_retention(const Caller *caller, const char *id, int64_t retention, OperationRecord *operation,
                          Error *err)
{
    {
        AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, id, err);

        if (!sandbox)
            return -1;

        LOCK(&sandbox->lock);

        if (!sandbox->record.term)
            return error_set(err, ERROR_PRECONDITION, "sandbox %s has no timeout: its auto_lifecycle decides", id);
    }
    return operation_request(caller, id, ACTION_UPDATE, json_pack("{sI}", "retention", (json_int_t)retention), NULL,
                             operation, err);
}

int sandbox_run_for(const Caller *caller, const char *id, int64_t length, OperationRecord *operation, Error *err)
{
    return operation_request(caller, id, ACTION_START, json_pack("{sI}", "term_at_least", (json_int_t)length), NULL,
                             operation, err);
}

int sandbox_expected_state(const Caller *caller, const char *id, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, id, err);

    if (!sandbox)
        return err->kind == ERROR_NOT_FOUND ? SANDBOX_DELETED : -1;

    LOCK(&sandbox->lock);

    return (int)sandbox_expected_state_locked(sandbox);
}

static int64_t next_end(const Term *term, const json_t *arguments, SandboxState from, SandboxState to)
{
    const json_t *exactly = json_object_get(arguments, "term"), *least = json_object_get(arguments, "term_at_least");
    int64_t now = clock_wall();

    if (to != SANDBOX_RUNNING)
        return from == SANDBOX_RUNNING ? now : term->ends_at;
    if (exactly)
        return now + json_integer_value(exactly);
    if (from == SANDBOX_RUNNING)
        return least ? MAX(term->ends_at, now + json_integer_value(least)) : term->ends_at;
    if (least)
        return now + json_integer_value(least);
    return now + (from == SANDBOX_CREATING ? term->length : MAX(term->length, RENEWAL_MIN));
}

void term_advance(Job *job, SandboxState to)
{
    const json_t *arguments = job->operation->arguments, *retention = json_object_get(arguments, "retention");
    SandboxState from = job->next.settled;
    Term term;

    if (operation_is_move(job->operation))
        return;
    if (json_object_get(arguments, "term_at_least") && from != SANDBOX_RUNNING)
        json_set(job->result, "woke", json_true());
    if (!term_of(&job->next, &term) && (!json_object_get(arguments, "term") || to != SANDBOX_RUNNING))
        return;
    term.ends_at = next_end(&term, arguments, from, to);
    term.retention = retention ? json_integer_value(retention) : term.retention;
    json_decref(job->next.term);
    job->next.term = term_json(&term);
}

json_t *term_for_fork(const Job *job)
{
    int64_t length = json_get_number(job->operation->arguments, "fork_term");
    Term term;

    if (!term_of(&job->next, &term) && !length)
        return NULL;
    term.length = length ? length : MAX(term.length, RENEWAL_MIN);
    term.ends_at = 0;
    return term_json(&term);
}

/* A sandbox that was to be kept is kept also when it has failed, since its disk is all that is left of its work. */
Action term_due_action(const SandboxRecord *record, int64_t now)
{
    Term term;

    if (!term_of(record, &term) || record->settled == SANDBOX_CREATING || now < term.ends_at)
        return ACTIONS;
    if (record->settled == SANDBOX_RUNNING || (record->settled == SANDBOX_FAILED && term.action == ACTION_DELETE))
        return term.action;
    return term.retention && now >= term.ends_at + term.retention ? ACTION_DELETE : ACTIONS;
}
