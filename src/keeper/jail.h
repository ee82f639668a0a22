/*
 * The jail, the same for every VMM.
 *
 * The VMM is the first process of its own PID namespace, with mount, IPC, UTS and cgroup namespaces of its own, in the
 * caller's network namespace. It has its own user, no capabilities, and limits in a cgroup; it loads its own seccomp
 * filter on top of ours. Its root is a read-only tmpfs that holds its program, the files of its one VM, two device
 * nodes, and a tiny /run for its control socket. It can write to its disk and to its next capture, but owns neither,
 * and cannot create a file anywhere that outlasts it.
 */
#pragma once

#include "keeper/cgroup.h"
#include "keeper/protocol.h"

typedef struct {
    Id machine, runtime;
    VmmPlan plan;
    uid_t uid;
    const Cgroups *cgroups;
} JailRequest;

typedef struct {
    pid_t pid;
    int process; /* a pidfd */
    int run;     /* the directory JAIL_RUN */
    int console; /* the VMM's standard output and error */
} Jail;

/* Returns once the VMM has been executed. It dies with the calling process. After a failure, `pid` may still be set. */
int jail_start(const JailRequest *request, Jail *jail, Error *err);

/* For a process that has its own mount namespace, and needs no file. */
int jail_enter_empty_root(Error *err);
