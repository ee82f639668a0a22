/* Addresses and ranges of both families, and which of them are the public internet. */
#pragma once

#include <netinet/in.h>

#include "base/error.h"

/* IPv4 is kept in its IPv6-mapped form, so that no spelling of an address escapes a range. */
typedef struct {
    uint8_t bytes[16];
} Address;

typedef struct {
    Address address;
    uint16_t port;
} Peer;

typedef struct {
    Address first;
    unsigned bits; /* of all 128 */
} Range;

typedef struct {
    char text[INET6_ADDRSTRLEN + 4];
} AddressText;

/* Dotted decimal or IPv6, and none of the older forms such as "0x7f.1". */
bool address_parse(const char *text, Address *address);
Address address_of_ipv4(struct in_addr ipv4);
/* False unless it is an Internet socket address. */
bool address_of_socket(const struct sockaddr *socket_address, Address *address);
bool address_is_ipv4(const Address *address);
struct in_addr address_ipv4(const Address *address);
AddressText address_text(const Address *address);

static inline bool address_equal(const Address *a, const Address *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* ADDRESS/BITS, or one address. Bits beyond the prefix are cleared. */
int range_parse(const char *text, Range *range, Error *err);
AddressText range_text(const Range *range);
/* An IPv6 range such as ::/0 holds no IPv4 address. */
bool range_contains(const Range *range, const Address *address);

typedef enum {
    SCOPE_PUBLIC,
    SCOPE_DOCUMENTATION, /* public, once the operator opens it */
    SCOPE_PRIVATE,       /* loopback, link-local, private networks, metadata services and the like */
    SCOPE_NONE,          /* not the address of one host */
} Scope;

Scope address_scope(const Address *address);
