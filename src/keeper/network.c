#include "keeper/network.h"

#include <net/if.h>

#include <arpa/inet.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/process.h"
#include "base/socket.h"
#include "base/text.h"
#include "wire/hardware.h"

enum {
    BACKLOG = 1024,
};

static int create_tap(const GuestLink *link, uid_t owner, Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, "/dev/net/tun", O_RDWR, 0, err);
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};

    if (fd < 0)
        return -1;
    TEXT_COPY(request.ifr_name, link->name);
    /* It persists because the VMM opens it by name, and ends with the namespace. */
    if (ioctl(fd, TUNSETIFF, &request) < 0 || ioctl(fd, TUNSETOWNER, (unsigned long)owner) < 0 ||
        ioctl(fd, TUNSETPERSIST, 1UL) < 0)
        return error_system(err, "make the tap %s", link->name);
    if (link_set_mac(link->name, link->host.mac, err) < 0)
        return -1;
    return link_configure(link->name, &link->host, &link->guest, err);
}

/* Every address but the guest's becomes this namespace's own. So nothing could be forwarded, even with another link. */
static int claim_all_addresses(Error *err)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        unsigned link;
    } request = {
        .header = {sizeof request, RTM_NEWROUTE, NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE, 0, 0},
        .route = {.rtm_family = AF_INET,
                  .rtm_table = RT_TABLE_MAIN,
                  .rtm_protocol = RTPROT_STATIC,
                  .rtm_scope = RT_SCOPE_HOST,
                  .rtm_type = RTN_LOCAL},
        .attribute = {RTA_LENGTH(sizeof(unsigned)), RTA_OIF},
        .link = if_nametoindex(WORKLOAD_LINK.name),
    };

    return link_ask_kernel((Bytes){&request, sizeof request}, "add the local route", err);
}

int network_create(uid_t owner, Error *err)
{
    if (unshare(CLONE_NEWNET) < 0)
        return error_system(err, "make a network namespace");
    /* These settings are the new namespace's own. It inherits the host's, which may forward. Without the filter on
     * source addresses, forged ARP requests could fill the neighbour table, which all namespaces share. */
    if (file_write_text(AT_FDCWD, "/proc/sys/net/ipv4/ip_forward", err, "0") < 0 ||
        file_write_text(AT_FDCWD, "/proc/sys/net/ipv4/conf/all/rp_filter", err, "1") < 0 ||
        (file_write_text(AT_FDCWD, "/proc/sys/net/ipv6/conf/default/disable_ipv6", err, "1") < 0 &&
         err->errnum != ENOENT))
        return -1;
    if (create_tap(&WORKLOAD_LINK, owner, err) < 0 || create_tap(&AGENT_LINK, owner, err) < 0)
        return -1;
    return claim_all_addresses(err);
}

static int open_transparent(int type, Error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(GATEWAY_PORT)};
    AUTO_FD int fd = socket(AF_INET, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    inet_pton(AF_INET, WORKLOAD_LINK.host.address, &address.sin_addr);
    if (fd < 0 || setsockopt(fd, SOL_IP, IP_TRANSPARENT, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || (type == SOCK_STREAM && listen(fd, BACKLOG) < 0))
        return error_system(err, "open the gateway's socket");
    return fd_take(&fd);
}

int guest_sockets_open(GuestSockets *sockets, Error *err)
{
    if ((sockets->tcp = open_transparent(SOCK_STREAM, err)) < 0 ||
        (sockets->udp = open_transparent(SOCK_DGRAM, err)) < 0)
        return -1;
    socket_set_option(sockets->udp, SOL_IP, IP_RECVORIGDSTADDR, 1);
    sockets->packets = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW);
    return sockets->packets < 0 ? error_system(err, "open the gateway's raw socket") : 0;
}

void guest_sockets_close(GuestSockets *sockets)
{
    fd_close(&sockets->tcp);
    fd_close(&sockets->udp);
    fd_close(&sockets->packets);
}

/*
 * From the agent's tap only replies pass. The workload's TCP and UDP go to the gateway's sockets as they are: there is
 * no NAT, and so no connection tracking, whose table a guest could fill. With no such socket, they are refused like the
 * rest.
 */
int network_load_rules(Error *err)
{
    AUTO_BUFFER Buffer output = {0};
    AUTO(free)
    char *rules = text_printf("table ip berth {\n"
                              "  chain arriving {\n"
                              "    type filter hook prerouting priority mangle; policy drop;\n"
                              "    iifname \"%s\" ip daddr %s tcp sport %d tcp flags & (syn | ack) != syn accept\n"
                              "    iifname \"%s\" ip saddr %s goto leaving\n"
                              "  }\n"
                              "  chain leaving {\n"
                              "    ip daddr %s goto refusing\n"
                              "    meta l4proto tcp tproxy to :%d accept\n"
                              "    meta l4proto udp tproxy to :%d accept\n"
                              "    goto refusing\n"
                              "  }\n"
                              "  chain refusing {\n"
                              "    meta l4proto tcp reject with tcp reset\n"
                              "    reject\n"
                              "  }\n"
                              "}\n",
                              AGENT_LINK.name, AGENT_LINK.host.address, AGENT_PORT, WORKLOAD_LINK.name,
                              WORKLOAD_LINK.guest.address, AGENT_LINK.guest.address, GATEWAY_PORT, GATEWAY_PORT);

    return program_run(&(Program){ARGV("nft", "-f", "-"), bytes_of_text(rules), &output}, err);
}
