#include "gateway/host.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int routes = -1;

int host_open(Error *err)
{
    routes = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_ROUTE);
    return routes < 0 ? error_system(err, "open the routing table") : 0;
}

/* The kernel has answered by the time that the question is sent. */
bool host_has_address(const Address *address)
{
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        struct in_addr destination;
    } question = {
        .header = {.nlmsg_len = sizeof question, .nlmsg_type = RTM_GETROUTE, .nlmsg_flags = NLM_F_REQUEST},
        .route = {.rtm_family = AF_INET, .rtm_dst_len = 8 * sizeof(struct in_addr)},
        .attribute = {.rta_len = RTA_LENGTH(sizeof(struct in_addr)), .rta_type = RTA_DST},
        .destination = address_ipv4(address),
    };
    struct {
        struct nlmsghdr header;
        union {
            struct rtmsg route;
            int error;
        };
    } answer;

    LOCK(&lock);

    if (send(routes, &question, sizeof question, 0) < 0 || recv(routes, &answer, sizeof answer, 0) != sizeof answer)
        return true;
    if (answer.header.nlmsg_type == NLMSG_ERROR)
        return answer.error != -ENETUNREACH && answer.error != -EHOSTUNREACH;
    return answer.route.rtm_type != RTN_UNICAST;
}

int host_begin_connection(const Peer *peer, int type, Error *err)
{
    bool is_ipv4 = address_is_ipv4(&peer->address);
    struct sockaddr_in ipv4 = {
        .sin_family = AF_INET, .sin_port = htons(peer->port), .sin_addr = address_ipv4(&peer->address)};
    struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(peer->port)};
    AUTO_FD int fd = socket(is_ipv4 ? AF_INET : AF_INET6, type | SOCK_NONBLOCK, 0);

    memcpy(&ipv6.sin6_addr, &peer->address, sizeof ipv6.sin6_addr);
    if (fd < 0 || (connect(fd, is_ipv4 ? (struct sockaddr *)&ipv4 : (struct sockaddr *)&ipv6,
                           is_ipv4 ? sizeof ipv4 : sizeof ipv6) < 0 &&
                   errno != EINPROGRESS))
        return error_system(err, "connect");
    return fd_take(&fd);
}

int host_finish_connection(int fd, Wait wait, Error *err)
{
    int failure = 0;

    if (wait_fd(fd, POLLOUT, wait, err) < 0)
        return error_wrap(err, "connect");
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    return failure ? error_errnum(err, failure, "connect") : 0;
}
