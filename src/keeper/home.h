/*
 * The cgroup that keepers, and so all of a sandbox's processes, live in, where that is not the server's. A service
 * manager ends all that is in a service's cgroup when it restarts the service.
 */
#pragma once

#include "base/error.h"

enum {
    HOME_HIERARCHIES_MAX = 4,
};

/* Zeroed, it is no home: keepers stay where the monitor is. */
typedef struct {
    bool has_unified;
    int unified;
    size_t count;
    int tasks[HOME_HIERARCHIES_MAX]; /* in the hierarchies of version 1 */
} Home;

/* `path` is from the root of each hierarchy, and cgroups_open has been given it. */
int home_open(Home *home, const char *path, Error *err);
void home_close(Home *home);

/* Like fork, for a process with one thread. The child is in the home. */
pid_t home_fork(const Home *home);
