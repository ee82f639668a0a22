/*
 * `berth doctor`. The proofs need a server with other settings than the operator's, and must not disturb theirs. So
 * they get a second data directory, inside the first, with the same kernel, VMM and base image, and a private server.
 */
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/choice.h"
#include "cli/client/interrupt.h"
#include "cli/client/private.h"
#include "cli/commands.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/proofs.h"
#include "cli/setup.h"

#define DIR_DOCTOR "doctor"

enum {
    LEAVE_TIMEOUT = 2 * 60 * 1000,
    LEAVE_PAUSE = 50,
};

static const Option HOST_ONLY_OPTION = {"host-only", 0, NULL, "check the machine, and start no sandbox", NULL};

static Finding check_guest(const Invocation *invocation, Choice *choice)
{
    AUTO_FD int lock = -1;
    Error err;

    if (installation_enter(invocation, false, &err) < 0 ||
        system_template_image(&BASE_SYSTEM_TEMPLATE, &(Id){0}, &err) < 0)
        return finding(GRADE_FAILED, "sudo berth setup", "%s", err.message);
    if ((lock = installation_lock_scratch(&err)) < 0 || choice_make(choice, &err) < 0)
        return finding(GRADE_FAILED,
                       choice->requires_kvm
                           ? "mend virtualization, or turn require-kvm off to try Berth out under emulation"
                           : "sudo berth setup --refresh",
                       "%s", err.message);
    if (!choice->vmm->uses_kvm)
        return finding(GRADE_WARNING, "mend virtualization, then: sudo berth setup --refresh",
                       EMULATION_WARNING " (%s)", buffer_text(&choice->reason));
    return finding(GRADE_OK, NULL, "%s", buffer_text(&choice->reason));
}

static int sweep_machines(void *directory, int monitor_fd, Error *err)
{
    if (fchdir(*(int *)directory) < 0)
        return error_system(err, "enter the doctor's directory");

    AUTO(node_close) Node *node = node_open(&(NodeConfig){.monitor_fd = monitor_fd}, err);

    return node ? node_sweep(node, &(Strings){0}, err) : -1;
}

/* The server of a doctor that was killed may still be deleting its sandboxes, or have left one that was booting. */
static int clear_away(int data_dir, Error *err)
{
    AUTO_FD int old = directory_open(data_dir, DIR_DOCTOR, err);
    Wait wait = wait_for(LEAVE_TIMEOUT);

    while (old >= 0 && local_server_probe(old).presence != SERVER_NONE) {
        if (wait_pause(LEAVE_PAUSE, wait, err) < 0)
            return error_wrap(err, "wait for the doctor's server to stop");
    }
    if (old >= 0 && file_exists(old, DIR_MACHINES) && installation_run_as_server(sweep_machines, &old, err) < 0)
        return -1;
    return tree_remove(data_dir, DIR_DOCTOR, err);
}

/* The operator's server has the same user as the doctor's, and so could put a link in place of either directory. */
static int link_base_image(int data_dir, Error *err)
{
    AUTO_FD int theirs = file_open_beneath(data_dir, DIR_IMAGES, O_RDONLY | O_DIRECTORY, err);
    AUTO_FD int own = theirs < 0 ? -1 : file_open_beneath(AT_FDCWD, DIR_IMAGES, O_RDONLY | O_DIRECTORY, err);
    Id image;

    if (own < 0 || system_template_image(&BASE_SYSTEM_TEMPLATE, &image, err) < 0)
        return -1;
    if (linkat(theirs, image.text, own, image.text, 0) < 0)
        return error_system(err, "link the base image");
    return 0;
}

static int enter_own_directory(const Invocation *own, int data_dir, Error *err)
{
    if (installation_enter(own, true, err) < 0)
        return -1;
    if (rmdir(DIR_PARTS) < 0 || symlink("../" DIR_PARTS, DIR_PARTS) < 0 || link("../" FILE_FINDINGS, FILE_FINDINGS) < 0)
        return error_system(err, "share the installation's parts");
    return link_base_image(data_dir, err) < 0 ? -1 : setup_register(&BASE_SYSTEM_TEMPLATE, err);
}

/* None of the operator's settings is for a server in the doctor's network. */
static void set_variables(void)
{
    AUTO_STRINGS Strings names = {0};

    for (char **entry = environ; *entry; entry++) {
        if (text_after(*entry, "BERTH_"))
            strings_printf(&names, "%.*s", (int)strcspn(*entry, "="), *entry);
    }
    for (size_t i = 0; i < names.count; i++)
        unsetenv(names.items[i]);
    setenv("BERTH_CONFIG", "/dev/null", 1);
    setenv("BERTH_DNS", OUTSIDE_DNS, 1);
    setenv("BERTH_EGRESS_ALLOW_RANGE", OUTSIDE_RANGE, 1);
    setenv("BERTH_UPSTREAM_CA", FILE_OUTSIDE_AUTHORITY, 1);
}

static int prove_on_own_server(Report *report, const Invocation *own, Error *err)
{
    AUTO(outside_close) Outside *outside = interrupts_catch(err) < 0 ? NULL : outside_open(err);
    AUTO_PRIVATE_SERVER PrivateServer server = PRIVATE_SERVER_NONE;
    AUTO_CLIENT Client client = {0};

    if (!outside || client_open_or_serve(&client, &server, own, &(Strings){0}, err) < 0)
        return -1;
    return proofs_run(report, &client, outside, err);
}

static int prove(Report *report, const Choice *choice, Error *err)
{
    AUTO_FD int data_dir = directory_open(AT_FDCWD, ".", err);
    AUTO(free) char *here = getcwd(NULL, 0), *path = text_printf("%s/" DIR_DOCTOR, here ? here : ".");
    AUTO_STRINGS Strings given = {0};
    Error late;

    if (data_dir < 0)
        return -1;
    if (flock(data_dir, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, ERROR_CONFLICT, "another berth doctor is at work here");
    if (clear_away(data_dir, err) < 0)
        return -1;
    STRINGS_ADD(&given, DATA_DIR_OPTION.name, path, VMM_OPTION.name, choice->vmm->name, FIRECRACKER_OPTION.name,
                choice->firecracker ? choice->firecracker : "");
    set_variables();

    Invocation own = {.command = &DOCTOR_COMMAND, .given = given};
    int result = enter_own_directory(&own, data_dir, err) < 0 ? -1 : prove_on_own_server(report, &own, err);

    if (clear_away(data_dir, &late) < 0)
        log_warning("%s is left: %s", path, late.message);
    return result;
}

static int conclude(const Report *report)
{
    const unsigned *counts = report->counts;

    printf("\n%u ok, %u with a warning, %u failed, %u skipped\n", counts[GRADE_OK], counts[GRADE_WARNING],
           counts[GRADE_FAILED], counts[GRADE_SKIPPED]);
    return counts[GRADE_FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int doctor(const Invocation *invocation, Error *err)
{
    AUTO_CHOICE Choice choice = {0};
    Report report = {0};
    bool is_host_only = false;

    if (choice_read_options(&choice, invocation, err) < 0 ||
        option_flag(invocation, &HOST_ONLY_OPTION, &is_host_only, err) < 0 ||
        installation_check_root(invocation, err) < 0)
        return -1;
    checks_run(&report, option_text(invocation, &DATA_DIR_OPTION), choice.requires_kvm);
    if (!is_host_only && !report.counts[GRADE_FAILED])
        report_add(&report, "guest", check_guest(invocation, &choice));
    if (is_host_only || report.counts[GRADE_FAILED])
        proofs_skip(&report, is_host_only ? "--host-only" : "mend what failed first");
    else if (prove(&report, &choice, err) < 0)
        return interrupt_status(error_wrap(err, "cannot make the proofs"));
    return conclude(&report);
}

const Command DOCTOR_COMMAND = {
    .name = "doctor",
    .summary = "Check this machine, and prove Berth's promises on it",
    .details =
        "It needs root, and prints the fix for each failure. The proofs have their own sandboxes, server and network,\n"
        "so they can run beside a server that is in use, and send no packet out. It exits with 1 if anything failed.",
    .options = OPTIONS(&DATA_DIR_OPTION, &VMM_OPTION, &REQUIRE_KVM_OPTION, &FIRECRACKER_OPTION, &HOST_ONLY_OPTION),
    .run = doctor,
};
