#include "guest/watch.h"

#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "guest/account.h"
#include "guest/files.h"
#include "guest/transfer.h"

enum {
    WATCHES_MAX = 32 * 1024,
    DEPTH_MAX = 128,
    EVENTS = IN_CREATE | IN_MODIFY | IN_DELETE | IN_DELETE_SELF | IN_MOVE | IN_ATTRIB | IN_EXCL_UNLINK,
};

typedef struct {
    int descriptor;
    bool is_root;
    char *path;
} Watch;

struct Watcher {
    WatchOptions options;
    int fd;
    Watch *watches; /* by descriptor, since the kernel counts those upward */
    size_t count;
    uint32_t draft_cookie; /* of the rename that puts an uploaded file in place */
};

Watcher *watcher_create(WatchOptions options, Error *err)
{
    int fd = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);

    if (fd < 0) {
        error_system(err, "start watching");
        return NULL;
    }

    Watcher *watcher = allocate(sizeof *watcher);

    *watcher = (Watcher){.options = options, .fd = fd};
    return watcher;
}

void watcher_free(Watcher *watcher)
{
    for (size_t i = 0; i < watcher->count; i++)
        free(watcher->watches[i].path);
    free(watcher->watches);
    fd_close(&watcher->fd);
    free(watcher);
}

int watcher_fd(const Watcher *watcher)
{
    return watcher->fd;
}

static int compare_descriptors(const void *descriptor, const void *watch)
{
    return *(const int *)descriptor - ((const Watch *)watch)->descriptor;
}

static Watch *find_watch(const Watcher *watcher, int descriptor)
{
    return watcher->count ? bsearch(&descriptor, watcher->watches, watcher->count, sizeof(Watch), compare_descriptors)
                          : NULL;
}

static bool is_skipped(const Watcher *watcher, const char *path)
{
    return watcher->options.skips && watcher->options.skips(watcher->options.context, path);
}

static void report(const Watcher *watcher, const char *path, Change change)
{
    watcher->options.report(watcher->options.context, path, change);
}

/* A new directory can fill before it is watched, so what it holds by then is reported as created. */
static int watch_tree(Watcher *watcher, const char *path, int depth, bool is_new, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (watcher->count == WATCHES_MAX || depth > DEPTH_MAX)
        return error_errnum(err, EOVERFLOW, "too many directories to watch at %s", path);

    int descriptor = inotify_add_watch(watcher->fd, path, EVENTS | (depth ? IN_ONLYDIR | IN_DONT_FOLLOW : 0));

    if (descriptor < 0)
        return depth == 0 || errno == ENOSPC ? error_system(err, "watch %s", path) : 0;
    if (find_watch(watcher, descriptor))
        return 0;
    watcher->watches = reallocate(watcher->watches, watcher->count + 1, sizeof(Watch));
    watcher->watches[watcher->count++] = (Watch){descriptor, depth == 0, text_duplicate(path)};
    if (!watcher->options.recursive || directory_list(AT_FDCWD, path, &names, err) < 0)
        return 0;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *child = path_join(path, names.items[i]);

        if (is_skipped(watcher, child))
            continue;
        if (is_new)
            report(watcher, child, CHANGE_CREATED);
        if (watch_tree(watcher, child, depth + 1, is_new, err) < 0)
            return -1;
    }
    return 0;
}

int watcher_add(Watcher *watcher, const char *path, Error *err)
{
    return watch_tree(watcher, path, 0, false, err);
}

/* Ends the watches at and below a directory that moved away, or the one with this descriptor. */
static void forget_watches(Watcher *watcher, const char *directory, int descriptor)
{
    size_t kept = 0;

    for (size_t i = 0; i < watcher->count; i++) {
        Watch watch = watcher->watches[i];
        const char *rest = directory ? text_after(watch.path, directory) : NULL;

        if (watch.descriptor == descriptor || (rest && (*rest == '/' || *rest == '\0'))) {
            inotify_rm_watch(watcher->fd, watch.descriptor);
            free(watch.path);
        } else {
            watcher->watches[kept++] = watch;
        }
    }
    watcher->count = kept;
}

static Change change_of(const Watcher *watcher, const struct inotify_event *event)
{
    if (event->mask & IN_CREATE)
        return CHANGE_CREATED;
    if (event->mask & (IN_DELETE | IN_DELETE_SELF))
        return CHANGE_REMOVED;
    if (event->mask & IN_MOVE && event->cookie == watcher->draft_cookie)
        return CHANGE_MODIFIED;
    if (event->mask & IN_MOVE)
        return event->mask & IN_MOVED_TO && watcher->options.arrivals_are_created ? CHANGE_CREATED : CHANGE_RENAMED;
    return event->mask & IN_ATTRIB ? CHANGE_ATTRIBUTES : CHANGE_MODIFIED;
}

/* The kernel calls a file that has no name yet, such as an upload, by its inode number. */
static bool is_unnamed(const struct inotify_event *event, const char *path)
{
    return event->mask & IN_ATTRIB && event->len > 0 && event->name[0] == '#' &&
           text_consists_of(event->name + 1, TEXT_DIGITS) && lstat(path, &(struct stat){0}) < 0;
}

static void handle_event(Watcher *watcher, const struct inotify_event *event)
{
    const Watch *watch = find_watch(watcher, event->wd);
    Error err;

    if (event->mask & IN_Q_OVERFLOW)
        report(watcher, NULL, 0);
    if (watch && event->mask & IN_IGNORED) {
        forget_watches(watcher, NULL, event->wd);
        return;
    }
    /* What happens to an inner directory itself also comes from its parent. */
    if (!watch || (event->len == 0 && !watch->is_root))
        return;
    if (event->len > 0 && text_after(event->name, DRAFT_PREFIX)) {
        watcher->draft_cookie = event->cookie;
        return;
    }

    AUTO(free) char *path = event->len ? path_join(watch->path, event->name) : text_duplicate(watch->path);

    if (is_skipped(watcher, path) || is_unnamed(event, path))
        return;
    report(watcher, path, change_of(watcher, event));
    if (!(event->mask & IN_ISDIR) || !watcher->options.recursive)
        return;
    if (event->mask & IN_MOVED_FROM)
        forget_watches(watcher, path, -1);
    if (event->mask & (IN_CREATE | IN_MOVED_TO) && watch_tree(watcher, path, 1, event->mask & IN_CREATE, &err) < 0)
        report(watcher, NULL, 0);
}

void watcher_drain(Watcher *watcher)
{
    _Alignas(struct inotify_event) char events[16 * 1024];
    int queued = 0;

    /* No further than what is queued now, or a busy writer would keep the caller here. */
    ioctl(watcher->fd, FIONREAD, &queued);
    for (ssize_t length; queued > 0 && (length = read(watcher->fd, events, sizeof events)) > 0; queued -= (int)length) {
        for (size_t position = 0; position < (size_t)length;) {
            const struct inotify_event *event = (const void *)(events + position);

            handle_event(watcher, event);
            position += sizeof *event + event->len;
        }
    }
}

typedef struct {
    Buffer *frames;
    const char *only_file; /* or null */
} Subscription;

static bool is_another_file(void *subscription, const char *path)
{
    const char *only_file = ((const Subscription *)subscription)->only_file;

    return only_file && !text_equal(path, only_file);
}

static void encode_change(void *subscription, const char *path, Change change)
{
    AUTO_FRAME Frame frame = {.type = path ? FRAME_ITEM : FRAME_GAP};

    frame_put_text(&frame, FIELD_PATH, path);
    frame_put_number(&frame, FIELD_CHANGE, change);
    frame_encode(&frame, ((Subscription *)subscription)->frames);
}

/* A file is watched through its directory, since uploads and editors put another file in its place. */
int handle_watch(Request *request, Error *err)
{
    AUTO_BUFFER Buffer frames = {0};
    Account account;
    AUTO(free) char *path = account_enter(request, &account, err);
    AUTO(free) char *parent = path && path_is_plain_file(path) ? path_parent(path) : NULL;
    Subscription subscription = {&frames, parent ? path : NULL};
    WatchOptions options = {encode_change, is_another_file, &subscription,
                            frame_number(&request->frame, FIELD_RECURSIVE), false};
    AUTO(watcher_free) Watcher *watcher = path ? watcher_create(options, err) : NULL;

    if (!watcher || watcher_add(watcher, parent ? parent : path, err) < 0 ||
        request_send(request, &request->reply, err) < 0)
        return -1;
    while (wait_fd(watcher->fd, POLLIN, request_wait(request), err) == 0) {
        watcher_drain(watcher);
        if (io_write(request->fd, buffer_bytes(&frames), WAIT_FOREVER, err) < 0)
            break;
        frames.size = 0;
    }
    return -1;
}
