/* The web console's files, at / and below /console/. They are the same for everyone, so any thread may serve them. */
#pragma once

#include "http/exchange.h"

/* Ask only once the Host is known not to name a guest's port: the console must never run on a guest's origin. */
bool console_claims(const HttpHead *head);
/* For a request that it claims. */
void console_handle(HttpExchange *exchange);
