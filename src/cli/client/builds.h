/* What the commands that make a template share. */
#pragma once

#include "cli/client/client.h"
#include "cli/command.h"

extern const Option START_OPTION, READY_OPTION, READY_TIMEOUT_OPTION;

#define START_OPTIONS &START_OPTION, &READY_OPTION, &READY_TIMEOUT_OPTION

/* Sets "start". */
int put_start(json_t *request, const Invocation *invocation, Error *err);

/* Sends all that can be read from the descriptor. */
int upload_send(Client *client, int fd, Id *upload, Error *err);

/*
 * Posts the request that starts a build, shows the log on standard error, and prints NAME@sha256:DIGEST. An interrupt,
 * which the caller has begun to catch, cancels the build. Gives the exit status, or -1.
 */
int build_run(Client *client, const char *target, const json_t *request, Error *err);
