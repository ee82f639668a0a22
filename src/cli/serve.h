/* What `berth serve` and `berth worker` share: their options, and all that they do as root. */
#pragma once

#include "cli/egress.h"
#include "cli/image_settings.h"
#include "cli/installation.h"
#include "cli/monitoring.h"
#include "cli/server.h"

extern const Option MAX_CPUS_OPTION, MAX_MEMORY_OPTION, MAX_DISK_OPTION, DISK_BANDWIDTH_OPTION, MAX_CONNECTIONS_OPTION,
    MEMORY_RESERVE_OPTION, OUTPUT_LIMIT_OPTION, CACHE_SIZE_OPTION, EGRESS_DEFAULT_OPTION, EGRESS_LOG_RETENTION_OPTION,
    SECRETS_KEY_OPTION;

#define SERVER_OPTIONS                                                                                             \
    &VMM_OPTION, &REQUIRE_KVM_OPTION, &FIRECRACKER_OPTION, &MAX_CPUS_OPTION, &MAX_MEMORY_OPTION, &MAX_DISK_OPTION, \
        &DISK_BANDWIDTH_OPTION, &MAX_CONNECTIONS_OPTION, &MEMORY_RESERVE_OPTION, &OUTPUT_LIMIT_OPTION,             \
        &CACHE_SIZE_OPTION, &EGRESS_DEFAULT_OPTION, &EGRESS_LOG_RETENTION_OPTION, &SECRETS_KEY_OPTION,             \
        GATEWAY_OPTIONS, IMAGE_OPTIONS, LOG_OPTIONS

/* Reads the options, enters the data directory and chooses the VMM. Gives the lock that keeps other servers out. */
int serve_prepare(const Invocation *invocation, ServerSettings *settings, Choice *choice, Error *err);
/* Caps connections, so that they cannot take the descriptors that all else needs. */
void serve_fit_descriptors(uint32_t *connections_max);
