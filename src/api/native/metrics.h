/* The metrics for a listener that asks for no key. The control may be null, in a role that has none. */
#pragma once

#include "control/control.h"
#include "http/exchange.h"

int metrics_respond(Control *control, HttpExchange *exchange, Error *err);
/* A handler for an HttpServer that serves GET /metrics and nothing else. */
void metrics_handle(void *control, HttpExchange *exchange);
