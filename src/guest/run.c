#include "guest/run.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/boot.h"

enum {
    DEPTH_MAX = 8,
    DIRECTORIES_MAX = 1024,
};

static bool is_directory(int root, const char *path, struct stat *status)
{
    return fstatat(root, path, status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status->st_mode);
}

/* Parents come first. The agent's own are left out. */
static void list_below(int root, const char *directory, int depth, Strings *paths)
{
    AUTO_STRINGS Strings names = {0};
    struct stat status;

    directory_list(root, directory, &names, &(Error){0});
    for (size_t i = 0; i < names.count && depth < DEPTH_MAX && paths->count < DIRECTORIES_MAX; i++) {
        AUTO(free) char *path = text_printf("%s/%s", directory, names.items[i]);

        if (is_directory(root, path, &status) && !text_equal(path, "run/berth") && !text_equal(path, "run/lock")) {
            strings_add(paths, path);
            list_below(root, path, depth + 1, paths);
        }
    }
}

void run_seed(void)
{
    AUTO_STRINGS Strings paths = {0};
    struct stat status;

    list_below(boot_disks()->image, "run", 0, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];

        if (is_directory(boot_disks()->image, path, &status) && mkdir(path, 0) == 0 &&
            chown(path, status.st_uid, status.st_gid) == 0)
            chmod(path, status.st_mode);
    }
}

int run_export(Sender *sender, Error *err)
{
    AUTO_STRINGS Strings paths = {0};
    struct stat now, then;

    list_below(AT_FDCWD, "run", 0, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];

        if (!is_directory(AT_FDCWD, path, &now) ||
            (is_directory(boot_disks()->image, path, &then) && now.st_mode == then.st_mode &&
             now.st_uid == then.st_uid && now.st_gid == then.st_gid))
            continue;
        if (sender_add(sender, path, path, &now, 0, err) < 0)
            return -1;
    }
    return 0;
}
