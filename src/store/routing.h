/* What an API pod asks of the records. It does not know the tenant, and learns no more than where to send a request. */
#pragma once

#include "store/fleet.h"

/* These leave the id alone if there is no such record. */
int store_sandbox_of_session(Database *store, const char *session, Id *sandbox, Error *err);
int store_sandbox_of_operation(Database *store, const char *operation, Id *sandbox, Error *err);
int store_worker_of_build(Database *store, const char *build, Id *worker, Error *err);

/* Appends the ids of the workers whose lease runs: of all, or of those that are not leaving. */
int store_live_worker_ids(Database *store, bool only_staying, Strings *ids, Error *err);
/* The same for their records, always in the same order. */
int store_list_live_workers(Database *store, size_t limit, Records *workers, Error *err);
