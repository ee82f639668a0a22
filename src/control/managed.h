/* A template, a pool or a secret that a Kubernetes resource owns is the controller's alone to change. */
#pragma once

#include "control/control.h"
#include "store/managed.h"

/*
 * Names the tenant that the controller acts for. A worker believes it only from a peer with the cluster's certificate,
 * and an API pod passes on no header with this prefix.
 */
#define CONTROLLER_TENANT_HEADER "Berth-Cluster-Tenant"

/* These are ERROR_CONFLICT, and name the resource to edit instead. */
int managed_check(const Caller *caller, ManagedKind kind, const char *name, Error *err);
int managed_check_tenant(Database *store, const char *tenant, Error *err);
