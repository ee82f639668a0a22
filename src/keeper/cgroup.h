/*
 * Limits on a VMM's or a gateway's memory, tasks and processor time, in cgroups of version 2 or 1.
 *
 * An installation has one directory below the cgroup that it was started in, and each VM two below that, named by its
 * keeper's process id. The directory belongs to UID_KEEPER, so a keeper can remove its cgroup with no privilege; the
 * limits in it stay root's.
 */
#pragma once

#include "base/error.h"

#define CGROUP_ROOT "/sys/fs/cgroup"
#define CGROUP_HOST_LEAF "berth-host"

enum {
    CGROUP_HIERARCHIES_MAX = 3,
};

typedef struct {
    bool is_unified;
    size_t count;
    int parents[CGROUP_HIERARCHIES_MAX]; /* the installation's directory in each hierarchy */
} Cgroups;

typedef struct {
    uint64_t memory;
    uint32_t tasks, cpu_percent;
} CgroupLimits;

/* The directory of the cgroup that counts this process's memory. */
int cgroup_open_own_memory(Error *err);

/* For the monitor. `name` tells this installation from others. It goes below `home` (home.h), unless that is null. */
int cgroups_open(Cgroups *cgroups, const char *home, const char *name, Error *err);
/* Removes what killed keepers left. */
void cgroups_sweep(const Cgroups *cgroups);
/* Also removes the installation's directory, if no VMM is left in it. */
void cgroups_close(Cgroups *cgroups, const char *name);

typedef enum {
    CGROUP_VMM,
    CGROUP_GATEWAY,
    CGROUP_UNPACKER,
} CgroupRole;

/* For a keeper. A process is born in `unified`, if that is open, and joins the others by writing to `tasks`. */
typedef struct {
    int unified;
    int tasks[CGROUP_HIERARCHIES_MAX];
} CgroupEntry;

#define AUTO_CGROUP_ENTRY __attribute__((cleanup(cgroup_entry_close)))

int cgroup_create(const Cgroups *cgroups, CgroupRole role, const CgroupLimits *limits, CgroupEntry *entry, Error *err);
int cgroup_join(const CgroupEntry *entry, Error *err);
void cgroup_entry_close(CgroupEntry *entry);
bool cgroup_saw_oom_kill(const Cgroups *cgroups, CgroupRole role);
void cgroup_remove(const Cgroups *cgroups);
