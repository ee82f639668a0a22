/*
 * After its FRAME_OK the host's connection is plain bytes. Each direction ends by itself, as a half-close. If either
 * end is reset, what it sent before is still delivered, and then the other end is reset too.
 */
#include "guest/ports.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/socket.h"
#include "wire/hardware.h"

enum {
    FLOW_SIZE = 32 * 1024,
    CONNECT_TIMEOUT = 20 * 1000,
    LISTENER_PAUSE = 100,       /* between looks for a service that does not listen yet */
    ORPHAN_TIMEOUT = 30 * 1000, /* for a service to take what is left, once the host has gone */
};

enum {
    HOST,
    SERVICE,
    ENDS,
};

/* One end, and what it has sent that the other has yet to take. */
typedef struct {
    int fd;
    bool has_hung_up; /* polling it would never block again */
    bool has_ended;   /* nothing more will be passed on from it */
    size_t start, end;
    char data[FLOW_SIZE];
} End;

typedef struct {
    End ends[ENDS];
    bool is_broken;
    Wait wait;
} Splice;

static int connect_to(const char *address, uint16_t port, Wait wait, Error *err)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    bool is_v6 = inet_pton(AF_INET6, address, &v6.sin6_addr) == 1;
    AUTO_FD int fd = socket(is_v6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    inet_pton(AF_INET, address, &v4.sin_addr);
    if (fd < 0)
        return error_system(err, "make a socket");
    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (socket_connect(fd, is_v6 ? (void *)&v6 : &v4, is_v6 ? sizeof v6 : sizeof v4, wait, err) < 0)
        return -1;
    return fd_take(&fd);
}

static int connect_to_service(const Request *request, uint16_t port, Error *err)
{
    const char *outer = WORKLOAD_LINK.guest.address, *addresses[] = {"127.0.0.1", "::1", outer};
    Wait wait = wait_at_most(request_wait(request), CONNECT_TIMEOUT);

    FOR_EACH (address, addresses) {
        if (frame_number(&request->frame, FIELD_NO_LOOPBACK) && *address != outer)
            continue;

        int fd = connect_to(*address, port, wait, err);

        if (fd >= 0 || err->errnum == EMFILE || err->errnum == ENFILE || err->errnum == ENOMEM)
            return fd;
        if (err->errnum == 0)
            return error_errnum(err, ETIMEDOUT, "connect to port %u", port);
    }
    return error_errnum(err, ECONNREFUSED, "connect to port %u", port);
}

/* A client often starts a service and calls it in one breath. */
static int await_service(const Request *request, uint16_t port, Error *err)
{
    int64_t patience = (int64_t)MIN(frame_number(&request->frame, FIELD_TIMEOUT), CONNECT_TIMEOUT);
    Wait wait = wait_at_most(request_wait(request), patience);
    Error over;
    int fd;

    do
        fd = connect_to_service(request, port, err);
    while (fd < 0 && err->errnum == ECONNREFUSED && !wait_is_over(wait) &&
           wait_pause(LISTENER_PAUSE, wait, &over) == 0);
    return fd;
}

static void give_up_on(Splice *splice, End *from)
{
    splice->is_broken |= !from->has_ended;
    from->has_ended = true;
    from->start = from->end = 0;
}

static void advance(Splice *splice, End *from, const End *to)
{
    if (!from->has_ended && from->start == from->end) {
        ssize_t length = read(from->fd, from->data, sizeof from->data);

        from->start = 0;
        from->end = (size_t)MAX(length, 0);
        from->has_ended = length == 0;
        if (length == 0)
            shutdown(to->fd, SHUT_WR);
        else if (length < 0 && errno != EAGAIN)
            give_up_on(splice, from);
    }
    if (from->start < from->end) {
        ssize_t length = write(to->fd, from->data + from->start, from->end - from->start);

        if (length >= 0)
            from->start += (size_t)length;
        else if (errno != EAGAIN)
            give_up_on(splice, from);
    }
}

static struct pollfd interest(const End *end, const End *other)
{
    short events =
        (short)((!end->has_ended && end->start == end->end ? POLLIN : 0) | (other->start < other->end ? POLLOUT : 0));

    return (struct pollfd){.fd = end->has_hung_up && !events ? -1 : end->fd, .events = events};
}

static int step(Splice *splice, Error *err)
{
    End *host = &splice->ends[HOST], *service = &splice->ends[SERVICE];
    struct pollfd fds[ENDS] = {[HOST] = interest(host, service), [SERVICE] = interest(service, host)};

    if (wait_any(fds, ENDS, splice->wait, err) < 0)
        return -1;
    if (fds[HOST].revents & POLLERR)
        splice->wait = wait_at_most(splice->wait, ORPHAN_TIMEOUT);
    for (size_t i = 0; i < ENDS; i++) {
        End *end = &splice->ends[i], *other = &splice->ends[ENDS - 1 - i];

        if (fds[i].revents & (POLLHUP | POLLERR)) {
            end->has_hung_up = true;
            give_up_on(splice, other);
        }
        advance(splice, end, other);
    }
    return 0;
}

static void carry(int host, int service)
{
    AUTO(free) Splice *splice = allocate(sizeof *splice);
    Error err;

    splice->ends[HOST].fd = host;
    splice->ends[SERVICE].fd = service;
    splice->wait = WAIT_FOREVER;
    while (!splice->ends[HOST].has_ended || !splice->ends[SERVICE].has_ended) {
        if (step(splice, &err) < 0) {
            give_up_on(splice, &splice->ends[HOST]);
            give_up_on(splice, &splice->ends[SERVICE]);
        }
    }
    if (!splice->is_broken)
        return;
    socket_wait_delivered(host, WAIT_FOREVER);
    socket_reset(host);
    socket_wait_delivered(service, wait_at_most(splice->wait, ORPHAN_TIMEOUT));
    socket_reset(service);
}

/* The connection is shut or reset when this returns, so the reply that follows every request goes nowhere. */
int handle_connect(Request *request, Error *err)
{
    uint64_t port = frame_number(&request->frame, FIELD_PORT);

    if (port == 0 || port > UINT16_MAX)
        return error_set(err, ERROR_INVALID, "there is no such port");

    AUTO_FD int service = await_service(request, (uint16_t)port, err);

    if (service < 0 || request_send(request, &request->reply, err) < 0)
        return -1;
    carry(request->fd, service);
    return 0;
}
