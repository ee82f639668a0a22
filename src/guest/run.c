#include "guest/run.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/boot.h"

enum {
    DEPTH_MAX = 8,
    ROOM = 8 * 1024 * 1024,
    ENTRY_COST = 4096,
};

static bool copy_file(const char *path, size_t limit)
{
    AUTO_BUFFER Buffer contents = {0};
    Error ignored;

    return file_read(boot_disks()->image, path, limit, &contents, &ignored) == 0 &&
           file_create(AT_FDCWD, path, buffer_bytes(&contents), 0600, &ignored) == 0;
}

static bool copy_link(const char *path)
{
    char target[PATH_MAX] = {0};

    return readlinkat(boot_disks()->image, path, target, sizeof target - 1) > 0 && symlink(target, path) == 0;
}

static bool copy_one(const char *path, const struct stat *status)
{
    if (S_ISLNK(status->st_mode))
        return copy_link(path);

    bool is_made = S_ISDIR(status->st_mode) ? mkdir(path, 0700) == 0
                                            : S_ISREG(status->st_mode) && copy_file(path, (size_t)status->st_size);

    return is_made && chown(path, status->st_uid, status->st_gid) == 0 && chmod(path, status->st_mode) == 0;
}

static void copy_below(const char *directory, int depth, size_t *room)
{
    AUTO_STRINGS Strings names = {0};
    struct stat status;

    directory_list(boot_disks()->image, directory, &names, &(Error){0});
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *path = text_printf("%s/%s", directory, names.items[i]);

        if (text_equal(path, "run/berth") || fstatat(boot_disks()->image, path, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            (size_t)status.st_size + ENTRY_COST > *room || !copy_one(path, &status))
            continue;
        *room -= (size_t)status.st_size + ENTRY_COST;
        if (S_ISDIR(status.st_mode) && depth < DEPTH_MAX)
            copy_below(path, depth + 1, room);
    }
}

void run_seed(void)
{
    struct stat status;

    if (fstatat(boot_disks()->image, "run", &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
        copy_below("run", 0, &(size_t){ROOM});
}
