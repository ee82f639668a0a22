/* Host names in one spelling: lowercase ASCII, with IDN labels as xn--, and no trailing dot. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    HOST_NAME_LENGTH_MAX = 253,
};

/* Empty means none. */
typedef struct {
    char text[HOST_NAME_LENGTH_MAX + 1];
} HostName;

/* For a name from the wire, which is ASCII. False for anything that a resolver might read as an address. */
bool host_name_parse(Bytes text, HostName *name);
/* For a name that a person typed. */
int host_name_parse_typed(const char *text, HostName *name, Error *err);

/* True for the names below the domain, at any depth, and not for the domain itself. */
bool host_name_is_below(const char *name, const char *domain);
