#include "policy/address.h"

#include <arpa/inet.h>

#include "base/text.h"

enum {
    ADDRESS_BITS = 128,
    MAPPED_BITS = 96,
    MAPPED_SIZE = MAPPED_BITS / 8,
};

#define IPV4(a, b, c, d, bits)                                  \
    {                                                           \
        {{[10] = 0xff, 0xff, a, b, c, d}}, MAPPED_BITS + (bits) \
    }
#define IPV6(a, b, bits)                                 \
    {                                                    \
        {{(a) >> 8, (a)&0xff, (b) >> 8, (b)&0xff}}, bits \
    }

static const Range MAPPED = IPV4(0, 0, 0, 0, 0);

/* From IANA's registries of special-purpose addresses. The first that matches counts. */
static const struct {
    Range range;
    Scope scope;
} SCOPES[] = {
    {IPV4(0, 0, 0, 0, 8), SCOPE_NONE}, /* Linux connects 0.0.0.0 to loopback */
    {IPV4(10, 0, 0, 0, 8), SCOPE_PRIVATE},
    {IPV4(100, 64, 0, 0, 10), SCOPE_PRIVATE},
    {IPV4(127, 0, 0, 0, 8), SCOPE_PRIVATE},
    {IPV4(168, 63, 129, 16, 32), SCOPE_PRIVATE}, /* Azure's host agent, in a public range */
    {IPV4(169, 254, 0, 0, 16), SCOPE_PRIVATE},
    {IPV4(172, 16, 0, 0, 12), SCOPE_PRIVATE},
    {IPV4(192, 0, 0, 0, 24), SCOPE_PRIVATE},
    {IPV4(192, 0, 2, 0, 24), SCOPE_DOCUMENTATION},
    {IPV4(192, 88, 99, 0, 24), SCOPE_PRIVATE},
    {IPV4(192, 168, 0, 0, 16), SCOPE_PRIVATE},
    {IPV4(198, 18, 0, 0, 15), SCOPE_PRIVATE},
    {IPV4(198, 51, 100, 0, 24), SCOPE_DOCUMENTATION},
    {IPV4(203, 0, 113, 0, 24), SCOPE_DOCUMENTATION},
    {IPV4(224, 0, 0, 0, 4), SCOPE_NONE},
    {IPV4(255, 255, 255, 255, 32), SCOPE_NONE},
    {IPV4(240, 0, 0, 0, 4), SCOPE_PRIVATE},
    {IPV4(0, 0, 0, 0, 0), SCOPE_PUBLIC},
    {IPV6(0, 0, 128), SCOPE_NONE},
    {IPV6(0xff00, 0, 8), SCOPE_NONE},
    {IPV6(0x2001, 0xdb8, 32), SCOPE_DOCUMENTATION},
    {IPV6(0x3fff, 0, 20), SCOPE_DOCUMENTATION},
    {IPV6(0x2001, 0, 23), SCOPE_PRIVATE}, /* this and the next can stand for any IPv4 address */
    {IPV6(0x2002, 0, 16), SCOPE_PRIVATE},
    {IPV6(0x2000, 0, 3), SCOPE_PUBLIC},
};

static Address masked(Address address, unsigned bits)
{
    for (unsigned i = bits / 8; i < sizeof address.bytes; i++)
        address.bytes[i] = (uint8_t)(i == bits / 8 ? address.bytes[i] & 0xff00 >> bits % 8 : 0);
    return address;
}

Address address_of_ipv4(struct in_addr ipv4)
{
    Address address = MAPPED.first;

    memcpy(address.bytes + MAPPED_SIZE, &ipv4, sizeof ipv4);
    return address;
}

bool address_of_socket(const struct sockaddr *socket_address, Address *address)
{
    if (socket_address->sa_family == AF_INET)
        *address = address_of_ipv4(((const struct sockaddr_in *)socket_address)->sin_addr);
    else if (socket_address->sa_family == AF_INET6)
        memcpy(address, &((const struct sockaddr_in6 *)socket_address)->sin6_addr, sizeof *address);
    else
        return false;
    return true;
}

bool address_parse(const char *text, Address *address)
{
    struct in_addr ipv4;

    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, address) == 1;
    *address = address_of_ipv4(ipv4);
    return true;
}

bool address_is_ipv4(const Address *address)
{
    return memcmp(address, &MAPPED.first, MAPPED_SIZE) == 0;
}

struct in_addr address_ipv4(const Address *address)
{
    struct in_addr ipv4;

    memcpy(&ipv4, address->bytes + MAPPED_SIZE, sizeof ipv4);
    return ipv4;
}

AddressText address_text(const Address *address)
{
    bool is_ipv4 = address_is_ipv4(address);
    AddressText result;

    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, address->bytes + (is_ipv4 ? MAPPED_SIZE : 0), result.text,
              sizeof result.text);
    return result;
}

int range_parse(const char *text, Range *range, Error *err)
{
    AUTO(free) char *address = text_duplicate(text);
    char *prefix = strchr(address, '/');
    uint64_t most = strchr(text, ':') ? ADDRESS_BITS : ADDRESS_BITS - MAPPED_BITS, bits = most;

    if (prefix)
        *prefix++ = '\0';
    if (!address_parse(address, &range->first) || (prefix && !text_to_number(prefix, most, &bits)))
        return error_set(err, ERROR_INVALID, "\"%.80s\" is not an address or a range such as 203.0.113.0/24", text);
    range->bits = (unsigned)(ADDRESS_BITS - most + bits);
    range->first = masked(range->first, range->bits);
    return 0;
}

AddressText range_text(const Range *range)
{
    AddressText result;

    TEXT_FORMAT(result.text, "%s/%u", address_text(&range->first).text,
                range->bits - (address_is_ipv4(&range->first) ? MAPPED_BITS : 0));
    return result;
}

bool range_contains(const Range *range, const Address *address)
{
    Address network = masked(*address, range->bits);

    return address_is_ipv4(address) == address_is_ipv4(&range->first) && address_equal(&network, &range->first);
}

Scope address_scope(const Address *address)
{
    FOR_EACH (entry, SCOPES) {
        if (range_contains(&entry->range, address))
            return entry->scope;
    }
    return SCOPE_PRIVATE;
}
