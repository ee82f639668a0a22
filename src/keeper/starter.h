/*
 * The starter: the keeper's hand in the host's network. A keeper lives in its VM's network and has no privilege left,
 * so it could not start a gateway again. While it is still root it therefore starts this small process, which from then
 * on forks a gateway whenever there is none.
 *
 * The starter is a fresh exec of berth, so it holds nothing of the monitor's memory or environment. It is the first
 * process of its own PID namespace, with an empty root, its own user and its own cgroup, all of which gateways inherit.
 */
#pragma once

#include "base/socket.h"
#include "keeper/cgroup.h"
#include "keeper/network.h"

#define STARTER_NAME "berth-starter"

typedef struct {
    pid_t pid;
    int orders;         /* a socket to it */
    Descriptors server; /* the server's ends: the control socket, the log socket and the counters */
} Starter;

/* For a keeper. `host_network` is the namespace in which the gateway dials. */
int starter_start(const Cgroups *cgroups, int host_network, const GuestSockets *sockets, Starter *starter, Error *err);
/* Returns once the gateway is dead. Another follows. */
int starter_kill_gateway(const Starter *starter, Error *err);
/* Lets the gateway write its last entries, and waits until both have gone. */
void starter_stop(Starter *starter);

/* What berth does when it is run under that name. */
int starter_main(int argc, char **argv);
