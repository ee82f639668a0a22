/* Ports by host name: <port>-<id>.<domain>. Errors have the shape that E2B's clients know. */
#pragma once

#include "control/ports.h"
#include "http/exchange.h"

typedef struct {
    Id sandbox; /* with its prefix */
    uint16_t port;
} PortHost;

/*
 * True if the value of a Host header, which may be null, is a port's name in the domain. Either may have a port, and
 * the host any letter case and a trailing dot.
 */
bool port_host_parse(const char *host, const char *domain, PortHost *parsed);
/* The caller frees it. */
char *port_host_text(const PortHost *host, const char *domain);

/* Admits the request and relays it, or refuses it. */
void ingress_serve(Control *control, HttpExchange *exchange, const PortHost *host);
/* Does nothing if the response has begun. */
void ingress_refuse(HttpExchange *exchange, const Id *sandbox, uint16_t port, const Error *why);
