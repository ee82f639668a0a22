/*
 * The gateway: the one way out of a sandbox.
 *
 * The guest's network ends in a namespace with no other link. There the kernel hands every TCP connection and UDP
 * datagram to this process, which decides, and then dials by itself from the host's namespace. No packet is forwarded.
 *
 *   connection.c  finds out what a TCP connection carries, and hands it to relay.c, http1.c or http2.c
 *   passage.c     judges one HTTP request, sets its credentials, and has its response scrubbed by body.c
 *   flow.c        records what was granted, and cuts what a new policy would not grant
 *   dns.c         answers the guest; resolver.c asks upstream, and alone ties names to addresses
 *
 * Each connection has a thread. One more serves UDP, and the first listens to the server. The guest and every upstream
 * are hostile.
 */
#pragma once

/* The descriptors that a gateway is started with. */
enum {
    GATEWAY_FD_LOG = 2,
    GATEWAY_FD_CONTROL,
    GATEWAY_FD_COUNTERS,
    /* These three are in the guest's network namespace. */
    GATEWAY_FD_TCP,
    GATEWAY_FD_UDP,
    GATEWAY_FD_PACKETS, /* a raw socket, to answer UDP in another address's name */
    GATEWAY_FD_END,
};

/* For a process that has no privilege left. It confines itself further, and serves until SIGTERM, which is blocked. */
_Noreturn void gateway_run(void);
