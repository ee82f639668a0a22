/* Berth's own HTTP API, a superset of SPACE's. openapi.json describes it. Both handlers fit an HttpServerConfig. */
#pragma once

#include "control/control.h"
#include "http/exchange.h"

/* The context is the Control. */
void native_handle(void *context, HttpExchange *exchange);
void native_refuse(void *context, HttpExchange *exchange, int status, const Error *why);
/* For an API pod. Responds with the error as the request's route would, under the id in log_context(). */
void native_fail(HttpExchange *exchange, const Error *why);
