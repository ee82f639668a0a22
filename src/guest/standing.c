#include "guest/standing.h"

#include <linux/magic.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/vfs.h>

#include "base/id.h"
#include "base/text.h"
#include "base/thread.h"
#include "guest/account.h"
#include "guest/details.h"
#include "guest/files.h"
#include "guest/watch.h"

enum {
    WATCHES_MAX = 100,
    ABANDONED_AFTER = 60 * 1000, /* only then can a watch that nobody reads lose its place to a new one */
    QUEUE_SIZE_MIN = 32 * 1024,  /* a queue may hold this much whatever the others do */
    QUEUE_SIZE_MAX = 2 * 1024 * 1024,
    QUEUES_SIZE_MAX = 8 * 1024 * 1024,
};

typedef struct {
    atomic_int references; /* the table's, its thread's, and those of requests */
    Id name;
    char *root;
    bool wants_entries;
    int stop_fd;
    _Atomic int64_t read_at; /* NO_DEADLINE while a request waits */

    pthread_mutex_t lock;
    Notifier changed;
    Watcher *watcher;
    Buffer queue;    /* of frames */
    uint64_t offset; /* of the queue's start, in all that it ever held */
    uint64_t sequence;
    bool has_overflowed; /* nothing is queued after that */
} Standing;

static struct {
    pthread_mutex_t lock;
    Standing *watches[WATCHES_MAX];
    atomic_size_t queued;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void standing_unref(Standing *watch)
{
    if (--watch->references > 0)
        return;
    if (watch->watcher)
        watcher_free(watch->watcher);
    table.queued -= watch->queue.size;
    buffer_free(&watch->queue);
    fd_close(&watch->stop_fd);
    free(watch->root);
    free(watch);
}

DEFINE_AUTO(Standing, standing_unref)

static void enqueue(void *context, const char *path, Change change)
{
    Standing *watch = context;
    AUTO_FRAME Frame frame = {.type = FRAME_ITEM};
    size_t before = watch->queue.size;
    struct stat status;

    watch->has_overflowed |=
        !path || before > QUEUE_SIZE_MAX || (before > QUEUE_SIZE_MIN && table.queued > QUEUES_SIZE_MAX);
    if (!path || watch->has_overflowed)
        return;

    const char *name = path + strlen(watch->root);

    frame_put_number(&frame, FIELD_SEQUENCE, ++watch->sequence);
    frame_put_number(&frame, FIELD_CHANGE, change);
    frame_put_text(&frame, FIELD_NAME, *name ? name + (*name == '/') : ".");
    if (watch->wants_entries && change != CHANGE_REMOVED && change != CHANGE_RENAMED && lstat(path, &status) == 0) {
        entry_describe(path, &status, &frame);
        details_describe(path, &status, &frame);
    }
    frame_encode(&frame, &watch->queue);
    table.queued += watch->queue.size - before;
}

/* False once there is no point in going on. */
static bool drain(Standing *watch)
{
    LOCK(&watch->lock);

    watcher_drain(watch->watcher);
    notifier_notify(&watch->changed);
    return !watch->has_overflowed;
}

static void *keep_drained(void *argument)
{
    AUTO(standing_unref) Standing *watch = argument;
    struct pollfd fds[] = {{watch->stop_fd, POLLIN, 0}, {watcher_fd(watch->watcher), POLLIN, 0}};
    Error err;

    while (wait_any(fds, ARRAY_LEN(fds), WAIT_FOREVER, &err) == 0 && !fds[0].revents && drain(watch))
        continue;
    return NULL;
}

static void remove_locked(Standing **slot)
{
    eventfd_write((*slot)->stop_fd, 1);
    standing_unref(TAKE(*slot));
}

static int add(Standing *watch, Error *err)
{
    LOCK(&table.lock);
    Standing **best = table.watches;

    FOR_EACH (slot, table.watches) {
        if (*best && (!*slot || (*slot)->read_at < (*best)->read_at))
            best = slot;
    }
    if (*best && (*best)->read_at > clock_monotonic() - ABANDONED_AFTER)
        return error_errnum(err, EMFILE, "the sandbox has %d watches", WATCHES_MAX);
    watch->references += 2;
    if (thread_start(NULL, keep_drained, watch, err) < 0) {
        watch->references -= 2;
        return -1;
    }
    if (*best)
        remove_locked(best);
    *best = watch;
    return 0;
}

/* The kernel hears nothing of what others change on a file system that lives elsewhere. */
static int check_directory(const char *path, bool may_be_remote, Error *err)
{
    static const unsigned long remote[] = {NFS_SUPER_MAGIC,  SMB_SUPER_MAGIC,  SMB2_SUPER_MAGIC,
                                           CIFS_SUPER_MAGIC, FUSE_SUPER_MAGIC, V9FS_MAGIC};
    struct statfs system;
    struct stat status;

    if (stat(path, &status) < 0 || statfs(path, &system) < 0)
        return error_system(err, "watch %s", path);
    if (!S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is not a directory", path);
    FOR_EACH (type, remote) {
        if (!may_be_remote && *type == (unsigned long)system.f_type)
            return error_set(err, ERROR_INVALID, "%s is on a network mount, where changes can go unseen", path);
    }
    return 0;
}

int handle_watch_open(Request *request, Error *err)
{
    const Frame *frame = &request->frame;
    const char *name = frame_text(frame, FIELD_KEY);
    AUTO(standing_unref) Standing *watch = allocate(sizeof *watch);
    WatchOptions options = {.report = enqueue,
                            .context = watch,
                            .recursive = frame_number(frame, FIELD_RECURSIVE),
                            .arrivals_are_created = true};
    Account account;

    *watch = (Standing){.references = 1,
                        .name = id_of(name ? name : ""),
                        .root = account_enter(request, &account, err),
                        .wants_entries = frame_number(frame, FIELD_DETAILS),
                        .stop_fd = eventfd(0, EFD_CLOEXEC),
                        .read_at = clock_monotonic(),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    if (watch->stop_fd < 0)
        return error_system(err, "start watching");
    if (!watch->root || check_directory(watch->root, frame_number(frame, FIELD_REMOTE), err) < 0 ||
        !(watch->watcher = watcher_create(options, err)) || watcher_add(watch->watcher, watch->root, err) < 0)
        return -1;
    return add(watch, err);
}

static Standing **find_locked(const Request *request, Error *err)
{
    const char *name = frame_text(&request->frame, FIELD_KEY);

    FOR_EACH (slot, table.watches) {
        if (*slot && text_equal((*slot)->name.text, name))
            return slot;
    }
    error_errnum(err, ENOENT, "watch %s", name ? name : "");
    return NULL;
}

static Standing *find(const Request *request, Error *err)
{
    LOCK(&table.lock);
    Standing **slot = find_locked(request, err);

    if (slot)
        (*slot)->references++;
    return slot ? *slot : NULL;
}

static void forget_until_locked(Standing *watch, uint64_t offset)
{
    size_t size = MIN(offset - MIN(offset, watch->offset), watch->queue.size);

    buffer_drop(&watch->queue, size);
    watch->offset += size;
    table.queued -= size;
    if (watch->queue.size == 0)
        buffer_free(&watch->queue);
}

/* Changes are kept until the host has said that it has them, if it says such things. */
static int take_changes(Standing *watch, Request *request, Buffer *frames, Error *err)
{
    LOCK(&watch->lock);

    forget_until_locked(watch, frame_number(&request->frame, FIELD_OFFSET));
    watcher_drain(watch->watcher);
    if (watch->queue.size == 0 && watch->has_overflowed)
        return error_errnum(err, ENOMEM, "%s changed faster than the changes were read: watch it anew", watch->root);
    buffer_append(frames, watch->queue.data, watch->queue.size);
    frame_reset(&request->reply, FRAME_OK);
    frame_put_number(&request->reply, FIELD_OFFSET, watch->offset + watch->queue.size);
    if (!frame_has(&request->frame, FIELD_OFFSET))
        forget_until_locked(watch, UINT64_MAX);
    return 0;
}

static int wait_for_changes(Standing *watch, Request *request, Buffer *frames, Error *err)
{
    AUTO_LISTENER Listener listener = {0};

    if (listener_open(&listener, &watch->changed, err) < 0)
        return -1;
    while (take_changes(watch, request, frames, err) == 0) {
        if (frames->size > 0 || !frame_has(&request->frame, FIELD_OFFSET))
            return 0;
        if (listener_wait(&listener, request_wait(request), err) < 0)
            break;
    }
    return -1;
}

int handle_watch_read(Request *request, Error *err)
{
    AUTO(standing_unref) Standing *watch = find(request, err);
    AUTO_BUFFER Buffer frames = {0};

    if (!watch)
        return -1;
    watch->read_at = NO_DEADLINE;

    int result = wait_for_changes(watch, request, &frames, err);

    watch->read_at = clock_monotonic();
    return result < 0 ? -1 : io_write(request->fd, buffer_bytes(&frames), WAIT_FOREVER, err);
}

int handle_watch_close(Request *request, Error *err)
{
    LOCK(&table.lock);
    Standing **slot = find_locked(request, err);

    if (slot)
        remove_locked(slot);
    return slot ? 0 : -1;
}
