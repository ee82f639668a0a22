/*
 * A flow is one TCP connection of the guest's, or its UDP datagrams to one peer, with the socket that the gateway
 * dialled for it.
 *
 * Nothing is dialled or passed on without a grant. Grants are made under the lock that a change of policy takes, and
 * the change judges them all again before it is confirmed. It cuts a flow by resetting both sockets, which needs no
 * help from the flow's thread and discards what the kernel had yet to send. All else in a flow is its thread's own.
 */
#pragma once

#include <sys/queue.h>

#include "base/thread.h"
#include "gateway/config.h"
#include "gateway/side.h"

/* For one request that is under way. */
typedef struct Grant {
    LIST_ENTRY(Grant) link;
    Attempt attempt;
    size_t secret_count;
} Grant;

typedef struct Flow {
    LIST_ENTRY(Flow) link;
    uint64_t number;
    Peer aim; /* where the guest sent it */
    const char *protocol;
    Side guest, upstream;
    bool is_logged;    /* as open */
    bool is_explained; /* by the entries of its requests or lookups, if it never opens */
    Error failure;     /* if it has a message */
    Verdict verdict;

    /* These are changed under the lock. */
    HostName name;
    Address address; /* the one dialled */
    Attempt attempt; /* points to those two */
    bool is_granted;
    bool hides_hosts; /* it carries TLS or HTTP that nobody has looked at */
    LIST_HEAD(, Grant) requests;
    atomic_bool is_cut;
    Verdict cut_by;
} Flow;

/* Takes the socket, which is -1 for UDP. Null if there are too many; that is logged. */
Flow *flow_open(int guest_fd, const Peer *aim);
/* Writes its last entry. */
void flow_close(Flow *flow);
DEFINE_AUTO(Flow, flow_close)

/* Notes where the flow wants to go, for the log, and judges that without granting it. */
bool flow_consider(Flow *flow, const char *name, Content content);
/*
 * Connects to the attempt's address on the flow's port, if the policy allows. For CONTENT_TLS the grant says
 * CONTENT_HTTP if it is to be opened. A denial is ERROR_FORBIDDEN, and is in `verdict`.
 */
int flow_dial(Flow *flow, const Attempt *attempt, Wait wait, Error *err);
/* Undoes a dial. */
void flow_hang_up(Flow *flow);
/* Asks for another grant, now that more is known of what the flow carries. */
bool flow_regrant(Flow *flow, Content content);
/* Notes that TLS or HTTP is about to pass unread. False if the policy cannot have that. */
bool flow_admit_unread(Flow *flow);
/* Logs that it is open, once. */
void flow_announce(Flow *flow);

/* Judges the grant's attempt. Gives the configuration that did, or null if that denies it. */
Config *flow_grant_request(Flow *flow, Grant *grant, Verdict *verdict);
void flow_end_request(Grant *grant);

/* The one in force. */
Config *flows_config(void);
/* Takes the reference. */
void flows_reconfigure(Config *config);
/* Cuts all, and waits for them to be logged. */
void flows_stop(Wait wait);
