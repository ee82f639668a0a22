/*
 * `berth bench` measures what Berth adds to the VMM. Each group of rows sets its contenders up, has them take turns,
 * and reports each beside its baseline.
 *
 *   starts.c  freezes.c  transfers.c  gateways.c  footprint.c  records.c   the groups
 *   rig.c  bare.c  outside.c                                               Berth, and what it is compared with
 */
#pragma once

#include "cli/bench/rig.h"
#include "cli/command.h"

enum {
    ROUNDS_MAX = 1000,
    CROWD_MAX = 20,
};

/* The size of each job. */
typedef struct {
    uint32_t warm_up_rounds, light_rounds, heavy_rounds;
    uint32_t creates, wakes, forks, idlers; /* at once, and at most CROWD_MAX */
    uint32_t depth;
    uint32_t small_guest_mib, large_guest_mib, written_mib, transfer_mib;
    uint32_t requests;
    uint32_t few_records, many_records;
    int64_t idle_time;
    bool is_judged; /* the goals are for these sizes */
} Scale;

typedef struct {
    Scale scale;
    Rig rig;
    Strings server_options;
    char *nginx; /* or null */
    bool has_reflinks;
    json_t *rows;
} Bench;

/* One measurement, with whatever must come before and after it. */
typedef int Trial(void *context, double *value, Error *err);

typedef struct {
    Trial *trial;
    void *context;
    size_t count;
    double samples[ROUNDS_MAX];
} Contender;

/* Each round starts with another one, so that none always follows the same one's cleaning up. */
int take_turns(const Bench *bench, uint32_t rounds, Contender *contenders, size_t count, Error *err);

/* Runs the task on that many threads, and gives the milliseconds from `since` until the last had finished. */
typedef int Task(void *context, size_t index, Error *err);
int at_once(Task *task, void *context, size_t count, int64_t since, double *elapsed, Error *err);

/* From a reading of clock_monotonic_ns. */
double milliseconds_since(int64_t start);

static inline double per_second(double amount, double milliseconds)
{
    return amount * (double)SECONDS(1) / milliseconds;
}

typedef struct {
    const char *name; /* for programs */
    const char *measure, *baseline, *unit;
    double at_most, at_least; /* of the ratio of the medians, or of the median if there is no baseline; or 0 */
    bool is_rate;             /* more is better */
} Row;

/* `baseline` may be null. */
void report(Bench *bench, const Row *row, const Contender *measured, const Contender *baseline);
void report_skipped(Bench *bench, const char *name, const char *why);
int report_print(const Invocation *invocation, const json_t *machine, json_t *rows, Error *err);

typedef int Group(Bench *bench, Error *err);
Group measure_create, measure_pool, measure_crowds, measure_depth, measure_freezes, measure_command, measure_transfers,
    measure_gateway, measure_footprint, measure_records;
