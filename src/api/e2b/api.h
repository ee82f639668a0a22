/* The API that E2B's clients speak. docs/e2b.md says what of it works. */
#pragma once

#include "control/control.h"
#include "http/exchange.h"

/* True for the paths of this API, which no other has. */
bool e2b_claims(const HttpHead *head);
void e2b_handle(Control *control, HttpExchange *exchange);

/* True for the two ports that are parts of this API. No request may reach them but through e2b_handle_port. */
bool e2b_claims_port(int port);
/* For a request whose host name has named the sandbox and the port. */
void e2b_handle_port(Control *control, HttpExchange *exchange, const Id *sandbox, int port);

/* For an API pod. Responds with the error as the request's route would. The port is 0 unless the host name has one. */
void e2b_fail(HttpExchange *exchange, int port, const Error *why);
