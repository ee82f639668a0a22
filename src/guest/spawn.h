/* Starts one command as its user, in its own session and cgroup, on pipes or on a terminal. */
#pragma once

#include "guest/account.h"

/* The agent's ends of a command's standard streams: non-blocking, or -1. A terminal is both input and output[0]. */
typedef struct {
    int input;
    int output[2];
    bool is_terminal;
} Streams;

/* All that the child needs, worked out before it exists: after the fork it can only make system calls. */
typedef struct {
    Account account;
    Strings argv, env;
    char *cwd;
    Streams streams;
    int child_fds[3];
} Launch;

#define AUTO_LAUNCH __attribute__((cleanup(launch_free)))

/* From a REQUEST_RUN. Call launch_free even if it fails. */
int launch_prepare(Launch *launch, const Frame *request, Error *err);
void launch_free(Launch *launch);

/* A program that cannot be run says why on standard error, and exits with 127 or 126 as it would in a shell. */
pid_t launch_start(const Launch *launch, int cgroup, Error *err);

void streams_close(Streams *streams);
int terminal_resize(int terminal, const Frame *request, Error *err);
void terminal_end_input(int terminal, bool is_in_line);
