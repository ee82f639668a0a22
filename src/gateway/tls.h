/* Opening TLS: the gateway is a verifying client to upstream, and then a server to the guest. Any thread may call
 * these. */
#pragma once

#include "gateway/flow.h"

typedef struct {
    HostName name;    /* empty without SNI, or with an address in it */
    Buffer protocols; /* ALPN, as on the wire */
} Hello;

/* Gives 1 for a whole ClientHello, 0 for part of one, and -1 for anything else. */
int tls_read_hello(Bytes start, Hello *hello);

/* Keeps only the versions of HTTP. */
void hello_keep_http(Hello *hello);

/* Upstream must prove that it is the flow's name, or else its address. */
int tls_connect(Flow *flow, const Hello *hello, Error *err);
/* Answers the hello that is still in the guest's input, with the protocol that upstream chose, if it is connected. */
int tls_accept(Flow *flow, Error *err);
/* Refuses that hello with an alert. */
void tls_deny(Flow *flow);

/* Whether ALPN settled on this protocol. */
bool tls_chose(const Side *side, const char *protocol);
