/* Where a flow is dialled. Each of these leaves the outcome in the flow's verdict and failure. */
#pragma once

#include "gateway/flow.h"

/*
 * For TLS and HTTP, with the name from SNI or Host, or null. An allowed name is looked up and dialled, whatever the
 * guest aimed at. Any other name is never looked up, and then the guest's address must be allowed by itself.
 */
bool route_by_name(Flow *flow, const char *name, Content content);

/* For what names no host. It is judged by the names that the gateway's own lookups have tied to its address. */
bool route_consider_address(Flow *flow, Content content);
bool route_by_address(Flow *flow, Content content);
