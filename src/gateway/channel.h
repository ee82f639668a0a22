/* The gateway's end of the control socket. One thread receives, and any may send or ask. */
#pragma once

#include "base/socket.h"
#include "gateway/protocol.h"

/* Drops what was sent to an earlier gateway, which may be an old policy, and says hello. */
int channel_open(Error *err);

int channel_send(GatewayMessageType type, uint64_t serial, Bytes body, Error *err);
/* Also hands an answer to the thread that waits for it. */
int channel_receive(GatewayMessage *message, Descriptors *files, Error *err);

/* Asks again from time to time, in case the server died over the question. */
int channel_ask(GatewayMessageType type, Bytes body, GatewayMessage *answer, Wait wait, Error *err);
