/* A VM's network namespace: two taps and no other link, so nothing can leave it whatever the rules say. */
#pragma once

#include "base/error.h"

enum {
    GATEWAY_PORT = 1025,
};

/* Moves the calling process into a new one, with taps that only `owner` can open. */
int network_create(uid_t owner, Error *err);

/* Admits the agent's replies, hands the workload's TCP and UDP to the gateway's sockets, and refuses all else. */
int network_load_rules(Error *err);

/* Where the rules send the guest's traffic, and the way back for UDP. */
typedef struct {
    int tcp, udp, packets;
} GuestSockets;

#define AUTO_GUEST_SOCKETS __attribute__((cleanup(guest_sockets_close)))

int guest_sockets_open(GuestSockets *sockets, Error *err);
void guest_sockets_close(GuestSockets *sockets);
