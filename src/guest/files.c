#include "guest/files.h"

#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/account.h"
#include "guest/details.h"
#include "guest/once.h"

typedef struct {
    const Request *request;
    Frame item;
    uint64_t count, limit;
} Listing;

char *path_join(const char *directory, const char *name)
{
    return text_printf("%s/%s", text_equal(directory, "/") ? "" : directory, name);
}

char *path_parent(const char *path)
{
    return text_printf("%.*s", (int)MAX(strrchr(path, '/') - path, 1), path);
}

/* Device numbers cannot tell: an overlay gives the files of each layer their own. */
bool path_is_plain_file(const char *path)
{
    struct open_how how = {.flags = O_PATH | O_NOFOLLOW | O_CLOEXEC, .resolve = RESOLVE_NO_XDEV};
    AUTO(free) char *parent = path_parent(path);
    AUTO_FD int directory = open(parent, O_PATH | O_CLOEXEC);
    AUTO_FD int fd = (int)syscall(SYS_openat2, directory, strrchr(path, '/') + 1, &how, sizeof how);
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
}

void entry_describe(const char *path, const struct stat *status, Frame *frame)
{
    frame_put_text(frame, FIELD_PATH, path);
    frame_put_number(frame, FIELD_MODE, status->st_mode);
    frame_put_number(frame, FIELD_SIZE, (uint64_t)status->st_size);
    frame_put_number(frame, FIELD_TIME,
                     (uint64_t)(SECONDS(status->st_mtim.tv_sec) + status->st_mtim.tv_nsec / 1000000));
    frame_put_number(frame, FIELD_UID, status->st_uid);
    frame_put_number(frame, FIELD_GID, status->st_gid);
    frame_put_number(frame, FIELD_LINKS, status->st_nlink);
    if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX] = {0};

        if (readlink(path, target, sizeof target - 1) > 0)
            frame_put_text(frame, FIELD_TARGET, target);
    }
}

static void describe_as_asked(const Request *request, const char *path, const struct stat *status, Frame *frame)
{
    entry_describe(path, status, frame);
    if (frame_number(&request->frame, FIELD_DETAILS))
        details_describe(path, status, frame);
}

int handle_stat(Request *request, Error *err)
{
    Account account;
    AUTO(free) char *path = account_enter(request, &account, err);
    struct stat status;

    if (!path)
        return -1;
    if (lstat(path, &status) < 0)
        return error_system(err, "stat %s", path);
    describe_as_asked(request, path, &status, &request->reply);
    return 0;
}

/* Sorted and depth first. Below the top, what has vanished or may not be read is passed over. */
static int list_directory(Listing *listing, const char *directory, uint64_t depth, bool is_top, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, directory, &names, err) < 0)
        return is_top ? -1 : 0;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *path = path_join(directory, names.items[i]);
        struct stat status;

        if (lstat(path, &status) < 0)
            continue;
        if (listing->count++ == listing->limit)
            return error_errnum(err, EOVERFLOW, "more than %" PRIu64 " entries to list", listing->limit);
        frame_reset(&listing->item, FRAME_ITEM);
        describe_as_asked(listing->request, path, &status, &listing->item);
        if (request_send(listing->request, &listing->item, err) < 0 ||
            (depth > 1 && S_ISDIR(status.st_mode) && list_directory(listing, path, depth - 1, false, err) < 0))
            return -1;
    }
    return 0;
}

int handle_list(Request *request, Error *err)
{
    Listing listing = {.request = request, .limit = frame_number(&request->frame, FIELD_LIMIT)};
    Account account;
    AUTO(free) char *path = account_enter(request, &account, err);
    int result = path ? list_directory(&listing, path, frame_number(&request->frame, FIELD_DEPTH), true, err) : -1;

    frame_free(&listing.item);
    return result;
}

int handle_mkdir(Request *request, Error *err)
{
    Account account;
    AUTO(free) char *path = account_enter(request, &account, err);

    if (!path ||
        (frame_number(&request->frame, FIELD_PARENTS) && directory_make_parents(AT_FDCWD, path, 0755, err) < 0))
        return -1;
    return directory_make(AT_FDCWD, path, 0755, err);
}

int handle_remove(Request *request, Error *err)
{
    Account account;
    AUTO(free) char *path = account_enter(request, &account, err);

    if (!path)
        return -1;
    if (frame_number(&request->frame, FIELD_RECURSIVE))
        return tree_remove(AT_FDCWD, path, err);
    return remove(path) < 0 && errno != ENOENT ? error_system(err, "remove %s", path) : 0;
}

static int rename_path(Request *request, Error *err)
{
    const char *wanted = frame_text(&request->frame, FIELD_TARGET);
    Account account;
    AUTO(free) char *path = account_enter(request, &account, err);

    if (!path)
        return -1;

    AUTO(free) char *target = account_resolve(&account, wanted ? wanted : "~");

    return rename(path, target) < 0 ? error_system(err, "rename %s to %s", path, target) : 0;
}

int handle_rename(Request *request, Error *err)
{
    return handle_once(request, rename_path, NULL, err);
}
