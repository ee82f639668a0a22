/* The options of `berth serve` that concern every gateway. */
#pragma once

#include "cli/command.h"
#include "node/egress_settings.h"

extern const Option DNS_OPTION, UPSTREAM_CA_OPTION, EGRESS_ALLOW_RANGE_OPTION, EGRESS_DENY_RANGE_OPTION,
    EGRESS_CONNECTIONS_OPTION, EGRESS_BANDWIDTH_OPTION;

#define GATEWAY_OPTIONS                                                                      \
    &DNS_OPTION, &UPSTREAM_CA_OPTION, &EGRESS_ALLOW_RANGE_OPTION, &EGRESS_DENY_RANGE_OPTION, \
        &EGRESS_CONNECTIONS_OPTION, &EGRESS_BANDWIDTH_OPTION

/* The caller frees upstream_ca. */
int egress_read_options(const Invocation *invocation, EgressSettings *settings, Error *err);
/* Closes the listener's port to sandboxes. */
int egress_protect(EgressSettings *settings, int listener, Error *err);
