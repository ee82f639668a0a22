#include "keeper/network.h"

#include <net/if.h>

#include <linux/if_tun.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "wire/hardware.h"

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
    return create_tap(&WORKLOAD_LINK, owner, err) < 0 ? -1 : create_tap(&AGENT_LINK, owner, err);
}

/* Nothing listens in the namespace, so any segment but a bare SYN is either a reply or meets no socket. */
int network_load_rules(Error *err)
{
    AUTO_BUFFER Buffer output = {0};
    AUTO(free)
    char *rules = text_printf("table ip berth {\n"
                              "  chain arriving {\n"
                              "    type filter hook prerouting priority 0; policy drop;\n"
                              "    iifname \"%s\" tcp sport %d tcp flags & (syn | ack) != syn accept\n"
                              "    iifname \"%s\" meta l4proto tcp reject with tcp reset\n"
                              "    iifname \"%s\" reject\n"
                              "  }\n"
                              "}\n",
                              AGENT_LINK.name, AGENT_PORT, WORKLOAD_LINK.name, WORKLOAD_LINK.name);

    return program_run(&(Program){ARGV("nft", "-f", "-"), bytes_of_text(rules), &output}, err);
}
