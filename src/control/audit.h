/*
 * The egress log: what a sandbox's gateways have seen, in the order in which they told of it.
 *
 * A log belongs to its sandbox and not to a machine, so it goes on through wakes and rollbacks, and it can be read for
 * a while after the sandbox is deleted. It keeps the newest entries of each verdict, so that a flood of denials cannot
 * push out what was allowed.
 */
#pragma once

#include "base/wait.h"
#include "control/control.h"
#include "store/egress.h"

enum {
    AUDIT_ENTRIES_PER_VERDICT = 10000,
};

typedef struct {
    int64_t after;       /* a sequence number */
    const char *verdict; /* or null for all */
    size_t limit;
} AuditQuery;

/* From the oldest. It covers all that had happened when it was called. */
int audit_read(const Caller *caller, const char *sandbox, const AuditQuery *query, Records *records, Error *err);

/*
 * For after audit_read: waits for entries, and moves the query past them. It gives 1, with none if the time ran out, or
 * 0 when there will be no more. It fails once `cancel` is ready.
 */
int audit_follow(const Caller *caller, const char *sandbox, AuditQuery *query, struct pollfd cancel, int64_t timeout,
                 Records *records, Error *err);
