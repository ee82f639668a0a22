/*
 * Passes one exchange to another server, which is not trusted. Both messages are written afresh from their parsed
 * fields, with framing of our own, so that no two parsers can disagree on where one ends. Bodies stream, both at once,
 * and are never held. A WebSocket upgrade becomes a tunnel; no other is passed on.
 */
#pragma once

#include "http/client.h"
#include "http/exchange.h"

/* The value to pass on, which must last until the next call, or null to leave the header out. */
typedef const char *HeaderFilter(void *context, const char *name, const char *value);

typedef struct {
    HttpClient *upstream; /* serves this exchange only */
    int lifeline;         /* readable once it is gone, or -1 */
    const char *target;
    const char *headers; /* whole lines to add to the request */
    HeaderFilter *filter_request, *filter_response;
    void *context;
} Proxy;

/*
 * Ends early if the client leaves. What the upstream does wrong is ERROR_PROTOCOL, ERROR_CLOSED or ERROR_UNAVAILABLE.
 * After a failure the exchange has either no response yet, or one that will be cut.
 */
int proxy_exchange(HttpExchange *exchange, const Proxy *proxy, Error *err);
