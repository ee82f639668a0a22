/* Time, in milliseconds unless the name says otherwise, and how people write it. */
#pragma once

#include "base/core.h"

#define SECONDS(count) ((int64_t)(count)*1000)
#define MINUTES(count) (SECONDS(count) * 60)
#define HOURS(count) (MINUTES(count) * 60)

/* For deadlines: never steps, and means nothing to another machine or after a reboot. */
int64_t clock_monotonic(void);
int64_t clock_monotonic_ns(void);

/* Since the epoch. */
int64_t clock_wall(void);
int64_t clock_wall_ns(void);

typedef struct {
    char text[40];
} TimeText;

/* RFC 3339, in UTC. */
TimeText time_format(int64_t wall);
bool time_parse(const char *text, int64_t *wall);

/* A positive number and one of the units s, m, h and d, such as "30s" or "1.5m". */
bool duration_parse(const char *text, int64_t *duration);
