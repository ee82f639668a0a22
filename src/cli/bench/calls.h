/* What the benchmark asks of a sandbox: through the API, and straight of its agent. */
#pragma once

#include "cli/client/client.h"
#include "wire/frame.h"

#define FIRST_COMMAND "/bin/true"

/* Takes the fields of the request, which may be null. The template is "base" unless they name one. */
int api_create(Client *client, json_t *fields, Id *sandbox, Error *err);
/* That, and then the first command. */
int api_create_and_run(Client *client, json_t *fields, Id *sandbox, Error *err);
int api_act(Client *client, const Id *sandbox, const char *verb, Error *err);
int api_delete(Client *client, const Id *sandbox, Error *err);
int api_snapshot(Client *client, const Id *sandbox, Id *snapshot, Error *err);
int api_fork(Client *client, const Id *parent, Id *children, size_t count, Error *err);
/* A command that must succeed. Gives the size of its stream. */
ssize_t api_run(Client *client, const Id *sandbox, const char *const *argv, Error *err);

/* Reads the rest of a response, and gives its size. */
ssize_t body_discard(HttpClient *connection, Error *err);

/* These reach the agent from its network namespace, and send what a server would. */
int direct_greet(int network, bool is_restored, Error *err);
int direct_freeze(int network, Error *err);
int direct_run(int network, const char *const *argv, Error *err);
