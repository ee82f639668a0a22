/*
 * What a gateway and the server say to each other. A gateway can be older than its server, so these numbers and layouts
 * never change. Its keeper holds the server's ends, so that either can die and come back.
 *
 * On the control socket each packet is a GatewayMessage, cut short after its body. On the log socket each is one entry
 * as a JSON object, or a piece of the gateway's standard error.
 */
#pragma once

#include <stdatomic.h>

#include "base/core.h"

enum {
    GATEWAY_BODY_MAX = 2048,
    GATEWAY_ENTRY_MAX = 16 * 1024,
    GATEWAY_CONFIG_MAX = 32 * 1024 * 1024,
    GATEWAY_DNS_SERVERS_MAX = 3,
    GATEWAY_CONNECTIONS_MAX = 8192, /* that an operator can allow */
};

typedef enum {
    /* From the gateway. */
    GATEWAY_HELLO = 1,      /* it has just started, and has dropped whatever was waiting */
    GATEWAY_CONFIGURED = 2, /* the body is empty, or says why it now denies everything */
    GATEWAY_SIGN = 3,       /* a name, a zero byte, and a public key in DER */
    /* From the server. */
    GATEWAY_CONFIGURE = 4,   /* with two sealed files: the configuration in JSON (config.c), and the anchors */
    GATEWAY_CERTIFICATE = 5, /* in DER, or empty */
} GatewayMessageType;

typedef struct {
    uint32_t type;
    uint32_t size;
    uint64_t serial; /* an answer repeats it */
    char body[GATEWAY_BODY_MAX];
} GatewayMessage;

#define GATEWAY_HEAD_SIZE offsetof(GatewayMessage, body)

/* The anchors are the authorities that upstream certificates are verified by. Each is this, and then its DER. */
typedef struct {
    uint32_t subject_hash;
    uint32_t size;
} AnchorHead;

/* In a file that the gateway maps and the server reads. */
typedef struct {
    _Atomic uint64_t bytes_sent, bytes_received, connections, denied, open_connections, open_udp_flows;
} GatewayCounters;
