/* `berth backup`. It holds the locks of the server and of setup, so nothing that it reads can change. */
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/backup/format.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "cli/inquiry.h"
#include "cli/installation.h"
#include "store/upkeep.h"

enum {
    SANDBOXES_NAMED = 5,
};

static const Option SKIP_RUNNING_OPTION = {"skip-running", 0, NULL,
                                           "leave out the memory and disk of running and paused sandboxes", NULL};

static int check_is_at_rest(bool skips_running, Error *err)
{
    AUTO_STRINGS Strings sandboxes = {0};
    AUTO_BUFFER Buffer names = {0};

    if (inquire(store_sandboxes_not_at_rest, &sandboxes, err) < 0)
        return -1;
    for (size_t i = 0; skips_running && i < sandboxes.count; i++)
        log_warning("%s is not at rest, so only its record and its snapshots are saved", sandboxes.items[i]);
    if (skips_running || sandboxes.count == 0)
        return 0;
    for (size_t i = 0; i < MIN(sandboxes.count, SANDBOXES_NAMED); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", sandboxes.items[i]);
    if (sandboxes.count > SANDBOXES_NAMED)
        buffer_printf(&names, " and %zu more", sandboxes.count - SANDBOXES_NAMED);
    return error_set(err, ERROR_CONFLICT,
                     "running or paused: %s. Start the server and suspend them (berth suspend), or give --skip-running",
                     buffer_text(&names));
}

/* Of a machine that has ended, the disk is all that its sandbox has. Its memory is only a link into the cache. */
static int list_what_is_left_out(Strings *paths, Error *err)
{
    static const char *const spent[] = {FILE_MEMORY, FILE_STATE, FILE_NEW_MEMORY, FILE_NEW_STATE, FILE_IMAGE};
    AUTO_STRINGS Strings machines = {0}, resting = {0};

    if (inquire(store_machines_at_rest, &resting, err) < 0 ||
        (file_exists(AT_FDCWD, DIR_MACHINES) && directory_list(AT_FDCWD, DIR_MACHINES, &machines, err) < 0))
        return -1;
    STRINGS_ADD(paths, DIR_SNAPSHOTS, FILE_RECORDS "-ballast");
    for (size_t i = 0; i < machines.count; i++) {
        if (!strings_contain(&resting, machines.items[i]))
            strings_printf(paths, DIR_MACHINES "/%s", machines.items[i]);
        FOR_EACH (file, spent)
            strings_printf(paths, DIR_MACHINES "/%s/%s", machines.items[i], *file);
    }
    return 0;
}

static int write_installation(const Invocation *invocation, int fd, Error *err)
{
    AUTO_FD int server_lock = -1, scratch_lock = -1;
    AUTO_STRINGS Strings left_out = {0};
    bool skips_running = false;

    if (option_flag(invocation, &SKIP_RUNNING_OPTION, &skips_running, err) < 0)
        return -1;
    if (file_exists(AT_FDCWD, FILE_WORKER_ID))
        return error_set(err, ERROR_PRECONDITION, "this is a worker of a cluster: back up its database and its bucket");
    if ((server_lock = installation_lock_server(err)) < 0)
        return error_wrap(err, "stop the server first (systemctl stop berth), which ends no sandbox");
    /* Clients take a lock without this file for a server that is starting, and wait. */
    unlink(FILE_SERVER);
    if ((scratch_lock = installation_lock_scratch(err)) < 0 || check_is_at_rest(skips_running, err) < 0 ||
        list_what_is_left_out(&left_out, err) < 0 || (fd != STDOUT_FILENO && interrupts_catch(err) < 0))
        return -1;
    return backup_write(fd, &left_out, err);
}

/* It gets its name only when it is whole. */
static int write_file(const Invocation *invocation, int start, const char *path, Error *err)
{
    AUTO(free) char *draft = text_printf("%s.%d.partial", path, getpid());
    AUTO_FD int fd = -1;

    if (file_exists(start, path))
        return error_set(err, ERROR_CONFLICT, "%s is there already, and is left as it is", path);
    if ((fd = file_open(start, draft, O_WRONLY | O_CREAT | O_EXCL, 0600, err)) < 0)
        return -1;

    int result = write_installation(invocation, fd, err);

    if (result == 0 && (fsync(fd) < 0 || renameat(start, draft, start, path) < 0 || syncfs(fd) < 0))
        result = error_system(err, "write %s", path);
    unlinkat(start, draft, 0);
    return result;
}

static int back_up(const Invocation *invocation, Error *err)
{
    const char *path = invocation->arguments.items[0];
    AUTO_FD int start = file_open(AT_FDCWD, ".", O_PATH, 0, err);
    bool is_output = text_equal(path, "-");

    if (is_output && isatty(STDOUT_FILENO))
        return error_set(err, ERROR_INVALID, "a backup is not for a terminal: name a file, or redirect the output");
    if (start < 0 || installation_enter(invocation, false, err) < 0)
        return -1;
    if ((is_output ? write_installation(invocation, STDOUT_FILENO, err) : write_file(invocation, start, path, err)) < 0)
        return interrupt_status(-1);
    log_info("the backup is whole; it holds the API key and the secrets, so keep it as you keep those");
    return EXIT_SUCCESS;
}

const Command BACKUP_COMMAND = {
    .name = "backup",
    .arguments = "FILE",
    .summary = "Write the whole installation to a file, or with \"-\" to standard output",
    .details =
        "It needs root, and the server stopped. It has the records, keys, secrets, templates, snapshots and runtimes,\n"
        "and every sandbox that is suspended, stopped or failed. It does not have the configuration file.",
    .options = OPTIONS(&DATA_DIR_OPTION, &SKIP_RUNNING_OPTION),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = back_up,
};
