#include "cli/egress.h"

#include <arpa/nameser.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "http/url.h"

#define RESOLVER_SETTINGS "/etc/resolv.conf"

enum {
    BANDWIDTH_MAX = 1024 * 1024,
};

const Option DNS_OPTION = {"dns", 0, "ADDRESS[:PORT]",
                           "where gateways look names up; may repeat (default: the machine's)", NULL};
const Option UPSTREAM_CA_OPTION = {"upstream-ca", 0, "FILE", "PEM authorities that gateways trust beside the machine's",
                                   NULL};
const Option EGRESS_ALLOW_RANGE_OPTION = {"egress-allow-range", 0, "CIDR",
                                          "open a range that is not public to sandboxes' rules; may repeat", NULL};
const Option EGRESS_DENY_RANGE_OPTION = {"egress-deny-range", 0, "CIDR",
                                         "close a range to sandboxes, whatever else allows it; may repeat", NULL};
const Option EGRESS_CONNECTIONS_OPTION = {"egress-connections", 0, "N", "the most outbound connections of one sandbox",
                                          "1024"};
const Option EGRESS_BANDWIDTH_OPTION = {
    "egress-bandwidth", 0, "MIB", "the most MiB a second that one sandbox sends and receives; 0 for no limit", "256"};

static void read_machines_dns(EgressSettings *settings)
{
    AUTO_BUFFER Buffer text = {0};
    char *position;
    Error missing;

    file_read(AT_FDCWD, RESOLVER_SETTINGS, MIB, &text, &missing);
    for (char *line = strtok_r(buffer_text(&text), "\n", &position);
         line && settings->dns_count < ARRAY_LEN(settings->dns); line = strtok_r(NULL, "\n", &position)) {
        Peer *server = &settings->dns[settings->dns_count];

        line[strcspn(line, "#;")] = '\0';
        server->port = NS_DEFAULTPORT;
        settings->dns_count +=
            text_after(line, "nameserver") && address_parse(text_trim(line + strlen("nameserver")), &server->address);
    }
    if (settings->dns_count == 0)
        log_warning(RESOLVER_SETTINGS " names no DNS server, so sandboxes cannot look up names (--dns)");
}

static int read_dns(const Invocation *invocation, EgressSettings *settings, Error *err)
{
    AUTO_STRINGS Strings servers = {0};

    option_list(invocation, &DNS_OPTION, &servers);
    if (servers.count > ARRAY_LEN(settings->dns))
        return error_set(err, ERROR_INVALID, "--dns takes at most %zu servers", ARRAY_LEN(settings->dns));
    for (size_t i = 0; i < servers.count; i++) {
        Peer *server = &settings->dns[settings->dns_count++];
        uint64_t port = NS_DEFAULTPORT;
        Endpoint endpoint;

        if (!address_parse(servers.items[i], &server->address) &&
            (endpoint_parse(servers.items[i], "53", &endpoint, err) < 0 ||
             !address_parse(endpoint.host, &server->address) || !text_to_number(endpoint.port, UINT16_MAX, &port) ||
             port == 0))
            return error_set(err, ERROR_INVALID,
                             "--dns takes an address and perhaps a port, such as 192.0.2.53:5353, not \"%s\"",
                             servers.items[i]);
        server->port = (uint16_t)port;
    }
    if (servers.count == 0)
        read_machines_dns(settings);
    return 0;
}

static int read_ranges(const Invocation *invocation, const Option *option, Range ranges[PERIMETER_RANGES_MAX],
                       size_t *count, Error *err)
{
    AUTO_STRINGS Strings texts = {0};

    option_list(invocation, option, &texts);
    if (texts.count > PERIMETER_RANGES_MAX)
        return error_set(err, ERROR_INVALID, "--%s takes at most %d ranges", option->name, PERIMETER_RANGES_MAX);
    for (*count = 0; *count < texts.count; ++*count) {
        if (range_parse(texts.items[*count], &ranges[*count], err) < 0)
            return error_wrap(err, "--%s", option->name);
    }
    return 0;
}

int egress_read_options(const Invocation *invocation, EgressSettings *settings, Error *err)
{
    Perimeter *perimeter = &settings->perimeter;

    if (read_dns(invocation, settings, err) < 0 ||
        read_ranges(invocation, &EGRESS_ALLOW_RANGE_OPTION, perimeter->opened, &perimeter->opened_count, err) < 0 ||
        read_ranges(invocation, &EGRESS_DENY_RANGE_OPTION, perimeter->closed, &perimeter->closed_count, err) < 0 ||
        option_number(invocation, &EGRESS_CONNECTIONS_OPTION, 1, GATEWAY_CONNECTIONS_MAX, &settings->connections_max,
                      err) < 0 ||
        option_number(invocation, &EGRESS_BANDWIDTH_OPTION, 0, BANDWIDTH_MAX, &settings->bandwidth_mib, err) < 0)
        return -1;
    return option_authorities(invocation, &UPSTREAM_CA_OPTION, &settings->upstream_ca, err);
}

int egress_protect(EgressSettings *settings, int listener, Error *err)
{
    /* The port is in the same place for both families. */
    struct sockaddr_in6 address = {0};

    if (getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return error_system(err, "read the listener's port");
    settings->perimeter.own_ports[settings->perimeter.own_port_count++] = ntohs(address.sin6_port);
    return 0;
}
