/*
 * The monitor is the process that stays root. It starts the server as its unprivileged child, starts a keeper whenever
 * the server asks for one, and does nothing else. It has one thread, and reads nothing but the server's requests.
 */
#pragma once

#include "base/error.h"

typedef struct {
    /* Both run in the child: the first, which may be null, still as root. `run` gives the child's exit status. */
    int (*prepare)(void *context, Error *err);
    int (*run)(void *context, int monitor_fd);
    void *context;
    bool restarts;    /* if the child is killed or crashes */
    const char *home; /* the keepers' cgroup (home.h), or null for our own */
    /*
     * If not null, it gets each connection to the socket `renewals`. If it gives true, the child is stopped and started
     * again, and the connection is closed in between.
     */
    bool (*renew)(void *context, int connection);
    int renewals;
} MonitorChild;

/*
 * Runs until the child exits, and gives its exit status. The working directory must be the data directory. SIGINT and
 * SIGTERM are passed on as SIGTERM, which the child starts with blocked; it also gets that if the monitor dies.
 */
int monitor_run(const MonitorChild *child, Error *err);
