/* What the node's files about gateways share. */
#pragma once

#include "base/certificate.h"
#include "node/egress.h"
#include "node/egress_settings.h"
#include "node/internal.h"

/* The server's link to one machine's gateway. */
struct Gateway {
    atomic_int references;
    Id machine;
    int control, log, counters;

    pthread_mutex_t reading; /* held while entries are taken from the log and recorded */
    size_t lines_logged;

    pthread_mutex_t lock;
    Notifier changed; /* anything below */
    Id tenant, sandbox;
    int config; /* a sealed file, or -1 */
    uint64_t serial, applied;
    bool is_new; /* no other server has spoken to it */
    bool is_gone;
    char refusal[256];
};

struct Gateways {
    Identity authority;
    int anchors;        /* a sealed file */
    int controls, logs; /* epolls over those sockets */
    int stop_fd;
    pthread_t threads[2];
    size_t thread_count;

    pthread_mutex_t lock; /* over what is in the epolls */

    pthread_rwlock_t recording;
    EgressRecorder *record;
    void *context;
};

/* authority.c */
int authority_open(Node *node, Error *err);
/* Answers a GATEWAY_SIGN, with an empty body if it is malformed. */
void authority_sign(const Gateways *gateways, const GatewayMessage *request, GatewayMessage *answer);

/* egress_log.c. Records one batch. Gives how many packets it took, or -1 at the end of the log. */
int gateway_record_some(Gateways *gateways, Gateway *gateway);
