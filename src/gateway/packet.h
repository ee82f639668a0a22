/* Packets to the guest in another host's name, which no ordinary socket can send. Any thread may call these. */
#pragma once

#include <netinet/in.h>

#include "base/buffer.h"

/* The two ends of the guest's datagram. */
typedef struct {
    struct sockaddr_in guest, peer;
} Ends;

void packet_reply(const Ends *ends, Bytes payload);
/* Tells the guest's socket at once that nothing is there. */
void packet_refuse(const Ends *ends);
