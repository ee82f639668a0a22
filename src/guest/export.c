/*
 * The overlay's upper directory says what has changed, and the merged view what it has become. A directory that was
 * replaced or renamed hides what the image has there, so it goes whole.
 *
 * Booting leaves things in the upper directory too: places to mount on, a certificate. The mark notes them, and those
 * that have not been touched since stay out.
 */
#include "guest/export.h"

#include <sys/mount.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/boot.h"
#include "guest/entries.h"

enum {
    DEPTH_MAX = 256,
};

/* A directory in the upper one. It is sent only once it is known to matter. */
typedef struct Level {
    struct Level *parent;
    const char *name;
    bool is_sent;
    int depth;
} Level;

/* Written once, before the steps of a build, and read after them. */
static Strings marked;

static char *fingerprint(const struct stat *status)
{
    return text_printf("%ju %jd.%ld", (uintmax_t)status->st_ino, (intmax_t)status->st_ctim.tv_sec,
                       status->st_ctim.tv_nsec);
}

static char *name_in(const char *directory, const char *name)
{
    return text_printf("%s%s%s", directory, *directory ? "/" : "", name);
}

static int mark_below(const char *directory, int depth, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(boot_disks()->upper, directory, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *name = name_in(directory, names.items[i]);
        struct stat status;

        if (fstatat(boot_disks()->upper, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return error_system(err, "stat %s", name);

        AUTO(free) char *text = fingerprint(&status);

        strings_add(&marked, text);
        if (S_ISDIR(status.st_mode) && depth < DEPTH_MAX && mark_below(name, depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

/* A build's /run is part of its image. And an image with no /lib may yet bring a link of that name. */
static void clear_the_way(void)
{
    struct utsname system;
    char modules[128];

    umount2("/run", MNT_DETACH);
    if (mkdir("/run/lock", 0) == 0)
        chmod("/run/lock", 01777);
    uname(&system);
    TEXT_FORMAT(modules, "/lib/modules/%s", system.release);
    if (fstatat(boot_disks()->image, "lib", &(struct stat){0}, AT_SYMLINK_NOFOLLOW) < 0)
        umount2(modules, MNT_DETACH);
}

int handle_mark(Request *request, Error *err)
{
    (void)request;
    clear_the_way();
    strings_free(&marked);
    return mark_below(".", 0, err);
}

static bool is_the_agents(const struct stat *upper)
{
    AUTO(free) char *text = fingerprint(upper);

    return strings_contain(&marked, text);
}

bool export_would_lack(const char *path)
{
    const char *name = path + strspn(path, "/");
    struct stat status;

    return fstatat(boot_disks()->image, name, &status, AT_SYMLINK_NOFOLLOW) < 0 &&
           fstatat(boot_disks()->upper, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && is_the_agents(&status);
}

static int send_merged(Sender *sender, const char *name, Field flag, Error *err)
{
    struct stat status;

    if (lstat(name, &status) < 0)
        return error_system(err, "stat /%s", name);
    return sender_add(sender, name, name, &status, flag, err);
}

static int send_level(Sender *sender, Level *level, Error *err)
{
    if (level->is_sent)
        return 0;
    level->is_sent = true;
    return send_level(sender, level->parent, err) < 0 ? -1 : send_merged(sender, level->name, 0, err);
}

static bool hides_image(const char *name)
{
    AUTO_FD int fd = openat(boot_disks()->upper, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    return fgetxattr(fd, "trusted.overlay.opaque", NULL, 0) > 0 ||
           fgetxattr(fd, "trusted.overlay.redirect", NULL, 0) > 0;
}

static int export_below(Sender *sender, Level *level, Error *err);

static int export_one(Sender *sender, Level *parent, const char *name, Error *err)
{
    struct stat upper;

    if (fstatat(boot_disks()->upper, name, &upper, AT_SYMLINK_NOFOLLOW) < 0)
        return error_system(err, "stat /%s", name);

    bool is_wanted = !is_the_agents(&upper);
    Level level = {parent, name, false, parent->depth + 1};

    if (is_wanted && send_level(sender, parent, err) < 0)
        return -1;
    if (S_ISCHR(upper.st_mode) && upper.st_rdev == 0)
        return is_wanted ? sender_add_removal(sender, name, err) : 0;
    if (!S_ISDIR(upper.st_mode))
        return is_wanted ? send_merged(sender, name, 0, err) : 0;
    if (is_wanted && hides_image(name))
        return send_merged(sender, name, FIELD_OPAQUE, err) < 0 ? -1 : sender_add_contents(sender, name, name, err);
    return is_wanted && send_level(sender, &level, err) < 0 ? -1 : export_below(sender, &level, err);
}

static int export_below(Sender *sender, Level *level, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (level->depth > DEPTH_MAX)
        return error_errnum(err, ELOOP, "/%s", level->name);
    if (directory_list(boot_disks()->upper, level->parent ? level->name : ".", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *name = name_in(level->name, names.items[i]);

        if (export_one(sender, level, name, err) < 0)
            return -1;
    }
    return 0;
}

int handle_export(Request *request, Error *err)
{
    AUTO_FD int root = entries_enter_root(err);
    AUTO_SENDER Sender sender = {.request = request};

    if (root < 0 || export_below(&sender, &(Level){.name = "", .is_sent = true}, err) < 0)
        return -1;
    request->reply.type = FRAME_END;
    return sender_flush(&sender, err);
}
