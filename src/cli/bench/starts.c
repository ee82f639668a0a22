/* The ways to a new VM, each up to the result of its first command. */
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/bench/bare.h"
#include "cli/bench/bench.h"
#include "cli/bench/calls.h"
#include "cli/client/interrupt.h"
#include "runtime/system_template.h"

#define POOL "/v1/pools/base"
#define POOL_HITS "berth_pool_claims_total{result=\"hit\"}"

enum {
    POOL_PAUSE = 20,
};

typedef struct {
    Rig *rig;
    Blueprint blueprint;
    size_t count;
    Id template;
    Id sandboxes[CROWD_MAX];
} Starts;

/* This also boots the template. */
static int starts_open(Starts *starts, Bench *bench, Error *err)
{
    Id first;

    *starts = (Starts){.rig = &bench->rig, .count = 1, .template = id_of("base")};
    if (api_create(&bench->rig.client, NULL, &first, err) < 0 ||
        blueprint_read(&starts->blueprint, starts->rig, &first, err) < 0)
        return -1;
    return rig_clear(starts->rig, err);
}

static int create_one(void *context, size_t index, Error *err)
{
    Starts *starts = context;
    AUTO_CLIENT Client client = {0};

    if (rig_connect(starts->rig, &client, err) < 0)
        return -1;
    return api_create_and_run(&client, json_pack("{ss}", "template", starts->template.text), &starts->sandboxes[index],
                              err);
}

static int time_creates(void *context, double *elapsed, Error *err)
{
    Starts *starts = context;

    if (at_once(create_one, starts, starts->count, clock_monotonic_ns(), elapsed, err) < 0)
        return -1;
    return rig_clear(starts->rig, err);
}

static int restore_one(void *bares, size_t index, Error *err)
{
    return bare_restore_and_run((Bare *)bares + index, err);
}

static int time_bare_restores(void *context, double *elapsed, Error *err)
{
    const Starts *starts = context;
    AUTO(free) Bare *bares = allocate(starts->count * sizeof *bares);
    int result = 0;

    for (size_t i = 0; result == 0 && i < starts->count; i++)
        result = bare_prepare(&bares[i], &starts->blueprint, err);
    if (result == 0)
        result = at_once(restore_one, bares, starts->count, clock_monotonic_ns(), elapsed, err);
    for (size_t i = 0; i < starts->count; i++)
        bare_close(&bares[i]);
    return result;
}

static int race_bare(Bench *bench, Starts *starts, Trial *trial, const Row *row, Error *err)
{
    Contender pair[] = {{.trial = trial, .context = starts}, {.trial = time_bare_restores, .context = starts}};

    if (take_turns(bench, starts->count > 1 ? bench->scale.heavy_rounds : bench->scale.light_rounds, pair,
                   ARRAY_LEN(pair), err) < 0)
        return -1;
    report(bench, row, &pair[0], &pair[1]);
    return 0;
}

int measure_create(Bench *bench, Error *err)
{
    Starts starts;

    if (starts_open(&starts, bench, err) < 0)
        return -1;
    return race_bare(bench, &starts, time_creates, &(Row){"create", "create", "bare restore", "ms", .at_most = 1.15},
                     err);
}

static int fill_pool(Client *client, Error *err)
{
    AUTO(json_decref) json_t *request = json_pack("{si}", "replicas", 1);
    Wait wait = interruptible(PATIENCE);

    if (client_discard(client_call(client, "PUT", request, err, POOL)) < 0)
        return -1;
    do {
        AUTO(json_decref) json_t *pool = client_call(client, "GET", NULL, err, POOL);

        if (!pool || json_get_number(pool, "ready") > 0)
            return pool ? 0 : -1;
    } while (wait_pause(POOL_PAUSE, wait, err) == 0);
    return error_wrap(err, "wait for the pool");
}

/* Until the server has no VM left, not even one that it had begun for the pool. */
static int empty_pool(Rig *rig, Error *err)
{
    Wait wait = interruptible(PATIENCE);

    if (client_discard(client_call(&rig->client, "DELETE", NULL, err, POOL)) < 0 || rig_clear(rig, err) < 0)
        return -1;
    do {
        AUTO_STRINGS Strings machines = {0};

        if (directory_list(AT_FDCWD, DIR_RIG "/" DIR_MACHINES, &machines, err) < 0)
            return -1;
        if (machines.count == 0)
            return 0;
    } while (wait_pause(POOL_PAUSE, wait, err) == 0);
    return error_wrap(err, "wait for the pool to go");
}

static int time_claim(void *context, double *elapsed, Error *err)
{
    Starts *starts = context;
    Rig *rig = starts->rig;
    double before, after;

    if (rig_metric(rig, POOL_HITS, &before, err) < 0 || fill_pool(&rig->client, err) < 0 ||
        at_once(create_one, starts, 1, clock_monotonic_ns(), elapsed, err) < 0 || empty_pool(rig, err) < 0 ||
        rig_metric(rig, POOL_HITS, &after, err) < 0)
        return -1;
    return after > before ? 0 : error_set(err, ERROR_INTERNAL, "the sandbox did not come from the pool");
}

/* It is warmed as a pool's VM is. */
static int time_bare_resume(void *context, double *elapsed, Error *err)
{
    AUTO(json_decref) json_t *recipe = system_template_recipe(&BASE_SYSTEM_TEMPLATE);
    const char *warm_up = json_get_text(json_object_get(recipe, "config"), "warm_up");
    const Starts *starts = context;
    AUTO_BARE Bare bare = {0};

    if (bare_prepare(&bare, &starts->blueprint, err) < 0 || bare_restore(&bare, err) < 0 ||
        direct_run(bare.network, ARGV("/bin/sh", "-c", warm_up), err) < 0 || direct_freeze(bare.network, err) < 0 ||
        bare.plan.vmm->pause(&bare.control, err) < 0)
        return -1;

    int64_t start = clock_monotonic_ns();

    if (bare.plan.vmm->resume(&bare.control, err) < 0 || direct_greet(bare.network, false, err) < 0 ||
        direct_run(bare.network, ARGV(FIRST_COMMAND), err) < 0)
        return -1;
    *elapsed = milliseconds_since(start);
    return 0;
}

int measure_pool(Bench *bench, Error *err)
{
    Starts starts;
    Contender all[] = {{.trial = time_claim, .context = &starts},
                       {.trial = time_bare_resume, .context = &starts},
                       {.trial = time_bare_restores, .context = &starts}};

    if (starts_open(&starts, bench, err) < 0 ||
        take_turns(bench, bench->scale.light_rounds, all, ARRAY_LEN(all), err) < 0)
        return -1;
    report(bench, &(Row){"pool", "create from a pool", "bare resume", "ms", .at_most = 1.25}, &all[0], &all[1]);
    report(bench, &(Row){"pool_gain", "create from a pool", "bare restore", .unit = "ms"}, &all[0], &all[2]);
    return 0;
}

static int run_in_one(void *context, size_t index, Error *err)
{
    Starts *starts = context;
    AUTO_CLIENT Client client = {0};

    return rig_connect(starts->rig, &client, err) < 0 ||
                   api_run(&client, &starts->sandboxes[index], ARGV(FIRST_COMMAND), err) < 0
               ? -1
               : 0;
}

static int act_on_one(const Starts *starts, size_t index, const char *verb, Error *err)
{
    AUTO_CLIENT Client client = {0};

    return rig_connect(starts->rig, &client, err) < 0 ? -1 : api_act(&client, &starts->sandboxes[index], verb, err);
}

static int suspend_one(void *starts, size_t index, Error *err)
{
    return act_on_one(starts, index, "suspend", err);
}

static int wake_one(void *starts, size_t index, Error *err)
{
    return act_on_one(starts, index, "wake", err) < 0 ? -1 : run_in_one(starts, index, err);
}

static int time_wakes(void *context, double *elapsed, Error *err)
{
    Starts *starts = context;
    double untimed;

    if (at_once(create_one, starts, starts->count, 0, &untimed, err) < 0 ||
        at_once(suspend_one, starts, starts->count, 0, &untimed, err) < 0 ||
        at_once(wake_one, starts, starts->count, clock_monotonic_ns(), elapsed, err) < 0)
        return -1;
    return rig_clear(starts->rig, err);
}

static int time_fork(void *context, double *elapsed, Error *err)
{
    Starts *starts = context;
    Client *client = &starts->rig->client;
    Id parent;

    if (api_create_and_run(client, NULL, &parent, err) < 0)
        return -1;

    int64_t start = clock_monotonic_ns();

    if (api_fork(client, &parent, starts->sandboxes, starts->count, err) < 0 ||
        at_once(run_in_one, starts, starts->count, start, elapsed, err) < 0)
        return -1;
    return rig_clear(starts->rig, err);
}

int measure_crowds(Bench *bench, Error *err)
{
    const struct {
        const char *name, *before, *after;
        Trial *trial;
        uint32_t count;
    } crowds[] = {
        {"creates", "", " creates at once", time_creates, bench->scale.creates},
        {"wakes", "", " wakes at once", time_wakes, bench->scale.wakes},
        {"fork", "a fork into ", "", time_fork, bench->scale.forks},
    };
    Starts starts;

    if (starts_open(&starts, bench, err) < 0)
        return -1;
    FOR_EACH (crowd, crowds) {
        AUTO(free) char *measure = text_printf("%s%u%s", crowd->before, crowd->count, crowd->after);
        AUTO(free) char *baseline = text_printf("%u bare restores", crowd->count);

        starts.count = crowd->count;
        if (race_bare(bench, &starts, crowd->trial, &(Row){crowd->name, measure, baseline, "ms", .at_most = 1.25},
                      err) < 0)
            return -1;
    }
    return 0;
}

/* The sandbox becomes its own descendant, that many forks down. Each generation runs a command. */
static int descend(Client *client, Id *sandbox, uint32_t generations, Error *err)
{
    for (uint32_t i = 0; i < generations; i++) {
        Id parent = *sandbox;

        if (api_fork(client, &parent, sandbox, 1, err) < 0 || api_delete(client, &parent, err) < 0 ||
            api_run(client, sandbox, ARGV(FIRST_COMMAND), err) < 0)
            return -1;
    }
    return 0;
}

int measure_depth(Bench *bench, Error *err)
{
    AUTO(free) char *measure = text_printf("restore at fork depth %u", bench->scale.depth);
    Starts deep = {.rig = &bench->rig, .count = 1}, shallow = deep;
    Contender pair[] = {{.trial = time_creates, .context = &deep}, {.trial = time_creates, .context = &shallow}};
    Client *client = &bench->rig.client;
    Id sandbox;

    if (api_create_and_run(client, NULL, &sandbox, err) < 0 || descend(client, &sandbox, 1, err) < 0 ||
        api_snapshot(client, &sandbox, &shallow.template, err) < 0 ||
        descend(client, &sandbox, bench->scale.depth - 1, err) < 0 ||
        api_snapshot(client, &sandbox, &deep.template, err) < 0 || rig_clear(&bench->rig, err) < 0 ||
        take_turns(bench, bench->scale.light_rounds, pair, ARRAY_LEN(pair), err) < 0)
        return -1;
    report(bench, &(Row){"depth", measure, "at depth 1", "ms", .at_most = 1.2}, &pair[0], &pair[1]);
    return 0;
}
