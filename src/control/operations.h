/* A change to a sandbox is an operation: recorded first, then carried out in turn. It can be read for a day after its
 * end. */
#pragma once

#include "control/control.h"

static inline bool operation_has_ended(const OperationRecord *operation)
{
    return operation->completed_at != 0;
}

int operation_get(const Caller *caller, const char *id, OperationRecord *operation, Error *err);

/* Refreshes the record until its state is at least `state`, or the time is up, which is no error. */
int operation_wait(const Caller *caller, OperationRecord *operation, OperationState state, int64_t timeout, Error *err);
