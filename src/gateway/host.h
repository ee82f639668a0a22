/* The host's network, in which the gateway dials. Any thread may call these. */
#pragma once

#include "base/wait.h"
#include "gateway/config.h"

/* Before the gateway is confined. */
int host_open(Error *err);

/* Asks the kernel each time, since addresses come and go. True also if it will not say. */
bool host_has_address(const Address *address);

/* Gives a socket whose connection has begun. */
int host_begin_connection(const Peer *peer, int type, Error *err);
int host_finish_connection(int fd, Wait wait, Error *err);
