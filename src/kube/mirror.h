/*
 * A copy of one collection of Kubernetes objects, which a thread keeps up to date. It lists them once, and then watches
 * from the list's version. A watch that breaks goes on from the last event or bookmark. It lists again only when the
 * server no longer has the history since then.
 */
#pragma once

#include "base/thread.h"
#include "kube/client.h"

typedef struct Mirror Mirror;

typedef struct {
    const KubeAccess *access;
    Notifier *changed;
    int cancel_fd;
} MirrorConfig;

/* `selector` is a query, such as "labelSelector=a%3Db", or empty. */
Mirror *mirror_start(const MirrorConfig *config, const char *path, const char *selector, Error *err);
/* Once it has been cancelled. */
void mirror_join(Mirror *mirror);

/* The objects by name, which nobody may change. Null until the first list, so that none is taken for deleted. */
json_t *mirror_read(Mirror *mirror);
bool mirror_is_listed(Mirror *mirror);
