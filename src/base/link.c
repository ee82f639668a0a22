#include "base/link.h"

#include <arpa/inet.h>
#include <linux/netlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/ether.h>
#include <sys/ioctl.h>

#include "base/text.h"

static int link_call(int command, void *request, const char *name, Error *err)
{
    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (fd < 0 || ioctl(fd, command, request) < 0)
        return error_system(err, "configure the network interface %s (request %#x)", name, command);
    return 0;
}

static int interface_call(int command, struct ifreq request, const char *name, Error *err)
{
    TEXT_COPY(request.ifr_name, name);
    return link_call(command, &request, name, err);
}

static struct sockaddr ip_address(const char *text)
{
    struct sockaddr_in address = {.sin_family = AF_INET};
    struct sockaddr generic;

    inet_pton(AF_INET, text, &address.sin_addr);
    memcpy(&generic, &address, sizeof generic);
    return generic;
}

static struct sockaddr mac_address(const char *text)
{
    struct sockaddr address = {.sa_family = ARPHRD_ETHER};
    struct ether_addr parsed = {0};

    ether_aton_r(text, &parsed);
    memcpy(address.sa_data, &parsed, sizeof parsed);
    return address;
}

int link_up(const char *name, Error *err)
{
    return interface_call(SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP}, name, err);
}

int link_rename(const char *name, const char *new_name, Error *err)
{
    struct ifreq request = {0};

    TEXT_COPY(request.ifr_newname, new_name);
    return interface_call(SIOCSIFNAME, request, name, err);
}

int link_set_mac(const char *name, const char *mac, Error *err)
{
    return interface_call(SIOCSIFHWADDR, (struct ifreq){.ifr_hwaddr = mac_address(mac)}, name, err);
}

int link_configure(const char *name, const LinkEnd *self, const LinkEnd *peer, Error *err)
{
    struct arpreq neighbour = {
        .arp_pa = ip_address(peer->address), .arp_ha = mac_address(peer->mac), .arp_flags = ATF_PERM | ATF_COM};

    TEXT_COPY(neighbour.arp_dev, name);
    if (interface_call(SIOCSIFADDR, (struct ifreq){.ifr_addr = ip_address(self->address)}, name, err) < 0 ||
        interface_call(SIOCSIFNETMASK, (struct ifreq){.ifr_addr = ip_address("255.255.255.252")}, name, err) < 0 ||
        link_up(name, err) < 0)
        return -1;
    return link_call(SIOCSARP, &neighbour, name, err);
}

int link_set_default_route(const LinkEnd *peer, Error *err)
{
    struct rtentry route = {.rt_dst = ip_address("0.0.0.0"),
                            .rt_genmask = ip_address("0.0.0.0"),
                            .rt_gateway = ip_address(peer->address),
                            .rt_flags = RTF_UP | RTF_GATEWAY};

    return link_call(SIOCADDRT, &route, "of the default route", err);
}

int link_ask_kernel(Bytes request, const char *doing, Error *err)
{
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } reply;
    AUTO_FD int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0 || send(fd, request.data, request.size, 0) < 0 || recv(fd, &reply, sizeof reply, 0) < 0)
        return error_system(err, "%s", doing);
    return reply.result.error ? error_errnum(err, -reply.result.error, "%s", doing) : 0;
}
