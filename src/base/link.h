/* Network interfaces in the calling thread's namespace. Both ends of a sandbox's links are set up with these. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* One end of a point-to-point Ethernet link. */
typedef struct {
    const char *address; /* IPv4, in a /30 */
    const char *mac;
} LinkEnd;

int link_up(const char *name, Error *err);
int link_rename(const char *name, const char *new_name, Error *err);
int link_set_mac(const char *name, const char *mac, Error *err);

/* Gives the interface its address, brings it up, and pins its peer's MAC address so that no packet waits for ARP. */
int link_configure(const char *name, const LinkEnd *self, const LinkEnd *peer, Error *err);
int link_set_default_route(const LinkEnd *peer, Error *err);

/* Sends one rtnetlink request that has NLM_F_ACK. */
int link_ask_kernel(Bytes request, const char *doing, Error *err);
