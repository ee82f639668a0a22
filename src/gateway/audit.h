/*
 * The log and the counters. An entry goes straight into a socket that outlives this process. When the server falls
 * behind and that fills, writers wait: traffic stops sooner than it goes unrecorded. So hold no lock while you write.
 */
#pragma once

#include "gateway/protocol.h"
#include "policy/decide.h"

typedef struct {
    const char *type, *protocol;
    const Attempt *attempt;
    const Verdict *verdict;
    uint64_t bytes_sent, bytes_received;

    /* These may be left out. */
    const char *reason; /* with a verdict that allows, it means a failure */
    const char *phase, *record_type;
    const Strings *secrets;
    uint64_t connection;
    int status;
} Entry;

int audit_open(Error *err);
void audit_write(const Entry *entry);
GatewayCounters *audit_counters(void);
