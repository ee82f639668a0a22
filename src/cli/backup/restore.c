/* `berth restore`. A backup is unpacked on the side and checked, and only then moved into place. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/backup/format.h"
#include "cli/commands.h"
#include "cli/installation.h"

#define SCRATCH_BACKUP DIR_SCRATCH "/backup"

/* What is in it without a state was left by a restore that did not finish. */
static int check_is_unused(const Invocation *invocation, Error *err)
{
    if (!file_exists(AT_FDCWD, DIR_STATE))
        return 0;
    return error_set(err, ERROR_CONFLICT,
                     "%s has an installation, which is left as it is: move it away, or give --data-dir a new directory",
                     option_text(invocation, &DATA_DIR_OPTION));
}

static int move_into_place(int unpacked, Error *err)
{
    if (!file_exists(unpacked, FILE_RECORDS))
        return error_set(err, ERROR_INVALID, "the backup has no records");
    if (syncfs(unpacked) < 0)
        return error_system(err, "write to the data directory");
    for (const char *const *root = BACKUP_ROOTS; *root; root++) {
        if (tree_remove(AT_FDCWD, *root, err) < 0)
            return -1;
        if (renameat(unpacked, *root, AT_FDCWD, *root) < 0 && errno != ENOENT)
            return error_system(err, "move %s into place", *root);
    }
    return syncfs(unpacked) < 0 ? error_system(err, "write to the data directory") : installation_give_api_key(err);
}

static int unpack(int fd, Error *err)
{
    AUTO_FD int unpacked = -1;

    if (tree_remove(AT_FDCWD, SCRATCH_BACKUP, err) < 0 || directory_make(AT_FDCWD, SCRATCH_BACKUP, 0700, err) < 0 ||
        (unpacked = directory_open(AT_FDCWD, SCRATCH_BACKUP, err)) < 0)
        return -1;

    int result = backup_read(fd, unpacked, err) < 0 ? -1 : move_into_place(unpacked, err);

    tree_remove(AT_FDCWD, SCRATCH_BACKUP, &(Error){0});
    return result;
}

static int restore(const Invocation *invocation, Error *err)
{
    const char *path = invocation->arguments.items[0];
    AUTO_FD int fd =
        text_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : file_open(AT_FDCWD, path, O_RDONLY, 0, err);
    AUTO_FD int lock = -1;

    if (fd < 0 || installation_claim(invocation, err) < 0 || (lock = installation_lock_scratch(err)) < 0 ||
        check_is_unused(invocation, err) < 0)
        return -1;
    if (unpack(fd, err) < 0)
        return error_wrap(err, "cannot restore %s", path);
    log_info("%s is restored, and ready to be served", option_text(invocation, &DATA_DIR_OPTION));
    return EXIT_SUCCESS;
}

const Command RESTORE_COMMAND = {
    .name = "restore",
    .arguments = "FILE",
    .summary = "Make an installation of a backup, or with \"-\" of standard input",
    .details = "It needs root, and a data directory that is new or empty. It takes the place of \"berth setup\".",
    .options = OPTIONS(&DATA_DIR_OPTION),
    .arguments_min = 1,
    .arguments_max = 1,
    .run = restore,
};
