#include "cli/bench/bench.h"

#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/sparse.h"
#include "base/text.h"
#include "cli/bench/calls.h"
#include "cli/bench/outside.h"
#include "cli/choice.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/installation.h"
#include "cli/listing.h"

static const Option ROUNDS_OPTION = {"rounds", 0, "N", "how often to measure a row; a tenth of it for the heavy ones",
                                     "100"};
static const Option QUICK_OPTION = {"quick", 0, NULL, "one round of small jobs, to see that it all works", NULL};
static const Option NGINX_OPTION = {"nginx", 0, "FILE",
                                    "the nginx to compare the gateway with (default: the machine's)", NULL};

static const Scale FULL = {
    .warm_up_rounds = 1,
    .creates = 20,
    .wakes = 10,
    .forks = 10,
    .idlers = 10,
    .depth = 20,
    .small_guest_mib = 512,
    .large_guest_mib = 2048,
    .written_mib = 1024,
    .transfer_mib = 64,
    .requests = 10000,
    .few_records = 1000,
    .many_records = 10000,
    .idle_time = SECONDS(10),
    .is_judged = true,
};

static const Scale QUICK = {
    .light_rounds = 1,
    .heavy_rounds = 1,
    .creates = 2,
    .wakes = 2,
    .forks = 2,
    .idlers = 1,
    .depth = 2,
    .small_guest_mib = 512,
    .large_guest_mib = 1024,
    .written_mib = 8,
    .transfer_mib = 4,
    .requests = 100,
    .few_records = 200,
    .many_records = 400,
};

static const struct {
    const char *name;
    Group *measure;
} GROUPS[] = {
    {"memory", measure_footprint}, /* first, while the server has no freed memory to use again */
    {"create", measure_create},    {"pool", measure_pool},       {"crowds", measure_crowds},
    {"command", measure_command},  {"depth", measure_depth},     {"files", measure_transfers},
    {"gateway", measure_gateway},  {"records", measure_records}, {"freeze", measure_freezes},
};

#define AUTO_BENCH __attribute__((cleanup(bench_close)))

static void bench_close(Bench *bench)
{
    rig_close(&bench->rig);
    strings_free(&bench->server_options);
    free(bench->nginx);
    json_decref(bench->rows);
}

static int check_groups(const Strings *names, Error *err)
{
    AUTO_STRINGS Strings known = {0};
    AUTO_BUFFER Buffer list = {0};

    FOR_EACH (group, GROUPS) {
        strings_add(&known, group->name);
        buffer_printf(&list, " %s", group->name);
    }
    for (size_t i = 0; i < names->count; i++) {
        if (!strings_contain(&known, names->items[i]))
            return error_set(err, ERROR_INVALID, "there is no group \"%s\"; there are:%s", names->items[i],
                             buffer_text(&list));
    }
    return 0;
}

static int read_scale(const Invocation *invocation, Scale *scale, Error *err)
{
    bool is_quick = false;

    *scale = FULL;
    if (option_flag(invocation, &QUICK_OPTION, &is_quick, err) < 0 ||
        option_number(invocation, &ROUNDS_OPTION, 1, ROUNDS_MAX, &scale->light_rounds, err) < 0)
        return -1;
    if (is_quick && option_is_given(invocation, &ROUNDS_OPTION))
        return error_set(err, ERROR_INVALID, "give --quick or --rounds, not both");
    scale->heavy_rounds = (scale->light_rounds + 9) / 10;
    if (is_quick)
        *scale = QUICK;
    return 0;
}

static int read_options(Bench *bench, const Invocation *invocation, Error *err)
{
    AUTO_CHOICE Choice choice = {0};
    Strings *options = &bench->server_options;

    if (check_groups(&invocation->arguments, err) < 0 || read_scale(invocation, &bench->scale, err) < 0 ||
        choice_read_options(&choice, invocation, err) < 0 ||
        option_file(invocation, &NGINX_OPTION, &bench->nginx, err) < 0)
        return -1;
    bench->nginx = bench->nginx ? bench->nginx : realpath("/usr/sbin/nginx", NULL);
    STRINGS_ADD(options, "--dns=" OUTSIDE_ADDRESS, "--egress-allow-range=" OUTSIDE_ADDRESS "/32",
                "--upstream-ca=" FILE_OUTSIDE_AUTHORITY, "--egress-bandwidth=0", "--cache-size=32G");
    strings_printf(options, "--vmm=%s", choice.wanted ? choice.wanted : "auto");
    if (choice.firecracker)
        strings_printf(options, "--firecracker=%s", choice.firecracker);
    if (choice.requires_kvm)
        strings_add(options, "--require-kvm");
    return 0;
}

static int empty_directory(int directory, Error *err)
{
    AUTO_STRINGS Strings names = {0};
    int result = directory_list(directory, ".", &names, err);

    for (size_t i = 0; result == 0 && i < names.count; i++)
        result = tree_remove(directory, names.items[i], err);
    return result;
}

#define AUTO_WORKPLACE __attribute__((cleanup(workplace_leave)))

static void workplace_leave(int *directory)
{
    Error err;

    if (*directory >= 0 && empty_directory(*directory, &err) < 0)
        log_warning("%s", err.message);
    fd_close(directory);
}

/* From here on nothing that we send can leave the machine, and no mount of ours shows on it. */
static int workplace_enter(Error *err)
{
    AUTO_FD int directory = -1;

    if (stand_in_enter_network(OUTSIDE_ADDRESS, err) < 0)
        return -1;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return error_system(err, "make the benchmark's mount namespace");
    if (directory_make(AT_FDCWD, DIR_BENCH, 0700, err) < 0 ||
        (directory = directory_open(AT_FDCWD, DIR_BENCH, err)) < 0)
        return -1;
    if (flock(directory, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, ERROR_CONFLICT, "another benchmark is using this data directory");
    if (fchdir(directory) < 0)
        return error_system(err, "enter " DIR_BENCH);
    return empty_directory(directory, err) < 0 ? -1 : fd_take(&directory);
}

static bool can_share_extents(void)
{
    AUTO_FD int from = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600),
                to = open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

    return sparse_share(from, to);
}

static json_t *describe_processor(void)
{
    char text[4096];
    Error unknown;
    char *line =
        file_read_text(AT_FDCWD, "/proc/cpuinfo", text, sizeof text, &unknown) < 0 ? NULL : strstr(text, "model name");

    if (!line)
        return json_text("an unknown processor");
    line[strcspn(line, "\n")] = '\0';
    return json_text(line + strlen("model name") + strspn(line + strlen("model name"), "\t :"));
}

static json_t *describe_machine(Bench *bench, double load, Error *err)
{
    AUTO(json_decref) json_t *info = client_call(&bench->rig.client, "GET", NULL, err, "/v1/info");

    if (!info)
        return NULL;

    const Vmm *vmm = vmm_of_runtime(json_get_text(json_object_get(info, "vmm"), "runtime"));

    return json_pack("{so si sf sb ss sb}", "processor", describe_processor(), "cpus", get_nprocs(), "load", load,
                     "reflinks", bench->has_reflinks, "vmm", vmm->name, "hardware_virtualization", vmm->uses_kvm);
}

/* A group that fails does not cost the user the others' figures. Gives the exit status. */
static int measure_all(Bench *bench, const Strings *names, Error *err)
{
    int status = EXIT_SUCCESS;

    FOR_EACH (group, GROUPS) {
        if (names->count > 0 && !strings_contain(names, group->name))
            continue;
        log_info("measuring %s...", group->name);
        if (group->measure(bench, err) < 0) {
            report_skipped(bench, group->name, interrupt_signal() ? "interrupted" : err->message);
            status = EXIT_FAILURE;
        }
        if (interrupt_signal())
            return interrupt_status(status);
        if (rig_clear(&bench->rig, err) < 0) {
            log_error("%s", err->message);
            return EXIT_FAILURE;
        }
    }
    return status;
}

/* A new server boots the template in the background, which would get in the way of the first group. */
static int await_first_boot(Rig *rig, Error *err)
{
    return api_create_and_run(&rig->client, NULL, &(Id){0}, err) < 0 ? -1 : rig_clear(rig, err);
}

static int run(const Invocation *invocation, Error *err)
{
    AUTO_WORKPLACE int workplace = -1;
    AUTO_BENCH Bench bench = {.rig = RIG_NONE, .rows = json_array()};
    AUTO(json_decref) json_t *machine = NULL;
    double load = 0;

    getloadavg(&load, 1);
    if (read_options(&bench, invocation, err) < 0 || installation_enter(invocation, false, err) < 0 ||
        interrupts_catch(err) < 0 || (workplace = workplace_enter(err)) < 0 || stand_in_certify(OUTSIDE_NAME, err) < 0)
        return -1;
    bench.has_reflinks = can_share_extents();
    if (rig_open(&bench.rig, &(RigSpec){DIR_RIG, &bench.server_options, 0}, err) < 0 ||
        await_first_boot(&bench.rig, err) < 0 || !(machine = describe_machine(&bench, load, err)))
        return -1;

    int status = measure_all(&bench, &invocation->arguments, err);

    return report_print(invocation, machine, bench.rows, err) < 0 ? -1 : status;
}

const Command BENCH_COMMAND = {
    .name = "bench",
    .arguments = "[GROUP...]",
    .summary = "Measure what Berth adds to the VMM on this machine",
    .details = "It needs root, and runs a server of its own in a network with no way out. Each row is measured beside\n"
               "its baseline, in turns. The groups are memory, create, pool, crowds, command, depth, files, gateway,\n"
               "records and freeze. A goal that is missed does not change the exit status.",
    .arguments_max = SIZE_MAX,
    .options = OPTIONS(&ROUNDS_OPTION, &QUICK_OPTION, &NGINX_OPTION, &JSON_OPTION, &DATA_DIR_OPTION, &VMM_OPTION,
                       &REQUIRE_KVM_OPTION, &FIRECRACKER_OPTION),
    .run = run,
};
