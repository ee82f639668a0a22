/* What a worker's installation and its cluster give each other: runtimes and system templates. */
#pragma once

#include "base/id.h"
#include "cli/cluster/settings.h"

/*
 * Publishes `runtime` and this installation's system templates, and fetches the runtimes that the records name. For a
 * worker's start: as root, in the data directory, before there are threads. A child process does the work, so that
 * the key is never in the caller's memory. An outage is ERROR_UNAVAILABLE, and it can be called again.
 */
int cluster_stock(const ClusterSettings *settings, const char *secrets_key_path, const Id *runtime, Error *err);
