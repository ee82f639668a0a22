/*
 * Gives a request its id, and when it ends, its line in the log and its place in the metrics. These name the route's
 * pattern and never the target, whose path and query can hold a token. It belongs to the connection's thread.
 */
#pragma once

#include "http/exchange.h"

typedef struct {
    const HttpExchange *exchange;
    const char *api;
    int64_t began_at;
} Observation;

/* The id is the client's if that is fit for a log, and is in log_context() until the end. */
Observation observation_begin(HttpExchange *exchange, const char *api);
/* The strings are constants. A null method is any, and a null pattern means that no route was found. */
void observation_end(const Observation *observation, const char *method, const char *pattern);

/* The "api" of requests to a guest's port, whose responses are the guest's own and get no header from here. */
#define GUEST_PORT_API "port"
/* That of an API pod, whose responses are a worker's. The worker takes over the id, and writes the line in the log. */
#define RELAY_API "relay"
