/* All that the server has told this gateway. A configuration never changes; it is counted, and replaced whole. */
#pragma once

#include "gateway/protocol.h"
#include "policy/decide.h"

typedef struct {
    atomic_int references;
    Policy *policy;
    json_t *secrets;
    Strings spellings; /* of all secrets, as a response might echo them */
    Bytes anchors;

    Perimeter perimeter;
    Peer dns[GATEWAY_DNS_SERVERS_MAX];
    size_t dns_count;
    size_t connections_max;
    uint64_t bytes_per_second;
} Config;

Config *config_read(int json_file, int anchors_file, Error *err);
/* One that denies everything. */
Config *config_closed(void);
Config *config_ref(Config *config);
void config_unref(Config *config);
DEFINE_AUTO(Config, config_unref)

/* The header's value, which the caller frees, and the name of its secret. Null if that secret is gone. */
char *config_header_value(const Config *config, const Injection *injection, const char **secret_name);
