/*
 * The server that `berth run` starts where there is none, and shares with every other `berth run`.
 *
 * A client holds FILE_CLIENTS_LOCK shared from before it looks for the server, so one that it finds cannot be leaving.
 * Clients start the server and leave it in turn, under a lock on its log. So one of them starts it, and one of them
 * knows that it is the last, and waits until the server has gone.
 */
#pragma once

#include "cli/client/discovery.h"

typedef struct {
    int data_dir, clients_lock, turn_lock;
    pid_t child;  /* the server, if we started it */
    bool is_used; /* there is a private server, and we are among its clients */
} PrivateServer;

#define PRIVATE_SERVER_NONE ((PrivateServer){.data_dir = -1, .clients_lock = -1, .turn_lock = -1})
#define AUTO_PRIVATE_SERVER __attribute__((cleanup(private_server_leave)))

/*
 * Like client_open, but starts a server if it must. For that it runs the program again through sudo unless it is root,
 * and then does not return. `variables` names what has to survive that, beside the variables of options.
 */
int client_open_or_serve(Client *client, PrivateServer *own, const Invocation *invocation, const Strings *variables,
                         Error *err);
void private_server_leave(PrivateServer *own);
