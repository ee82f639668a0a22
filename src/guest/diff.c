/*
 * The overlay's upper directory says where to look, and comparing the merged view with the template says what changed.
 * Below a directory that was replaced or renamed the upper one says too little, so there every name is compared.
 */
#include "guest/diff.h"

#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/boot.h"
#include "guest/files.h"
#include "guest/trust.h"

enum {
    OPEN_TREE_DETACHED = 1, /* OPEN_TREE_CLONE, whose header clashes with the C library's */
    DEPTH_MAX = 256,
    BATCH_SIZE = 64 * 1024,
};

/* One directory in each view, or -1 where it has none. */
typedef struct {
    int template, merged, upper;
} Views;

typedef struct {
    const Request *request;
    const char *scope;
    char modules[96]; /* the end of a path that the agent made to mount on */
    Frame item;
    Buffer batch;
} Walk;

static void views_close(Views *views)
{
    fd_close(&views->template);
    fd_close(&views->merged);
    fd_close(&views->upper);
}

static int enter(int directory, const char *name)
{
    return directory < 0 ? -1 : openat(directory, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* A directory's times change with its contents, which are listed themselves. */
static void fingerprint(const struct stat *status, char *text, size_t size)
{
    if (S_ISDIR(status->st_mode))
        text_format(text, size, "%o %u %u", status->st_mode, status->st_uid, status->st_gid);
    else
        text_format(text, size, "%o %u %u %jd %jd.%ld %jd.%ld", status->st_mode, status->st_uid, status->st_gid,
                    (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                    (intmax_t)status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
}

static int flush(Walk *walk, Error *err)
{
    int result = io_write(walk->request->fd, buffer_bytes(&walk->batch), WAIT_FOREVER, err);

    walk->batch.size = 0;
    return result;
}

static bool is_within(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);

    return rest && (*rest == '/' || *rest == '\0' || text_equal(directory, "/"));
}

/* The agent makes these, and the directories that lead to them, where an image has none. */
static bool is_mounted_on(const char *path)
{
    static const char *const places[] = {"/dev",
                                         "/proc",
                                         "/run",
                                         "/sys",
                                         "/etc/hostname",
                                         "/etc/hosts",
                                         "/etc/resolv.conf",
                                         "/lib/modules",
                                         "/usr/lib/modules",
                                         "/var/lib/containers",
                                         "/var/lib/docker"};

    FOR_EACH (place, places) {
        if (is_within(*place, path))
            return true;
    }
    return false;
}

static int compare(Walk *walk, const Views *parent, const char *name, const char *path, Error *err)
{
    struct stat then, now;
    bool was = parent->template >= 0 && fstatat(parent->template, name, &then, AT_SYMLINK_NOFOLLOW) == 0;
    bool is = parent->merged >= 0 && fstatat(parent->merged, name, &now, AT_SYMLINK_NOFOLLOW) == 0;
    char before[128] = "", after[128] = "";

    if (!was && is_mounted_on(path))
        return 0;
    if (was)
        fingerprint(&then, before, sizeof before);
    if (is)
        fingerprint(&now, after, sizeof after);
    if ((!was && !is) || (is && trust_is_ours(&now)) || text_equal(before, after))
        return 0;
    frame_reset(&walk->item, FRAME_ITEM);
    frame_put_text(&walk->item, FIELD_PATH, path);
    frame_put_number(&walk->item, FIELD_CHANGE, !was ? CHANGE_CREATED : is ? CHANGE_MODIFIED : CHANGE_REMOVED);
    frame_put_number(&walk->item, FIELD_MODE, is ? now.st_mode : then.st_mode);
    frame_put_text(&walk->item, FIELD_FINGERPRINT, after);
    frame_encode(&walk->item, &walk->batch);
    return walk->batch.size < BATCH_SIZE ? 0 : flush(walk, err);
}

static bool hides_template(int upper)
{
    return upper >= 0 && (fgetxattr(upper, "trusted.overlay.opaque", NULL, 0) > 0 ||
                          fgetxattr(upper, "trusted.overlay.redirect", NULL, 0) > 0);
}

static int list_names(const Views *views, bool compares_all, Strings *names, Error *err)
{
    const int lists[] = {compares_all ? views->template : views->upper, compares_all ? views->merged : -1};

    FOR_EACH (directory, lists) {
        if (*directory >= 0 && directory_list(*directory, ".", names, err) < 0 && err->errnum != ENOENT)
            return -1;
    }
    return 0;
}

static int walk_directory(Walk *walk, const Views *views, const char *directory, bool compares_all, int depth,
                          Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (depth > DEPTH_MAX)
        return error_errnum(err, ELOOP, "%s", directory);
    compares_all |= views->template <0 || views->merged < 0 || hides_template(views->upper);
    if (list_names(views, compares_all, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        AUTO(free) char *path = path_join(directory, name);
        bool is_wanted = is_within(path, walk->scope);

        if ((i > 0 && text_equal(name, names.items[i - 1])) || (!is_wanted && !is_within(walk->scope, path)) ||
            text_equal(strstr(path, "/lib/modules/"), walk->modules))
            continue;

        __attribute__((cleanup(views_close)))
        Views inner = {enter(views->template, name), enter(views->merged, name), enter(views->upper, name)};

        if ((is_wanted && compare(walk, views, name, path, err) < 0) ||
            ((inner.template >= 0 || inner.merged >= 0) &&
             walk_directory(walk, &inner, path, compares_all, depth + 1, err) < 0))
            return -1;
    }
    return 0;
}

int handle_diff(Request *request, Error *err)
{
    const char *scope = frame_text(&request->frame, FIELD_PATH);
    Walk walk = {.request = request, .scope = scope ? scope : "/"};
    struct utsname system;
    /* The root alone, without what is mounted on it. */
    AUTO_FD int root = (int)syscall(SYS_open_tree, AT_FDCWD, "/", OPEN_TREE_DETACHED | O_CLOEXEC);

    if (root < 0)
        return error_system(err, "open the root file system");
    uname(&system);
    TEXT_FORMAT(walk.modules, "/lib/modules/%s", system.release);

    int result = walk_directory(&walk, &(Views){boot_disks()->image, root, boot_disks()->upper}, "/", false, 0, err) < 0
                     ? -1
                     : flush(&walk, err);

    frame_free(&walk.item);
    buffer_free(&walk.batch);
    return result;
}
