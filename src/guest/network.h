/* The guest's two links. */
#pragma once

#include "base/error.h"

#define WORKLOAD_INTERFACE "eth0"

/*
 * Sets up the workload's link, and moves the agent's into a network namespace of its own, where the workload's
 * programs, routes and firewall rules do not reach. Gives the socket that listens there.
 */
int network_start(Error *err);
