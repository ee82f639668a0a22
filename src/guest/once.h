/* Remembers recent requests by their keys, so that a retried append or rename acts once. Any thread may call these. */
#pragma once

#include "guest/server.h"

/*
 * Runs the handler, unless a request with this key succeeded lately. Then the earlier reply is sent again, after
 * `instead` has run, if it is not null.
 */
int handle_once(Request *request, Handler *handler, Handler *instead, Error *err);
