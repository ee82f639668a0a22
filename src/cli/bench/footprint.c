/* What one more idle sandbox costs in memory: the difference that several make, divided among them. */
#include "base/file.h"
#include "base/text.h"
#include "cli/bench/bench.h"
#include "cli/bench/calls.h"
#include "cli/client/interrupt.h"
#include "vmm/vmm.h"

enum {
    PROC_FILE_MAX = 16 * 1024 * 1024,
};

/* In KiB. */
typedef struct {
    double berth, kernel, guests;
} Usage;

static int read_proc(pid_t pid, const char *name, Buffer *text, Error *err)
{
    AUTO(free) char *path = text_printf("/proc/%d/%s", pid, name);

    return file_read(AT_FDCWD, path, PROC_FILE_MAX, text, err);
}

static int add_number(const char *text, const char *key, double *sum, Error *err)
{
    uint64_t number;

    if (!text_find_number(text, key, &number))
        return error_set(err, ERROR_INTERNAL, "the kernel does not report \"%s\"", key);
    *sum += (double)number;
    return 0;
}

/* A page that the guest has written is an anonymous one, in the private mapping of its snapshot's memory. */
static int add_guest(pid_t vmm, Usage *usage, Error *err)
{
    AUTO_BUFFER Buffer maps = {0};
    int result = read_proc(vmm, "smaps", &maps, err);

    for (const char *at = buffer_text(&maps); result == 0 && (at = strstr(at, JAIL_FILE(FILE_MEMORY) "\n")); at++)
        result = add_number(at, "Anonymous:", &usage->guests, err);
    return result;
}

static int add_process(pid_t pid, Usage *usage, Error *err)
{
    AUTO_BUFFER Buffer totals = {0};

    return read_proc(pid, "smaps_rollup", &totals, err) < 0
               ? -1
               : add_number(buffer_text(&totals), "Pss:", &usage->berth, err);
}

static int add_kernel(Usage *usage, Error *err)
{
    static const char *const keys[] = {"SUnreclaim:", "KernelStack:", "PageTables:", "Percpu:"};
    AUTO_BUFFER Buffer text = {0};

    if (file_read(AT_FDCWD, "/proc/meminfo", PROC_FILE_MAX, &text, err) < 0)
        return -1;
    FOR_EACH (key, keys) {
        if (add_number(buffer_text(&text), *key, &usage->kernel, err) < 0)
            return -1;
    }
    return 0;
}

static int add_idlers(Bench *bench, uint32_t count, Usage *usage, Error *err)
{
    AUTO_BUFFER Buffer found = {0};
    Id sandbox;

    for (uint32_t i = 0; i < count; i++) {
        if (api_create_and_run(&bench->rig.client, NULL, &sandbox, err) < 0)
            return -1;
    }
    if (wait_pause(bench->scale.idle_time, interruptible(PATIENCE), err) < 0 ||
        descendants_list(bench->rig.server.pid, &found, err) < 0)
        return -1;

    const Descendant *all = (const void *)found.data;

    for (size_t i = 0; i < found.size / sizeof *all; i++) {
        if ((all[i].is_vmm ? add_guest : add_process)(all[i].pid, usage, err) < 0)
            return -1;
    }
    return add_kernel(usage, err);
}

static void report_share(Bench *bench, const Row *row, double kib, uint32_t sandboxes)
{
    report(bench, row, &(Contender){.count = 1, .samples = {kib / KIB / sandboxes}}, NULL);
}

/* The first sandbox brings in what all later ones share. */
int measure_footprint(Bench *bench, Error *err)
{
    uint32_t count = bench->scale.idlers;
    Usage before = {0}, after = {0};

    if (add_idlers(bench, 1, &before, err) < 0 || add_idlers(bench, count, &after, err) < 0)
        return -1;
    report_share(bench, &(Row){"host_memory", "idle sandbox, beyond the VMM", .unit = "MiB", .at_most = 3},
                 after.berth - before.berth, count);
    report_share(bench, &(Row){"kernel_memory", "idle sandbox, in the kernel", .unit = "MiB"},
                 after.kernel - before.kernel, count);
    report_share(bench, &(Row){"guest_memory", "idle sandbox, unshared guest pages", .unit = "MiB", .at_most = 8},
                 after.guests, count + 1);
    return 0;
}
