/* Child processes. Only single-threaded processes run programs: the server never forks. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * Like fork, with new namespaces from `flags`, and born in the version 2 cgroup `cgroup_fd` unless that is -1. The C
 * library is not told, so the child should do little but make system calls and exec. `pidfd` may be null.
 */
pid_t process_clone(uint64_t flags, int cgroup_fd, int *pidfd);

/* Signal masks and ignored signals survive exec. This undoes both. */
void process_reset_signals(void);

/* "exited with status 3" or "was killed by signal 9 (Killed)", from a wait status. */
void process_describe_end(int status, char *text, size_t size);

typedef struct {
    const char *const *argv; /* found in PATH, then in the sbin directories */
    Bytes input;
    Buffer *output; /* collects standard output and error; if null, both go to our standard error */
} Program;

#define ARGV(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Fails unless the program exits with 0. The error quotes the end of what was collected. */
int program_run(const Program *program, Error *err);
