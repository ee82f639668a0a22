/* Directories merge, and anything else takes the place of what was there. Links in the destination are followed. */
#include "guest/unpack.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/account.h"
#include "guest/entries.h"
#include "guest/export.h"
#include "guest/files.h"
#include "wire/attribute.h"

typedef struct {
    const Request *request;
    const char *destination;
    bool has_owner;
    Account owner; /* root unless it has one */
    Frame entry;
} Unpacking;

static bool is_directory(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static int make_parents(const Unpacking *unpacking, const char *path, Error *err)
{
    AUTO(free) char *parent = path_parent(path);

    if (is_directory(parent))
        return 0;
    for (char *end = parent; *end;) {
        end = strchrnul(end + 1, '/');

        AUTO(free) char *step = text_printf("%.*s", (int)(end - parent), parent);

        if (!is_directory(step) &&
            (mkdir(step, 0755) < 0 || chown(step, unpacking->owner.uid, unpacking->owner.gid) < 0))
            return error_system(err, "make the directory %s", step);
    }
    return 0;
}

/* With no file they are dropped. */
static int receive_contents(const Unpacking *unpacking, int fd, const char *path, Error *err)
{
    AUTO_FRAME Frame frame = {0};

    for (uint64_t left = frame_number(&unpacking->entry, FIELD_SIZE); left > 0;) {
        if (frame_receive(unpacking->request->fd, &frame, WAIT_FOREVER, err) < 0)
            return -1;

        Bytes data = frame_bytes(&frame, FIELD_DATA);

        if (frame.type != FRAME_DATA || data.size > left)
            return error_set(err, ERROR_INVALID, "%s did not come whole", path);
        if (fd >= 0 && io_write(fd, data, WAIT_FOREVER, err) < 0)
            return error_wrap(err, "%s", path);
        left -= data.size;
    }
    return 0;
}

/* Gives 0 for a file such as /etc/hosts, which the agent covers and will cover again. */
static int make_way(const char *path, Error *err)
{
    if (unlink(path) == 0 || errno == ENOENT)
        return 1;
    if (errno == EBUSY)
        return 0;

    int failure = errno;

    if (failure != EISDIR || !export_would_lack(path))
        return error_errnum(err, failure, "replace %s", path);
    return tree_remove(AT_FDCWD, path, err) < 0 ? -1 : 1;
}

static int create(const Unpacking *unpacking, const char *path, mode_t mode, Error *err)
{
    const char *target = frame_text(&unpacking->entry, FIELD_TARGET);
    int result;

    if (S_ISREG(mode) && !target) {
        AUTO_FD int fd = file_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, 0600, err);

        return fd < 0 ? -1 : receive_contents(unpacking, fd, path, err);
    }
    if (S_ISREG(mode)) {
        AUTO(free) char *original = text_printf("%s/%s", unpacking->destination, target);

        result = link(original, path);
    } else if (S_ISLNK(mode)) {
        result = symlink(target ? target : "", path);
    } else {
        result = S_ISDIR(mode) ? mkdir(path, 0700) : mknod(path, mode, frame_number(&unpacking->entry, FIELD_DEVICE));
    }
    return result < 0 ? error_system(err, "create %s", path) : 0;
}

/* In this order, since a change of owner takes away set-user-id bits and capabilities. */
static int set_attributes(const Unpacking *unpacking, const char *path, mode_t mode, Error *err)
{
    const Frame *entry = &unpacking->entry, *request = &unpacking->request->frame;
    uid_t uid = unpacking->has_owner ? unpacking->owner.uid : (uid_t)frame_number(entry, FIELD_UID);
    gid_t gid = unpacking->has_owner ? unpacking->owner.gid : (gid_t)frame_number(entry, FIELD_GID);
    mode_t permissions = frame_has(request, FIELD_MODE) ? (mode_t)frame_number(request, FIELD_MODE) : mode & 07777;
    struct timespec time = {(time_t)(frame_number(entry, FIELD_TIME) / SECONDS(1)), 0};
    AUTO_BUFFER Buffer value = {0};
    const char *name;

    if (lchown(path, uid, gid) < 0 || (!S_ISLNK(mode) && chmod(path, permissions) < 0))
        return error_system(err, "set the owner and mode of %s", path);
    for (size_t position = 0; (name = attribute_next(entry, &position, &value));) {
        if (lsetxattr(path, name, value.data, value.size, 0) < 0 && errno != ENOTSUP && errno != EPERM)
            return error_system(err, "set %s on %s", name, path);
    }
    if (frame_has(entry, FIELD_TIME) &&
        utimensat(AT_FDCWD, path, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW) < 0)
        return error_system(err, "set the time of %s", path);
    return 0;
}

static char *place_of(const Unpacking *unpacking, const char *name)
{
    const char *destination = unpacking->destination;
    bool has_slash = destination[strlen(destination) - 1] == '/';
    int length = (int)strlen(destination) - has_slash;

    if (text_equal(name, ".") ||
        (frame_number(&unpacking->entry, FIELD_ALONE) && !has_slash && !is_directory(destination)))
        return text_printf("%.*s", MAX(length, 1), destination);
    return text_printf("%.*s/%s", length, destination, name);
}

static int unpack_entry(const Unpacking *unpacking, Error *err)
{
    const char *name = frame_text(&unpacking->entry, FIELD_PATH);
    mode_t mode = (mode_t)frame_number(&unpacking->entry, FIELD_MODE);
    struct stat old;

    if (unpacking->entry.type != FRAME_ITEM || !name)
        return error_set(err, ERROR_INVALID, "a file was expected");

    AUTO(free) char *path = place_of(unpacking, name);

    if (!S_ISDIR(mode) || !is_directory(path)) {
        if (text_equal(name, ".") && lstat(path, &old) == 0)
            return error_errnum(err, ENOTDIR, "%s", path);

        int has_way = make_parents(unpacking, path, err) < 0 ? -1 : make_way(path, err);

        if (has_way <= 0)
            return has_way < 0 ? -1 : receive_contents(unpacking, -1, path, err);
        if (create(unpacking, path, mode, err) < 0)
            return -1;
    } else if (text_equal(name, ".") || (lstat(path, &old) == 0 && S_ISLNK(old.st_mode))) {
        /* Only the contents were asked for, or a link such as /bin stands in for the directory. */
        return 0;
    }
    return set_attributes(unpacking, path, mode, err);
}

static int unpack_all(Unpacking *unpacking, Error *err)
{
    if (request_send(unpacking->request, &(Frame){.type = FRAME_OK}, err) < 0)
        return -1;
    while (frame_receive(unpacking->request->fd, &unpacking->entry, WAIT_FOREVER, err) == 0) {
        if (unpacking->entry.type == FRAME_END)
            return 0;
        if (unpack_entry(unpacking, err) < 0)
            return -1;
    }
    return -1;
}

int handle_unpack(Request *request, Error *err)
{
    const char *owner = frame_text(&request->frame, FIELD_USER);
    Unpacking unpacking = {request, frame_text(&request->frame, FIELD_PATH), .has_owner = owner != NULL};
    AUTO_FD int root = entries_enter_root(err);

    if (root < 0 || (owner && account_find(owner, &unpacking.owner, err) < 0))
        return -1;
    if (!unpacking.destination || *unpacking.destination != '/')
        return error_set(err, ERROR_INVALID, "the destination must be an absolute path");

    int result = unpack_all(&unpacking, err);

    frame_free(&unpacking.entry);
    return result;
}
