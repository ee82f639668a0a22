/* Non-blocking connects, and messages with descriptors over Unix sockets. */
#pragma once

#include <sys/socket.h>

#include "base/wait.h"

enum {
    PACKET_FDS_MAX = 4,
};

int socket_connect(int fd, const void *address, socklen_t size, Wait wait, Error *err);
void socket_set_option(int fd, int level, int name, int value);

/* For TCP. Until the peer has acknowledged all that was written, or the connection or the wait has ended. */
void socket_wait_delivered(int fd, Wait wait);
/* Resets a TCP connection and wakes whoever waits on it, but leaves the descriptor to its owner. */
void socket_reset(int fd);

/* These give a non-blocking descriptor, or -1. */
int unix_listen(const char *path, int type, Error *err);
int unix_connect(const char *path, int type, Error *err);

/* Descriptors that travel with a packet. */
typedef struct {
    int fds[PACKET_FDS_MAX];
    size_t count;
} Descriptors;

#define AUTO_DESCRIPTORS __attribute__((cleanup(descriptors_close)))

void descriptors_close(Descriptors *descriptors);

/* One message on a SOCK_SEQPACKET socket. `descriptors` may be null; the sender keeps its own. */
int packet_send(int fd, Bytes bytes, const Descriptors *descriptors, Wait wait, Error *err);
/* Gives the size of a message that has at most that many bytes. */
ssize_t packet_receive_some(int fd, void *data, size_t most, Descriptors *descriptors, Wait wait, Error *err);
/* A message of another size is ERROR_PROTOCOL, and the end of the connection ERROR_CLOSED. */
int packet_receive(int fd, void *data, size_t size, Descriptors *descriptors, Wait wait, Error *err);
