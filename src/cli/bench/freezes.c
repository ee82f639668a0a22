/*
 * How long a workload stands still for a snapshot. No client can see that, so it is read from the server's metrics:
 * from asking the guest to freeze until it has answered that it runs again.
 */
#include "base/process.h"
#include "base/text.h"
#include "cli/bench/bare.h"
#include "cli/bench/bench.h"
#include "cli/bench/calls.h"
#include "cli/client/interrupt.h"

#define SNAPSHOTS_TAKEN "berth_operation_duration_seconds_count{action=\"checkpoint\"}"
#define TIME_IN(stage) "berth_operation_stage_duration_seconds_sum{action=\"checkpoint\",stage=\"" stage "\"}"

typedef struct {
    Rig *rig;
    Id sandbox;
} Idler;

static int read_time_frozen(Rig *rig, double *total, Error *err)
{
    static const char *const stages[] = {TIME_IN("freeze"), TIME_IN("capture"), TIME_IN("greeting")};
    double seconds;

    *total = 0;
    FOR_EACH (stage, stages) {
        if (rig_metric(rig, *stage, &seconds, err) < 0)
            return -1;
        *total += seconds * (double)SECONDS(1);
    }
    return 0;
}

/* An operation is counted just after its client has been told that it has ended. */
static int take_counted_snapshot(const Idler *idler, Id *snapshot, Error *err)
{
    Wait wait = interruptible(PATIENCE);
    double before, now;

    if (rig_metric(idler->rig, SNAPSHOTS_TAKEN, &before, err) < 0 ||
        api_snapshot(&idler->rig->client, &idler->sandbox, snapshot, err) < 0)
        return -1;
    do {
        if (wait_pause(1, wait, err) < 0 || rig_metric(idler->rig, SNAPSHOTS_TAKEN, &now, err) < 0)
            return -1;
    } while (now <= before);
    return 0;
}

static int time_frozen(void *context, double *elapsed, Error *err)
{
    const Idler *idler = context;
    double before, after;
    Id snapshot;

    if (read_time_frozen(idler->rig, &before, err) < 0 || take_counted_snapshot(idler, &snapshot, err) < 0 ||
        read_time_frozen(idler->rig, &after, err) < 0)
        return -1;
    if (after <= before)
        return error_set(err, ERROR_INTERNAL, "the server's metrics have no time for the snapshot");
    *elapsed = after - before;
    return client_discard(client_call(&idler->rig->client, "DELETE", NULL, err, "/v1/snapshots/%s", snapshot.text));
}

static int time_whole_snapshot(void *blueprint, double *elapsed, Error *err)
{
    AUTO_BARE Bare bare = {0};

    if (bare_prepare(&bare, blueprint, err) < 0 || bare_restore_and_run(&bare, err) < 0)
        return -1;

    int64_t start = clock_monotonic_ns();

    if (bare.plan.vmm->pause(&bare.control, err) < 0 || bare.plan.vmm->save_whole(&bare.control, err) < 0)
        return -1;
    *elapsed = milliseconds_since(start);
    return 0;
}

static int idler_open(Idler *idler, Rig *rig, uint32_t memory_mib, Error *err)
{
    idler->rig = rig;
    return api_create_and_run(&rig->client, json_pack("{s{si}}", "resources", "memory_mib", memory_mib),
                              &idler->sandbox, err);
}

/* Not zeros, which a suspend would turn into holes. */
static int write_and_sleep(const Idler *idler, uint32_t mib, Error *err)
{
    AUTO(free)
    char *script = text_printf("import os\n"
                               "block = os.urandom(1 << 20)\n"
                               "with open('written', 'wb') as file:\n"
                               "    for _ in range(%u):\n"
                               "        file.write(block)\n",
                               mib);
    Client *client = &idler->rig->client;

    if (api_run(client, &idler->sandbox, ARGV("python3", "-c", script), err) < 0 ||
        api_act(client, &idler->sandbox, "suspend", err) < 0)
        return -1;
    return api_act(client, &idler->sandbox, "wake", err);
}

static int compare_sizes(Bench *bench, Error *err)
{
    const Scale *scale = &bench->scale;
    AUTO(free) char *measure = text_printf("frozen, idle %u MiB guest", scale->large_guest_mib);
    AUTO(free) char *smaller = text_printf("%u MiB guest", scale->small_guest_mib);
    Blueprint blueprint;
    Idler large, small;
    Contender all[] = {{.trial = time_frozen, .context = &large},
                       {.trial = time_whole_snapshot, .context = &blueprint},
                       {.trial = time_frozen, .context = &small}};

    if (idler_open(&large, &bench->rig, scale->large_guest_mib, err) < 0 ||
        blueprint_read(&blueprint, &bench->rig, &large.sandbox, err) < 0 ||
        idler_open(&small, &bench->rig, scale->small_guest_mib, err) < 0 ||
        take_turns(bench, scale->heavy_rounds, all, ARRAY_LEN(all), err) < 0)
        return -1;
    report(bench, &(Row){"frozen", measure, "full snapshot", "ms", .at_most = 0.1}, &all[0], &all[1]);
    report(bench, &(Row){"frozen_by_size", measure, smaller, "ms", .at_most = 1.5}, &all[0], &all[2]);
    return rig_clear(&bench->rig, err);
}

static int compare_disks(Bench *bench, Error *err)
{
    const Scale *scale = &bench->scale;
    AUTO(free) char *measure = text_printf("frozen, %u MiB written", scale->written_mib);
    Idler full, empty;
    Contender pair[] = {{.trial = time_frozen, .context = &full}, {.trial = time_frozen, .context = &empty}};

    if (idler_open(&full, &bench->rig, scale->large_guest_mib, err) < 0 ||
        write_and_sleep(&full, scale->written_mib, err) < 0 ||
        idler_open(&empty, &bench->rig, scale->large_guest_mib, err) < 0 || write_and_sleep(&empty, 0, err) < 0 ||
        take_turns(bench, scale->heavy_rounds, pair, ARRAY_LEN(pair), err) < 0)
        return -1;
    report(bench, &(Row){"frozen_by_disk", measure, "nothing written", "ms", .at_most = bench->has_reflinks ? 2 : 0},
           &pair[0], &pair[1]);
    return 0;
}

int measure_freezes(Bench *bench, Error *err)
{
    return compare_sizes(bench, err) < 0 ? -1 : compare_disks(bench, err);
}
