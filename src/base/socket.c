#include "base/socket.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

enum {
    UNIX_BACKLOG = 64,
    DELIVERY_PAUSE_MAX = 200,
};

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(PACKET_FDS_MAX * sizeof(int))];
} Ancillary;

int socket_connect(int fd, const void *address, socklen_t size, Wait wait, Error *err)
{
    int failure = connect(fd, address, size) < 0 ? errno : 0;

    if (failure == EINPROGRESS) {
        if (wait_fd(fd, POLLOUT, wait, err) < 0)
            return -1;
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    }
    return failure ? error_errnum(err, failure, "connect") : 0;
}

void socket_set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

static bool is_delivering(int fd)
{
    struct tcp_info info;
    int unacknowledged;

    return ioctl(fd, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged > 0 &&
           getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 && info.tcpi_state != TCP_CLOSE;
}

void socket_wait_delivered(int fd, Wait wait)
{
    for (int64_t pause = 1; is_delivering(fd) && wait_pause(pause, wait, &(Error){0}) == 0;)
        pause = MIN(2 * pause, DELIVERY_PAUSE_MAX);
}

/* Not through the C library, where ThreadSanitizer would take it for a new socket, and a race with the reader. */
void socket_reset(int fd)
{
    syscall(SYS_connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

static int unix_socket(const char *path, int type, struct sockaddr_un *address, Error *err)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (!TEXT_COPY(address->sun_path, path))
        return error_errnum(err, ENAMETOOLONG, "socket %s", path);

    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    return fd < 0 ? error_system(err, "make a socket") : fd;
}

int unix_listen(const char *path, int type, Error *err)
{
    struct sockaddr_un address;
    AUTO_FD int fd = unix_socket(path, type, &address, err);

    if (fd < 0)
        return -1;
    if (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, UNIX_BACKLOG) < 0)
        return error_system(err, "listen on %s", path);
    return fd_take(&fd);
}

int unix_connect(const char *path, int type, Error *err)
{
    struct sockaddr_un address;
    AUTO_FD int fd = unix_socket(path, type, &address, err);

    if (fd < 0)
        return -1;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return error_system(err, "connect to %s", path);
    return fd_take(&fd);
}

void descriptors_close(Descriptors *descriptors)
{
    while (descriptors->count > 0)
        fd_close(&descriptors->fds[--descriptors->count]);
}

static int packet_failed(Error *err)
{
    error_system(err, "exchange a message");
    return err->errnum == EPIPE || err->errnum == ECONNRESET ? error_as(err, ERROR_CLOSED) : -1;
}

int packet_send(int fd, Bytes bytes, const Descriptors *descriptors, Wait wait, Error *err)
{
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes.data, bytes.size}, .msg_iovlen = 1};
    Ancillary ancillary = {.space = {0}};

    if (descriptors && descriptors->count > 0) {
        size_t size = descriptors->count * sizeof(int);

        ancillary.header.cmsg_level = SOL_SOCKET;
        ancillary.header.cmsg_type = SCM_RIGHTS;
        ancillary.header.cmsg_len = (socklen_t)CMSG_LEN(size);
        memcpy(ancillary.space + CMSG_LEN(0), descriptors->fds, size);
        message.msg_control = &ancillary;
        message.msg_controllen = (socklen_t)CMSG_SPACE(size);
    }
    while (sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) {
        if (errno != EAGAIN)
            return packet_failed(err);
        if (wait_fd(fd, POLLOUT, wait, err) < 0)
            return -1;
    }
    return 0;
}

ssize_t packet_receive_some(int fd, void *data, size_t most, Descriptors *descriptors, Wait wait, Error *err)
{
    AUTO_DESCRIPTORS Descriptors received = {0};
    Ancillary ancillary = {.space = {0}};
    struct msghdr message = {.msg_iov = &(struct iovec){data, most},
                             .msg_iovlen = 1,
                             .msg_control = &ancillary,
                             .msg_controllen = sizeof ancillary};
    ssize_t length;

    while ((length = recvmsg(fd, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT)) < 0) {
        if (errno != EAGAIN)
            return packet_failed(err);
        if (wait_fd(fd, POLLIN, wait, err) < 0)
            return -1;
    }
    if (message.msg_controllen > 0 && ancillary.header.cmsg_type == SCM_RIGHTS) {
        received.count = (ancillary.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(received.fds, ancillary.space + CMSG_LEN(0), received.count * sizeof(int));
    }
    if (length == 0)
        return error_set(err, ERROR_CLOSED, "the other end closed the connection");
    if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
        return error_set(err, ERROR_PROTOCOL, "a message is too long, or its descriptors did not fit");
    if (descriptors) {
        *descriptors = received;
        received.count = 0;
    }
    return length;
}

int packet_receive(int fd, void *data, size_t size, Descriptors *descriptors, Wait wait, Error *err)
{
    ssize_t length = packet_receive_some(fd, data, size, descriptors, wait, err);

    if (length < 0 || (size_t)length == size)
        return length < 0 ? -1 : 0;
    if (descriptors)
        descriptors_close(descriptors);
    return error_set(err, ERROR_PROTOCOL, "a message is too short");
}
