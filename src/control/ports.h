/*
 * The way in to a sandbox's TCP ports. A grant says who may reach which port, and is turned into a connection.
 *
 * By a sandbox's name a port is reached with a token, unless it is public, and not at all while it is closed. The
 * record's `ingress` holds that, for one port in "ports" and for all the others in "public". It also has "host_mask",
 * the Host that services get, with ${PORT} for the port; "https_ports", the ports that speak TLS; and "hides_loopback".
 */
#pragma once

#include "control/sessions.h"

enum {
    HOST_MASK_MAX = 300,
};

/* With only the first three set, it is the owner's. */
typedef struct {
    Caller caller;
    Id sandbox;
    uint16_t port;

    Id session; /* it ends with this session */
    bool is_by_name, is_public;
    bool is_outsider; /* it does not reach a service on loopback if the sandbox hides those */
    Id opening;       /* it ends when the port that this operation opened is closed */
} PortGrant;

/* For a request by name, whose token may be null. A token that is missing or wrong is ERROR_UNAUTHORIZED. */
int port_admit(Control *control, const char *sandbox, uint16_t port, const char *token, PortGrant *grant, Error *err);
/* For a session that was authenticated. */
int port_admit_session(Control *control, const SessionRecord *session, PortGrant *grant, Error *err);

/* Opens every port of that sandbox by name, for as long as it exists. */
Token ports_token(const Control *control, const Id *sandbox);

typedef struct PortLink PortLink;

/*
 * It counts as use of the sandbox for as long as it is open. It is reset when its grant ends, and a moment into a
 * pause, a suspend or a stop.
 */
typedef struct {
    int fd;       /* a TCP socket, which leads to the port */
    int lifeline; /* readable once the VM has ended, which the socket does not show */
    bool speaks_tls;
    char host[HOST_MASK_MAX + 1]; /* from the mask, or empty */
    PortLink *link;
} PortConnection;

#define AUTO_PORT_CONNECTION __attribute__((cleanup(port_disconnect)))

/* May wake the sandbox. If nothing listens there, the error's "reason" is "port_not_open". */
int port_connect(const PortGrant *grant, PortConnection *connection, Error *err);
/* Resets the connection. Does nothing to a zeroed one. */
void port_disconnect(PortConnection *connection);

typedef struct {
    uint16_t port;
    bool is_open, is_public;
    int64_t created_at, updated_at;
    Token token; /* of one that is open and private; it lasts until the port is closed */
} Exposure;

/* Both are in force, for open connections too, once the operation has succeeded. */
int port_open(const Caller *caller, const char *sandbox, uint16_t port, bool is_public, const RequestKey *key,
              OperationRecord *operation, Error *err);
int port_close(const Caller *caller, const char *sandbox, uint16_t port, const RequestKey *key,
               OperationRecord *operation, Error *err);

/* Goes through the ports that were ever opened or closed, from the lowest. Start with a zeroed exposure. */
bool exposure_next(const Control *control, const SandboxRecord *record, Exposure *exposure);
