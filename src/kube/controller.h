/*
 * The controller makes the records and the workers follow what Kubernetes holds. It is on the path of no request.
 *
 * While it leads, it mirrors the resources, and on every change makes a pass over them all. A pass compares and does
 * not wait, and what it must remember is in the records (store/managed.h). So a new leader, or the pass after an
 * outage, just goes on. There are no finalizers: what the records say is owned, and nothing asks for, is removed.
 *
 *   controller.c  leading           pass.c  one pass           ownership.c  claiming and removing
 *   templates.c   a Template to a build                        grants.c     a Secret to a secret
 *   pools.c       a WarmPool to a pool, and its bounds         deployments.c  its workers
 *   status.c      conditions                                   workers.c    what only a worker can do
 */
#pragma once

#include <openssl/ssl.h>

#include "kube/client.h"

enum {
    NAMESPACES_MAX = 256, /* each takes two threads, and each grant one */
    GRANTS_MAX = 256,
};

/* One key of a Kubernetes Secret, which is the secret `name` of its namespace's tenant. */
typedef struct {
    char name[129];
    char namespace[64], secret[254], key[254];
} Grant;

typedef struct {
    KubeAccess kubernetes;
    const char *database;
    SSL_CTX *tls; /* towards workers */

    const char *identity;
    const char *home, *release; /* the namespace and the name of Berth's own objects */
    int64_t lease_length;

    Strings namespaces;
    const char *default_namespace;
    Grant grants[GRANTS_MAX];
    size_t grant_count;
    uint32_t workers_max; /* of one namespace's pools */
    uint32_t worker_memory_max_mib;
} ControllerConfig;

/* Until the descriptor is readable. */
int controller_run(const ControllerConfig *config, int stop_fd, Error *err);
