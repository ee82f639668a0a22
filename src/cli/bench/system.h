/* The benchmark's own child processes and network namespaces. */
#pragma once

#include "base/wait.h"

enum {
    PATIENCE = 5 * 60 * 1000, /* with any one step, even under emulation */
};

typedef struct {
    char *const *argv, *const *environment;
    const char *log;
    int (*prepare)(const void *context, Error *err); /* runs in the child, or null */
    const void *context;
    int last_signal; /* what it gets when the thread that started it ends, or 0 */
} ChildSpec;

/* Starts zeroed. */
typedef struct {
    pid_t pid;
    int last_signal;
    char log[PATH_MAX];
} Child;

/* It has a session of its own, so that Ctrl-C reaches only us, who end things in order. */
int child_start(Child *child, const ChildSpec *spec, Error *err);
/* Sleeps between two looks for something that the child is to do. Fails with its last words once it has ended. */
int child_pause(Child *child, Wait wait, Error *err);
/* Sends the last signal, and waits for the end. */
void child_stop(Child *child);

typedef struct {
    pid_t pid;
    bool is_vmm;
} Descendant;

/* Appends that process of Berth's and all below it. */
int descendants_list(pid_t first, Buffer *descendants, Error *err);

/* A descriptor of the calling thread's network namespace. */
int namespace_open(Error *err);
/* Takes the calling thread back to the namespace at the end of the scope. */
#define AUTO_RETURN __attribute__((cleanup(namespace_return)))
void namespace_return(int *home);

/* A TCP connection from that namespace. It is transparent, or the rules would take a guest's replies for the gateway.
 */
int namespace_connect(int network, const char *address, uint16_t port, Wait wait, Error *err);
