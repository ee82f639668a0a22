/* A few threads that work through one list, since a bucket answers many requests in the time of one. */
#pragma once

#include "base/thread.h"

typedef struct Crew Crew;

/* Each member calls it once, and it takes items from the list until there are none, or crew_has_failed. */
typedef int CrewWork(Crew *crew, void *context, Error *err);

/* The caller is a member, and the only one if the process has too many already. Gives the first failure. */
int crew_run(size_t size, CrewWork *work, void *context, Error *err);
bool crew_has_failed(const Crew *crew);
