#include "guest/entries.h"

#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <search.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/files.h"
#include "wire/attribute.h"

enum {
    OPEN_TREE_DETACHED = 1, /* OPEN_TREE_CLONE, whose header clashes with the C library's */
    BATCH_SIZE = 128 * 1024,
    ATTRIBUTES_MAX = 64 * 1024, /* the kernel's limit on a list of them, and on a value */
    DEPTH_MAX = 256,
};

typedef struct {
    dev_t device;
    ino_t inode;
    char name[];
} Linked;

int entries_enter_root(Error *err)
{
    AUTO_FD int root = (int)syscall(SYS_open_tree, AT_FDCWD, "/", OPEN_TREE_DETACHED | O_CLOEXEC);

    if (root < 0 || unshare(CLONE_FS) < 0 || fchdir(root) < 0 || chroot(".") < 0)
        return error_system(err, "enter the root file system");
    return fd_take(&root);
}

void sender_free(Sender *sender)
{
    frame_free(&sender->frame);
    buffer_free(&sender->batch);
    tdestroy(sender->linked, free);
}

int sender_flush(Sender *sender, Error *err)
{
    int result = io_write(sender->request->fd, buffer_bytes(&sender->batch), WAIT_FOREVER, err);

    sender->batch.size = 0;
    return result;
}

static int send_frame(Sender *sender, Error *err)
{
    frame_encode(&sender->frame, &sender->batch);
    return sender->batch.size < BATCH_SIZE ? 0 : sender_flush(sender, err);
}

static int compare_linked(const void *one, const void *other)
{
    return memcmp(one, other, offsetof(Linked, name));
}

/* The name that the same file was sent under before, or null. */
static const char *earlier_name(Sender *sender, const char *name, const struct stat *status)
{
    if (!S_ISREG(status->st_mode) || status->st_nlink < 2)
        return NULL;

    Linked *linked = allocate(sizeof *linked + strlen(name) + 1);

    linked->device = status->st_dev;
    linked->inode = status->st_ino;
    memcpy(linked->name, name, strlen(name) + 1);

    Linked *const *found = tsearch(linked, &sender->linked, compare_linked);

    if (found && *found == linked)
        return NULL;
    free(linked);
    return found ? (*found)->name : NULL;
}

static void put_attributes(Frame *frame, const char *path)
{
    if (llistxattr(path, NULL, 0) <= 0)
        return;

    AUTO(free) char *names = allocate(ATTRIBUTES_MAX), *value = allocate(ATTRIBUTES_MAX);
    ssize_t size = llistxattr(path, names, ATTRIBUTES_MAX);

    for (const char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1) {
        ssize_t length = lgetxattr(path, name, value, ATTRIBUTES_MAX);

        if (length >= 0)
            attribute_put(frame, name, (Bytes){value, (size_t)length});
    }
}

static int send_contents(Sender *sender, const char *path, uint64_t size, Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, 0, err);
    AUTO(free) void *block = reallocate(NULL, MIN(size, WIRE_DATA_MAX), 1);

    for (uint64_t offset = 0; offset < size; offset += WIRE_DATA_MAX) {
        size_t length = MIN(size - offset, WIRE_DATA_MAX);

        if (fd < 0 || file_read_at(fd, block, length, offset, err) < 0)
            return error_wrap(err, "%s", path);
        frame_reset(&sender->frame, FRAME_DATA);
        frame_put_bytes(&sender->frame, FIELD_DATA, (Bytes){block, length});
        if (send_frame(sender, err) < 0)
            return -1;
    }
    return 0;
}

int sender_add(Sender *sender, const char *path, const char *name, const struct stat *status, Field flag, Error *err)
{
    /* One that is sent alone may be given another name. */
    const char *original = flag == FIELD_ALONE ? NULL : earlier_name(sender, name, status);
    uint64_t size = S_ISREG(status->st_mode) && !original ? (uint64_t)status->st_size : 0;
    AUTO(free) char *target = S_ISLNK(status->st_mode) ? allocate(PATH_MAX + 1) : NULL;
    Frame *frame = &sender->frame;

    if (S_ISSOCK(status->st_mode))
        return 0;
    if (target && readlink(path, target, PATH_MAX) < 0)
        return error_system(err, "read the link %s", path);
    frame_reset(frame, FRAME_ITEM);
    frame_put_text(frame, FIELD_PATH, name);
    frame_put_number(frame, FIELD_MODE, status->st_mode);
    frame_put_number(frame, FIELD_UID, status->st_uid);
    frame_put_number(frame, FIELD_GID, status->st_gid);
    frame_put_number(frame, FIELD_TIME, (uint64_t)SECONDS(MAX(status->st_mtim.tv_sec, 0)));
    frame_put_number(frame, FIELD_SIZE, size);
    frame_put_number(frame, FIELD_DEVICE, status->st_rdev);
    frame_put_text(frame, FIELD_TARGET, original ? original : target);
    if (flag)
        frame_put_number(frame, flag, true);
    put_attributes(frame, path);
    if (send_frame(sender, err) < 0)
        return -1;
    return size > 0 ? send_contents(sender, path, size, err) : 0;
}

int sender_add_removal(Sender *sender, const char *name, Error *err)
{
    frame_reset(&sender->frame, FRAME_ITEM);
    frame_put_text(&sender->frame, FIELD_PATH, name);
    frame_put_number(&sender->frame, FIELD_CHANGE, CHANGE_REMOVED);
    return send_frame(sender, err);
}

static int add_below(Sender *sender, const char *directory, const char *prefix, int depth, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (depth > DEPTH_MAX)
        return error_errnum(err, ELOOP, "%s", directory);
    if (directory_list(AT_FDCWD, directory, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *path = path_join(directory, names.items[i]);
        AUTO(free) char *name = text_printf("%s%s%s", prefix, *prefix ? "/" : "", names.items[i]);
        struct stat status;

        if (lstat(path, &status) < 0)
            return error_system(err, "stat %s", path);
        if (sender_add(sender, path, name, &status, 0, err) < 0 ||
            (S_ISDIR(status.st_mode) && add_below(sender, path, name, depth + 1, err) < 0))
            return -1;
    }
    return 0;
}

int sender_add_contents(Sender *sender, const char *path, const char *name, Error *err)
{
    return add_below(sender, path, name, 0, err);
}

/* A link that is named is followed, and those further down are not. */
static int pack_one(Sender *sender, const char *named, Error *err)
{
    AUTO(free) char *path = realpath(named, NULL);
    struct stat status;

    if (!path || lstat(path, &status) < 0)
        return error_system(err, "%s", named);
    if (!S_ISDIR(status.st_mode))
        return sender_add(sender, path, strrchr(named, '/') + 1, &status, FIELD_ALONE, err);
    if (sender_add(sender, path, ".", &status, FIELD_ALONE, err) < 0)
        return -1;
    /* What an earlier source brought may be replaced by this one, so nothing links to it. */
    tdestroy(TAKE(sender->linked), free);
    return sender_add_contents(sender, path, "", err);
}

static int pack_matches(Sender *sender, const char *pattern, Error *err)
{
    glob_t found = {0};
    int result = 0;

    if (!strpbrk(pattern, "*?[") || file_exists(AT_FDCWD, pattern))
        return pack_one(sender, pattern, err);
    glob(pattern, GLOB_PERIOD, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc && result == 0; i++) {
        AUTO(free) char *closed = text_printf("%s/", found.gl_pathv[i]);

        if (!strstr(closed, "/./") && !strstr(closed, "/../"))
            result = pack_one(sender, found.gl_pathv[i], err);
    }
    globfree(&found);
    return result;
}

int handle_pack(Request *request, Error *err)
{
    AUTO_FD int root = entries_enter_root(err);
    AUTO_SENDER Sender sender = {.request = request};
    const char *pattern;

    if (root < 0)
        return -1;
    for (size_t position = 0; (pattern = frame_next_text(&request->frame, FIELD_PATH, &position));) {
        AUTO(free) char *absolute = text_printf("/%s", pattern);

        if (pack_matches(&sender, absolute, err) < 0)
            return -1;
    }
    request->reply.type = FRAME_END;
    return sender_flush(&sender, err);
}
