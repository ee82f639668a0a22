#include <stdio.h>

#include "base/text.h"
#include "cli/bench/bench.h"
#include "cli/listing.h"

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* By nearest rank and with nothing trimmed, from the best sample to the worst. */
static double percentile(const Contender *contender, size_t percent, bool is_rate)
{
    size_t count = contender->count, rank = (count * percent + 99) / 100;
    double sorted[ROUNDS_MAX];

    memcpy(sorted, contender->samples, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare);
    return sorted[is_rate ? count - rank : rank - 1];
}

static json_t *summarize(const Contender *contender, bool is_rate)
{
    json_t *samples = json_array();

    for (size_t i = 0; i < contender->count; i++)
        json_array_append_new(samples, json_real(contender->samples[i]));
    return json_pack("{sf sf so}", "p50", percentile(contender, 50, is_rate), "p99", percentile(contender, 99, is_rate),
                     "samples", samples);
}

static void judge(json_t *json, const Row *row, double figure, bool is_ratio)
{
    bool is_floor = row->at_least > 0;
    double bound = is_floor ? row->at_least : row->at_most;

    if (bound <= 0)
        return;
    json_set(json, "goal", json_pack("{sf sb}", is_floor ? "at_least" : "at_most", bound, "of_ratio", is_ratio));
    json_set(json, "holds", json_boolean(is_floor ? figure >= bound : figure <= bound));
}

void report(Bench *bench, const Row *row, const Contender *measured, const Contender *baseline)
{
    json_t *json = json_pack("{ss ss ss sI so}", "name", row->name, "measure", row->measure, "unit", row->unit,
                             "rounds", (json_int_t)measured->count, "berth", summarize(measured, row->is_rate));
    double figure = percentile(measured, 50, row->is_rate);

    if (baseline) {
        double base = percentile(baseline, 50, row->is_rate);

        json_set(json, "against", json_text(row->baseline));
        json_set(json, "baseline", summarize(baseline, row->is_rate));
        if (text_equal(row->unit, "ms"))
            json_set(json, "added_ms", json_real(figure - base));
        figure /= base;
        json_set(json, "ratio", json_real(figure));
    }
    if (bench->scale.is_judged)
        judge(json, row, figure, baseline != NULL);
    json_array_append_new(bench->rows, json);
}

void report_skipped(Bench *bench, const char *name, const char *why)
{
    json_array_append_new(bench->rows, json_pack("{ss so}", "name", name, "skipped", json_text(why)));
}

static void show_figure(Buffer *cell, const json_t *value)
{
    double figure = json_number_value(value), size = MAX(figure, -figure);

    buffer_printf(cell, "%.*f", size >= 100 ? 0 : size >= 10 ? 1 : 2, figure);
}

static void show_goal(Buffer *cell, const json_t *goal)
{
    const json_t *floor = json_object_get(goal, "at_least");

    buffer_printf(cell, "%s%g%s",
                  floor ? ">=" : "<=", json_number_value(floor ? floor : json_object_get(goal, "at_most")),
                  json_is_true(json_object_get(goal, "of_ratio")) ? "x" : "");
}

static void show_verdict(Buffer *cell, const json_t *holds)
{
    buffer_append_text(cell, json_is_true(holds) ? "yes" : "NO");
}

static const ListingColumn COLUMNS[] = {
    {"MEASURE", "measure", NULL},
    {"UNIT", "unit", NULL},
    {"ROUNDS", "rounds", NULL},
    {"P50", "berth.p50", show_figure},
    {"P99", "berth.p99", show_figure},
    {"BASELINE", "against", NULL},
    {"P50", "baseline.p50", show_figure},
    {"P99", "baseline.p99", show_figure},
    {"ADDED", "added_ms", show_figure},
    {"RATIO", "ratio", show_figure},
    {"GOAL", "goal", show_goal},
    {"HOLDS", "holds", show_verdict},
    {0},
};

static void print_machine(const json_t *machine)
{
    printf("%s, %d CPUs, load %.2f before the run; %s reflinks\n", json_get_text(machine, "processor"),
           (int)json_get_number(machine, "cpus"), json_number_value(json_object_get(machine, "load")),
           json_is_true(json_object_get(machine, "reflinks")) ? "with" : "without");
    printf("%s, %s\n\n", json_get_text(machine, "vmm"),
           json_is_true(json_object_get(machine, "hardware_virtualization")) ? "on KVM" : "emulated");
}

int report_print(const Invocation *invocation, const json_t *machine, json_t *rows, Error *err)
{
    bool is_json = false;

    if (option_flag(invocation, &JSON_OPTION, &is_json, err) < 0)
        return -1;
    if (is_json)
        return listing_print_one(invocation, COLUMNS, json_pack("{sO sO}", "machine", machine, "rows", rows), err);

    json_t *measured = json_array(), *row;
    size_t i;

    print_machine(machine);
    json_array_foreach (rows, i, row) {
        if (json_object_get(row, "skipped"))
            printf("not measured: %s: %s\n", json_get_text(row, "name"), json_get_text(row, "skipped"));
        else
            json_array_append(measured, row);
    }
    return listing_print(invocation, COLUMNS, measured, err);
}
