/* Finds the server: by --url, or else in the data directory of the one that runs on this machine. */
#pragma once

#include "cli/client/client.h"
#include "cli/installation.h"

extern const Option URL_OPTION, API_KEY_OPTION, CA_OPTION;

#define CLIENT_OPTIONS &URL_OPTION, &API_KEY_OPTION, &CA_OPTION, &DATA_DIR_OPTION

int client_open(Client *client, const Invocation *invocation, Error *err);

/* A command that does one thing to each of its arguments. A failure is reported, and does not stop the others. */
typedef int ArgumentHandler(Client *client, const Invocation *invocation, const char *argument, Error *err);
int client_for_each(const Invocation *invocation, ArgumentHandler *handle, Error *err);

typedef enum {
    SERVER_NONE,
    SERVER_IN_TRANSIT, /* it is starting or stopping */
    SERVER_PUBLIC,
    SERVER_PRIVATE,
} ServerPresence;

typedef struct {
    ServerPresence presence;
    char url[320];
    char authority_path[PATH_MAX]; /* empty unless it made its own certificate */
} LocalServer;

/* Gives a descriptor of the data directory, which must have been set up. */
int data_dir_open(const Invocation *invocation, Error *err);

LocalServer local_server_probe(int data_dir);
/* The same, but waits while the server is in transit. */
int local_server_find(int data_dir, LocalServer *server, Error *err);
int client_open_local(Client *client, const Invocation *invocation, int data_dir, const LocalServer *server,
                      Error *err);
