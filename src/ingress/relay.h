/*
 * Hands a client's request to a port in a sandbox, for every front that has granted it. Berth's own credentials stay
 * behind. If these fail and the exchange has no response yet, the caller gives one in its own protocol.
 */
#pragma once

#include "control/ports.h"
#include "http/exchange.h"

#define TOKEN_HEADER "X-Berth-Token"
#define E2B_TOKEN_HEADER "E2B-Traffic-Access-Token"

/* All may be null. */
typedef struct {
    /*
     * The start of the request's target, which the service does not see. It means that the response shares its origin
     * with the API, so it is kept from that origin's cookies, storage and settings.
     */
    const char *prefix;
    const char *headers;         /* whole lines to add to the request */
    const char *const *withheld; /* more names of headers, which a null ends */
} RelayOptions;

/* The token that the request carries, in any of the places for one, or null. The caller frees it. */
char *ingress_token(const HttpHead *head);

/* As HTTP, or as a WebSocket of the service's own. */
int ingress_relay(HttpExchange *exchange, const PortGrant *grant, const RelayOptions *options, Error *err);
/* Accepts a WebSocket, and carries one TCP connection in it (http/tunnel.h). */
int ingress_tunnel(HttpExchange *exchange, const PortGrant *grant, Error *err);
