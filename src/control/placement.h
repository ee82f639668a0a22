/*
 * Which worker of a cluster a request goes to. Each call appends live workers (WorkerRecord) to a list, the best first,
 * and may find none. An answer is a hint: the worker itself decides, and says ERROR_ELSEWHERE or ERROR_CAPACITY.
 */
#pragma once

#include "store/fleet.h"

/* Those with room. `template` is as a create names it. A warm VM of the first is counted as taken. */
int placement_for_create(Database *store, const char *tenant, const char *template, Records *workers, Error *err);
/* Its owner alone, if that is live: then this gives 1. Otherwise those that could take it, or say that it is not there.
 */
int placement_for_sandbox(Database *store, const char *sandbox, Records *workers, Error *err);
int placement_for_worker(Database *store, const char *worker, Records *workers, Error *err);
int placement_for_any(Database *store, Records *workers, Error *err);
