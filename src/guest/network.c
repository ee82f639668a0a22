#include "guest/network.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/socket.h"
#include "base/text.h"
#include "wire/hardware.h"

#define AGENT_INTERFACE "agent"

enum {
    BACKLOG = 1024,
};

static int name_interface(const char *mac, const char *name, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, "/sys/class/net", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        char path[64], found[32];

        TEXT_FORMAT(path, "/sys/class/net/%s/address", names.items[i]);
        if (file_read_text(AT_FDCWD, path, found, sizeof found, err) == 0 && text_equal(found, mac))
            return link_rename(names.items[i], name, err);
    }
    return error_set(err, ERROR_INTERNAL, "no network interface has the address %s", mac);
}

static int move_interface(const char *name, int namespace, Error *err)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
        struct rtattr attribute;
        int namespace;
    } request = {
        .header = {.nlmsg_len = sizeof request, .nlmsg_type = RTM_SETLINK, .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK},
        .link = {.ifi_index = (int)if_nametoindex(name)},
        .attribute = {.rta_len = RTA_LENGTH(sizeof(int)), .rta_type = IFLA_NET_NS_FD},
        .namespace = namespace,
    };

    return link_ask_kernel((Bytes){&request, sizeof request}, "move the agent's interface", err);
}

static int enter(int namespace, Error *err)
{
    return setns(namespace, CLONE_NEWNET) < 0 ? error_system(err, "change network namespace") : 0;
}

static int listen_for_host(Error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(AGENT_PORT)};
    AUTO_FD int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, BACKLOG) < 0)
        return error_system(err, "listen for the host");
    return fd_take(&fd);
}

int network_start(Error *err)
{
    static const char self[] = "/proc/self/ns/net";
    AUTO_FD int workload = file_open(AT_FDCWD, self, O_RDONLY, 0, err);
    AUTO_FD int agent = -1;
    AUTO_FD int listener = -1;

    if (workload < 0)
        return -1;
    if (unshare(CLONE_NEWNET) < 0)
        return error_system(err, "make a network namespace");
    if ((agent = file_open(AT_FDCWD, self, O_RDONLY, 0, err)) < 0 ||
        file_write_text(AT_FDCWD, "/proc/sys/net/ipv6/conf/default/disable_ipv6", err, "1") < 0)
        return -1;

    if (enter(workload, err) < 0 || name_interface(AGENT_LINK.guest.mac, AGENT_INTERFACE, err) < 0 ||
        name_interface(WORKLOAD_LINK.guest.mac, WORKLOAD_INTERFACE, err) < 0 ||
        move_interface(AGENT_INTERFACE, agent, err) < 0 || link_up("lo", err) < 0 ||
        link_configure(WORKLOAD_INTERFACE, &WORKLOAD_LINK.guest, &WORKLOAD_LINK.host, err) < 0 ||
        link_set_default_route(&WORKLOAD_LINK.host, err) < 0)
        return -1;

    /* The socket keeps the namespace alive. */
    if (enter(agent, err) < 0 || (listener = listen_for_host(err)) < 0 ||
        link_configure(AGENT_INTERFACE, &AGENT_LINK.guest, &AGENT_LINK.host, err) < 0 || enter(workload, err) < 0)
        return -1;
    return fd_take(&listener);
}
