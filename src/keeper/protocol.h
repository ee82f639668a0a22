/*
 * What the server says to the monitor and to keepers. Each message is one packet of a fixed size.
 *
 * A keeper can be older than the server that talks to it, so its messages and its ending carry a version, and their
 * layout and numbers never change within one.
 */
#pragma once

#include "base/id.h"
#include "vmm/vmm.h"

enum {
    KEEPER_VERSION = 1,
    VCPUS_MAX = 32,
};

typedef enum {
    /* With two descriptors: the keeper's listening socket, and the file for its KeeperEnding. There is no reply. */
    MONITOR_START_KEEPER,
    /* With the unpacker's end of a socket (image/unpacker.h). Only size.disk_mib counts: the largest file it writes. */
    MONITOR_START_UNPACKER,
} MonitorRequestType;

typedef struct {
    uint32_t type;
    Id machine, runtime;
    MachineSize size;
    uint32_t restores;
} MonitorRequest;

/* One request to a connection. The reply carries the descriptors that are named here. */
typedef enum {
    KEEPER_GET_PROCESS = 1, /* a pidfd of the VMM */
    KEEPER_CONNECT_VMM = 2, /* a connection to its control socket */
    KEEPER_MAKE_SOCKET = 3, /* a TCP socket in its network namespace */
    KEEPER_GET_MEMORY = 4,  /* the members of VmmMemory */
    KEEPER_STOP = 5,        /* no reply: the connection closes when all is cleaned up */
    KEEPER_GET_GATEWAY = 6, /* its control socket, its log socket and its counters (gateway/protocol.h) */
    KEEPER_KILL_GATEWAY = 7,
} KeeperRequestType;

typedef struct {
    uint32_t version;
    uint32_t type;
} KeeperRequest;

typedef struct {
    uint32_t version;
    int32_t errnum;
} KeeperReply;

typedef enum {
    KEEPER_RUNNING = 0, /* or killed before it could write anything */
    KEEPER_FAILED = 1,  /* before the VMM ran; the text says why */
    KEEPER_STOPPED = 2,
    KEEPER_VMM_ENDED = 3,
    KEEPER_VMM_OUT_OF_MEMORY = 4,
} KeeperCause;

typedef struct {
    uint32_t version;
    uint32_t cause;
    int32_t status;  /* the VMM's, as wait gives it */
    char text[4084]; /* the end of its output, the guest's console included */
} KeeperEnding;
