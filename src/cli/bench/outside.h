/*
 * What stands in for the internet, on the loopback of the benchmark's own network: a name server, a web server, and
 * nginx as a proxy in front of it that does the gateway's two jobs.
 */
#pragma once

#include "cli/bench/system.h"
#include "cli/stand_in.h"

#define OUTSIDE_NAME "origin.test"
#define OUTSIDE_ADDRESS "192.0.2.10"
/* The origin gives what is below /guarded/ only to a request that has this as its bearer token. */
#define OUTSIDE_SECRET "bench-7Qm2xVd9Lk4TzR8wYb1NcH6fJs3GpA5e"

enum {
    PORT_ORIGIN = 443,
    PORT_RELAYING = 8443,
    PORT_OPENING = 9443,
};

typedef struct {
    Child origin, proxy;
    NameServer *names;
} Outside;

#define AUTO_OUTSIDE __attribute__((cleanup(outside_servers_close)))

/* The origin has /open/ and /guarded/, each with "small", and "large" of that size. */
int outside_servers_open(Outside *outside, const char *nginx, size_t large_size, Error *err);
void outside_servers_close(Outside *outside);
