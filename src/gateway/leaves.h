/* The certificates that the gateway shows to its guest. The key is its own; the server signs. Any thread may ask. */
#pragma once

#include "base/certificate.h"

/* For a host name or an address. */
int leaf_for(const char *name, Identity *leaf, Error *err);
