/*
 * What stands in for the internet, on the loopback of the benchmark's own network: a name server, a web server, and
 * nginx as a proxy in front of it that does the gateway's two jobs.
 */
#pragma once

#include <pthread.h>

#include "cli/bench/system.h"

#define OUTSIDE_NAME "origin.test"
#define OUTSIDE_ADDRESS "192.0.2.10"
/* The origin gives what is below /guarded/ only to a request that has this as its bearer token. */
#define OUTSIDE_SECRET "bench-7Qm2xVd9Lk4TzR8wYb1NcH6fJs3GpA5e"
#define FILE_OUTSIDE_AUTHORITY "outside-ca.pem"

enum {
    PORT_ORIGIN = 443,
    PORT_RELAYING = 8443,
    PORT_OPENING = 9443,
};

/* Gives the loopback the address, and writes the certificates. A server reads the authority when it starts. */
int outside_prepare(Error *err);

typedef struct {
    Child origin, proxy;
    int names, stop;
    pthread_t name_server;
    bool serves_names;
} Outside;

#define OUTSIDE_NONE ((Outside){.names = -1, .stop = -1})
#define AUTO_OUTSIDE __attribute__((cleanup(outside_servers_close)))

/* The origin has /open/ and /guarded/, each with "small", and "large" of that size. */
int outside_servers_open(Outside *outside, const char *nginx, size_t large_size, Error *err);
void outside_servers_close(Outside *outside);
