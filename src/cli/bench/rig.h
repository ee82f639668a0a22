/*
 * A server of the benchmark's own, on a data directory of its own that shares the installation's large files by hard
 * links. It is a private server, so it deletes its sandboxes and exits when the benchmark does, however that ends.
 */
#pragma once

#include "cli/bench/system.h"
#include "cli/client/client.h"

/* The working directory is DIR_BENCH. The first rig is in DIR_RIG, below it. */
#define DIR_BENCH "bench"
#define DIR_RIG "first"

typedef struct {
    Child server;
    int clients_lock;
    Client client;
    Id image; /* of the template "base" */
} Rig;

#define RIG_NONE ((Rig){.clients_lock = -1})
#define AUTO_RIG __attribute__((cleanup(rig_close)))

typedef struct {
    const char *directory;
    const Strings *options; /* of berth serve */
    uint32_t records;       /* how many suspended sandboxes it starts with, which are records and no more */
} RigSpec;

/* Any but the first takes over the first one's booted templates. */
int rig_open(Rig *rig, const RigSpec *spec, Error *err);
void rig_close(Rig *rig);

/* Another client, for another thread. */
int rig_connect(const Rig *rig, Client *client, Error *err);
/* The value of a series such as name{label="value"}, or 0 if it is not there. */
int rig_metric(Rig *rig, const char *series, double *value, Error *err);
/* Deletes all sandboxes that were made through the API. */
int rig_clear(Rig *rig, Error *err);

/* These two are for while the rig runs exactly one VM. The second gives a descriptor of its network namespace. */
int rig_find_vmm(const Rig *rig, pid_t *vmm, Error *err);
int rig_open_network(const Rig *rig, Error *err);
