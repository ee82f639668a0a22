/* The operator's settings for every gateway of a node. */
#pragma once

#include "gateway/protocol.h"
#include "node/node.h"
#include "policy/decide.h"

struct EgressSettings {
    Perimeter perimeter;
    Peer dns[GATEWAY_DNS_SERVERS_MAX];
    size_t dns_count;
    char *upstream_ca; /* PEM, or null */
    uint32_t connections_max, bandwidth_mib;
};
