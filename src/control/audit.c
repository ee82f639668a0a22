#include "control/audit.h"

#include "base/log.h"
#include "base/text.h"
#include "control/internal.h"
#include "node/egress.h"

enum {
    REST_FACTOR = 3,
    REST_MAX = 1000,
    ENDED_ENTRIES_PER_TENANT_MAX = 1000 * 1000,
    EXPIRY_INTERVAL_MIN = 1000,
    EXPIRY_INTERVAL_MAX = 60 * 1000,
};

/*
 * Guests decide how much there is to log. Resting after each piece of work leaves the records mostly to others. The
 * rest is taken before the next piece, so that the time it took to get that ready counts.
 */
static int64_t begin_work(const Control *control)
{
    int64_t left = (control->audit_rests_until_ns - clock_monotonic_ns()) / 1000000;

    if (left > 0)
        wait_any(NULL, 0, control_wait(control, left), &(Error){0});
    return clock_monotonic_ns();
}

static void end_work(Control *control, int64_t began_ns)
{
    int64_t now = clock_monotonic_ns();

    control->audit_rests_until_ns = now + MIN((now - began_ns) * REST_FACTOR, REST_MAX * INT64_C(1000000));
}

/* The numbers of a log's last entries. */
typedef struct {
    int64_t sequence;
    int64_t ordinals[LOGGED_VERDICTS];
} Tail;

static int find_tail(Database *store, const Id *sandbox, Tail *tail, Error *err)
{
    for (LoggedVerdict verdict = 0; verdict < LOGGED_VERDICTS; verdict++) {
        if (store_last_egress_ordinal(store, sandbox->text, verdict, &tail->ordinals[verdict], err) < 0)
            return -1;
    }
    return store_last_egress_sequence(store, sandbox->text, &tail->sequence, err);
}

static int trim(Database *store, const Id *sandbox, const Tail *tail, Error *err)
{
    for (LoggedVerdict verdict = 0; verdict < LOGGED_VERDICTS; verdict++) {
        int64_t excess = tail->ordinals[verdict] - AUDIT_ENTRIES_PER_VERDICT;

        if (excess > 0 && store_trim_egress_entries(store, sandbox->text, verdict, excess, err) < 0)
            return -1;
    }
    return 0;
}

static int append(Database *store, const Id *tenant, const Id *sandbox, const EgressBatch *batch, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, tenant->text, err);
    int found = transaction ? store_find_egress_log(store, tenant->text, sandbox->text, 0, err) : -1;
    Tail tail = {0};

    if (found <= 0 || find_tail(store, sandbox, &tail, err) < 0)
        return found == 0 ? 0 : -1;
    for (size_t i = 0; i < batch->count; i++) {
        LoggedVerdict verdict = batch->entries[i].verdict;
        EgressEntryRecord place = {*sandbox, ++tail.sequence, verdict, ++tail.ordinals[verdict], NULL};

        if (store_add_egress_entry(store, &place, batch->entries[i].text, err) < 0)
            return -1;
    }
    return trim(store, sandbox, &tail, err) < 0 ? -1 : sql_commit(TAKE(transaction), err);
}

void audit_record(void *context, const Id *tenant, const Id *id, const EgressBatch *batch)
{
    Control *control = context;
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(control, id->text);
    int64_t began = begin_work(control);
    Error err;

    telemetry_count_egress(batch);
    if (append(control->store, tenant, id, batch, &err) < 0)
        log_error("sandbox %s: %zu entries of its egress log are lost: %s", id->text, batch->count, err.message);
    else if (sandbox)
        notifier_notify(&sandbox->egress.logged);
    end_work(control, began);
}

int audit_read(const Caller *caller, const char *id, const AuditQuery *query, Records *records, Error *err)
{
    Control *control = caller->control;
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find_here(control, id);
    int found = store_find_egress_log(control->store, caller->tenant.text, id,
                                      clock_wall() - control->config.egress_log_retention, err);

    if (found <= 0)
        return found < 0 ? -1 : sandbox_not_found(id, err);
    for (size_t i = 0; sandbox && i < GATED_MACHINES_MAX; i++) {
        AUTO(machine_unref) Machine *machine = sandbox_gated_machine(sandbox, i);

        if (machine)
            machine_flush_egress(machine);
    }
    return store_list_egress_entries(control->store, id, query->after, query->verdict, query->limit, records, err);
}

/* It also moves past what the filter left out, so that none of that is looked at again. */
static int advance(Database *store, const char *id, AuditQuery *query, Records *records, Error *err)
{
    int64_t last = 0;

    if (store_last_egress_sequence(store, id, &last, err) < 0 ||
        store_list_egress_entries(store, id, query->after, query->verdict, query->limit, records, err) < 0)
        return -1;
    if (records->count > 0)
        query->after = ((EgressEntryRecord *)records->items)[records->count - 1].sequence;
    if (records->count < query->limit)
        query->after = MAX(query->after, last);
    return 0;
}

static int is_deleted(Sandbox *sandbox, Error *err)
{
    LOCK(&sandbox->lock);

    if (sandbox->custody == CUSTODY_GONE)
        return sandbox_elsewhere(sandbox->id.text, err);
    return sandbox->record.state == SANDBOX_DELETED;
}

int audit_follow(const Caller *caller, const char *id, AuditQuery *query, struct pollfd cancel, int64_t timeout,
                 Records *records, Error *err)
{
    AUTO(sandbox_unref) Sandbox *sandbox = registry_find(caller, id, err);
    AUTO_LISTENER Listener logged = {0}, changed = {0};
    Wait wait = control_wait(caller->control, timeout);

    if (!sandbox && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (sandbox && (listener_open(&logged, &sandbox->egress.logged, err) < 0 ||
                    listener_open(&changed, &sandbox->changed, err) < 0))
        return -1;
    for (;;) {
        struct pollfd fds[] = {cancel, {logged.fd, POLLIN, 0}, {changed.fd, POLLIN, 0}};
        int is_complete = sandbox ? is_deleted(sandbox, err) : 1;

        if (is_complete < 0 || advance(caller->control->store, id, query, records, err) < 0)
            return -1;
        if (records->count > 0 || is_complete)
            return records->count > 0;
        if (wait_is_over(wait) || wait_any(fds, ARRAY_LEN(fds), wait, err) < 0)
            return wait_is_over(wait) ? 1 : -1;
        if (fds[0].revents)
            return error_set(err, ERROR_CLOSED, "the reader has gone");
        listener_clear(&logged);
        listener_clear(&changed);
    }
}

int audit_forget(Control *control, const char *tenant, int64_t before, Error *err)
{
    AUTO_STRINGS Strings expired = {0};

    if (store_expired_egress_logs(control->store, tenant, before, ENDED_ENTRIES_PER_TENANT_MAX, &expired, err) < 0)
        return -1;
    for (size_t i = 0; i < expired.count;) {
        int64_t began = begin_work(control);
        int removed = store_shrink_egress_log(control->store, expired.items[i], EGRESS_BATCH_MAX, err);

        if (removed < 0)
            return -1;
        if (control->is_stopping)
            return error_set(err, ERROR_UNAVAILABLE, "the server is stopping");
        i += removed == 0;
        end_work(control, began);
    }
    return 0;
}

void *audit_expire(void *argument)
{
    Control *control = argument;
    int64_t retention = control->config.egress_log_retention;
    Error err;

    while (!control->is_stopping) {
        if (audit_forget(control, NULL, clock_wall() - retention, &err) < 0 && !control->is_stopping)
            log_warning("cannot forget old egress logs: %s", err.message);
        wait_any(NULL, 0, control_wait(control, MIN(MAX(retention, EXPIRY_INTERVAL_MIN), EXPIRY_INTERVAL_MAX)), &err);
    }
    return NULL;
}
