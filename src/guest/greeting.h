/*
 * The two requests around a snapshot. The workload is frozen before its memory is captured, and every copy is greeted
 * before it thaws: so no process ever runs with another sandbox's random numbers, name or clock.
 */
#pragma once

#include "guest/server.h"

/* Opens now what a greeting writes to, so that it works whatever the workload has done to the file system. */
int greeting_prepare(Error *err);

Handler handle_greet, handle_freeze, handle_stats;
