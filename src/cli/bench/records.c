/* Two servers that differ only in how many sandboxes they remember. */
#include "base/text.h"
#include "cli/bench/bench.h"
#include "cli/bench/calls.h"

static int time_create(void *context, double *elapsed, Error *err)
{
    Rig *rig = context;
    int64_t start = clock_monotonic_ns();
    Id sandbox;

    if (api_create_and_run(&rig->client, NULL, &sandbox, err) < 0)
        return -1;
    *elapsed = milliseconds_since(start);
    return api_delete(&rig->client, &sandbox, err);
}

static int time_list(void *context, double *elapsed, Error *err)
{
    Rig *rig = context;
    int64_t start = clock_monotonic_ns();
    AUTO(json_decref) json_t *page = client_call(&rig->client, "GET", NULL, err, "/v1/sandboxes");

    *elapsed = milliseconds_since(start);
    if (page && !json_get_text(page, "next_cursor"))
        return error_set(err, ERROR_INTERNAL, "the server lists less than a page of sandboxes");
    return page ? 0 : -1;
}

int measure_records(Bench *bench, Error *err)
{
    static const struct {
        const char *name;
        Trial *trial;
    } calls[] = {{"create", time_create}, {"list", time_list}};
    const Scale *scale = &bench->scale;
    AUTO(free) char *baseline = text_printf("with %u", scale->few_records);
    AUTO_RIG Rig many = RIG_NONE, few = RIG_NONE;
    double booting;

    if (time_create(&bench->rig, &booting, err) < 0 ||
        rig_open(&many, &(RigSpec){"many", &bench->server_options, scale->many_records}, err) < 0 ||
        rig_open(&few, &(RigSpec){"few", &bench->server_options, scale->few_records}, err) < 0)
        return -1;
    FOR_EACH (call, calls) {
        AUTO(free) char *name = text_printf("%s_by_records", call->name);
        AUTO(free) char *measure = text_printf("%s with %u records", call->name, scale->many_records);
        Contender pair[] = {{.trial = call->trial, .context = &many}, {.trial = call->trial, .context = &few}};

        if (take_turns(bench, scale->light_rounds, pair, ARRAY_LEN(pair), err) < 0)
            return -1;
        report(bench, &(Row){name, measure, baseline, "ms", .at_most = 1.2}, &pair[0], &pair[1]);
    }
    return 0;
}
