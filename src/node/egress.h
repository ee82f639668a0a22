/*
 * The server's side of the gateways: it gives each its policy and secrets, signs its certificates, and collects what it
 * has seen. It trusts none of them.
 */
#pragma once

#include "base/json.h"
#include "node/node.h"
#include "store/egress.h"

typedef struct {
    Id tenant, sandbox; /* whose log its entries go to */
    const json_t *policy;
    const json_t *secrets; /* {reference: {"name": ..., "value": ...}}; using one that is missing is denied */
} Egress;

/*
 * In force when it returns, for open connections too. Until the first call nothing leaves, so a new or adopted machine
 * needs one. The caller keeps two threads from calling it for one machine at once.
 */
int machine_set_egress(Machine *machine, const Egress *egress, Error *err);

enum {
    EGRESS_BATCH_MAX = 256,
};

typedef struct {
    char *text; /* a JSON object whose fields are checked, these two among them: */
    const char *type;
    LoggedVerdict verdict;
} EgressEntry;

typedef struct {
    size_t count;
    EgressEntry entries[EGRESS_BATCH_MAX];
} EgressBatch;

/* It is called from any thread. While it runs, that gateway's next entries wait. */
typedef void EgressRecorder(void *context, const Id *tenant, const Id *sandbox, const EgressBatch *batch);
/* Null ends the calls, and waits for one that is under way. */
void node_record_egress(Node *node, EgressRecorder *record, void *context);
/* Returns when all that the gateway has noted so far is recorded. */
void machine_flush_egress(Machine *machine);

/* The authority that guests trust, with its key, in PEM. It is made if there is none. Import it before node_open. */
char *authority_export(Error *err);
int authority_import(const char *pem, Error *err);

/* Since the machine started. */
typedef struct {
    bool is_ready;
    uint64_t bytes_sent, bytes_received, connections, denied;
    uint64_t open_connections, open_udp_flows;
} EgressCounters;

EgressCounters machine_egress_counters(Machine *machine);
