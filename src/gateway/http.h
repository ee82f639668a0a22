/* The proxies. Each serves a flow to its end, and speaks the same version of HTTP to both sides. */
#pragma once

#include "gateway/flow.h"

void proxy_http1(Flow *flow);
void proxy_http2(Flow *flow);
