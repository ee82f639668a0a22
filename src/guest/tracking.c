#include "guest/tracking.h"

#include <fnmatch.h>

#include "base/text.h"
#include "base/thread.h"
#include "guest/account.h"
#include "guest/watch.h"

enum {
    FILES_MAX = 10000,
    FILES_DROPPED_AT_ONCE = FILES_MAX / 10,
};

typedef struct {
    char *path;
    uint64_t sequence;
    int64_t time;
    unsigned changes; /* a bit for each Change */
} ChangedFile;

static struct {
    pthread_mutex_t lock;
    Notifier replaced; /* there is another watcher, or none */
    bool has_thread;
    Watcher *watcher;
    Strings roots, includes, excludes;

    ChangedFile *files; /* by the time of their last change */
    size_t count;
    uint64_t sequence;
    int64_t observed_since;
    uint64_t lost_sequence; /* the last change that was missed or dropped */
    int64_t lost_time;
} tracking = {.lock = PTHREAD_MUTEX_INITIALIZER};

static const char *root_of(const char *path)
{
    for (size_t i = 0; i < tracking.roots.count; i++) {
        const char *root = tracking.roots.items[i], *rest = text_after(path, root);

        if (rest && (*rest == '/' || *rest == '\0' || text_equal(root, "/")))
            return root;
    }
    return "/";
}

/* A pattern is tried on the whole path, on the path below its root, and on the name. */
static bool matches(const Strings *patterns, const char *path)
{
    const char *below = path + strlen(root_of(path));
    const char *forms[] = {path, below + (*below == '/'), strrchr(path, '/') + 1};

    for (size_t i = 0; i < patterns->count; i++) {
        FOR_EACH (form, forms) {
            if (fnmatch(patterns->items[i], *form, 0) == 0)
                return true;
        }
    }
    return false;
}

static bool is_excluded(void *unused, const char *path)
{
    (void)unused;
    return matches(&tracking.excludes, path);
}

static void drop_files(size_t first, size_t count)
{
    for (size_t i = first; i < first + count; i++)
        free(tracking.files[i].path);
    tracking.count -= count;
    memmove(tracking.files + first, tracking.files + first + count, (tracking.count - first) * sizeof(ChangedFile));
}

static void note_change(void *unused, const char *path, Change change)
{
    ChangedFile file = {.sequence = ++tracking.sequence, .time = clock_wall(), .changes = 1U << change};

    (void)unused;
    if (!path) {
        tracking.lost_sequence = file.sequence;
        tracking.lost_time = file.time;
        return;
    }
    if (tracking.includes.count > 0 && !matches(&tracking.includes, path))
        return;
    for (size_t i = tracking.count; i-- > 0;) {
        if (text_equal(tracking.files[i].path, path)) {
            file.changes |= tracking.files[i].changes;
            drop_files(i, 1);
            break;
        }
    }
    if (tracking.count == FILES_MAX) {
        const ChangedFile *last = &tracking.files[FILES_DROPPED_AT_ONCE - 1];

        tracking.lost_sequence = MAX(tracking.lost_sequence, last->sequence);
        tracking.lost_time = MAX(tracking.lost_time, last->time);
        drop_files(0, FILES_DROPPED_AT_ONCE);
    }
    file.path = text_duplicate(path);
    tracking.files[tracking.count++] = file;
}

/* Gives the descriptor to wait on. Should it be closed meanwhile, the notifier ends the wait. */
static int drain(void)
{
    LOCK(&tracking.lock);

    if (!tracking.watcher)
        return -1;
    watcher_drain(tracking.watcher);
    return watcher_fd(tracking.watcher);
}

static _Noreturn void *follow_changes(void *argument)
{
    Listener *replaced = argument;
    Error err;

    for (;;) {
        listener_clear(replaced);
        wait_fd(drain(), POLLIN, wait_or_cancel(WAIT_FOREVER, replaced->fd), &err);
    }
}

static int start_thread(Error *err)
{
    static Listener replaced;

    if (tracking.has_thread)
        return 0;
    if (listener_open(&replaced, &tracking.replaced, err) < 0 ||
        thread_start(NULL, follow_changes, &replaced, err) < 0) {
        listener_close(&replaced);
        return -1;
    }
    tracking.files = reallocate(NULL, FILES_MAX, sizeof(ChangedFile));
    tracking.has_thread = true;
    return 0;
}

static void read_texts(const Frame *frame, Field field, Strings *texts)
{
    const char *text;

    for (size_t position = 0; (text = frame_next_text(frame, field, &position));)
        strings_add(texts, text);
}

static void stop_tracking(void)
{
    if (tracking.watcher)
        watcher_free(TAKE(tracking.watcher));
    if (tracking.count > 0)
        drop_files(0, tracking.count);
    strings_free(&tracking.roots);
    strings_free(&tracking.includes);
    strings_free(&tracking.excludes);
    tracking.observed_since = tracking.lost_time = 0;
    tracking.lost_sequence = 0;
    notifier_notify(&tracking.replaced);
}

static int start_tracking(const Frame *request, Error *err)
{
    AUTO_STRINGS Strings roots = {0};
    Account account;

    if (account_find(frame_text(request, FIELD_USER), &account, err) < 0 || start_thread(err) < 0)
        return -1;
    read_texts(request, FIELD_PATH, &roots);
    read_texts(request, FIELD_INCLUDE, &tracking.includes);
    read_texts(request, FIELD_EXCLUDE, &tracking.excludes);
    if (roots.count == 0)
        strings_add(&roots, "~");

    AUTO(watcher_free)
    Watcher *watcher = watcher_create((WatchOptions){note_change, is_excluded, NULL, true, false}, err);

    if (!watcher)
        return -1;
    for (size_t i = 0; i < roots.count; i++) {
        AUTO(free) char *root = account_resolve(&account, roots.items[i]);

        strings_add(&tracking.roots, root);
        if (watcher_add(watcher, root, err) < 0)
            return -1;
    }
    tracking.watcher = TAKE(watcher);
    tracking.observed_since = clock_wall();
    return 0;
}

static void describe_tracking(Frame *reply)
{
    frame_put_number(reply, FIELD_ENABLED, tracking.watcher != NULL);
    frame_put_number(reply, FIELD_SEQUENCE, tracking.sequence);
    frame_put_number(reply, FIELD_OBSERVED_SINCE, (uint64_t)tracking.observed_since);
    frame_put_number(reply, FIELD_RETAINED_SINCE, (uint64_t)MAX(tracking.observed_since, tracking.lost_time));
}

int handle_track(Request *request, Error *err)
{
    static Buffer settings;
    const Buffer *wanted = &request->frame.fields;

    LOCK(&tracking.lock);

    /* The same settings again keep what has been recorded, so a retry loses nothing. */
    if (!tracking.watcher || settings.size != wanted->size || memcmp(settings.data, wanted->data, wanted->size) != 0) {
        stop_tracking();
        settings.size = 0;
        buffer_append(&settings, wanted->data, wanted->size);
        if (frame_number(&request->frame, FIELD_ENABLED) && start_tracking(&request->frame, err) < 0)
            return -1;
    }
    describe_tracking(&request->reply);
    return 0;
}

static void encode_files(const Frame *request, Buffer *frames, Frame *reply)
{
    uint64_t after = frame_number(request, FIELD_SEQUENCE);
    int64_t since = (int64_t)frame_number(request, FIELD_TIME);
    AUTO_FRAME Frame item = {0};

    LOCK(&tracking.lock);

    for (size_t i = 0; i < tracking.count; i++) {
        const ChangedFile *file = &tracking.files[i];

        if (file->sequence <= after || file->time < since)
            continue;
        frame_reset(&item, FRAME_ITEM);
        frame_put_text(&item, FIELD_PATH, file->path);
        frame_put_text(&item, FIELD_ROOT, root_of(file->path));
        frame_put_number(&item, FIELD_TIME, (uint64_t)file->time);
        for (Change change = CHANGE_CREATED; change <= CHANGE_ATTRIBUTES; change++) {
            if (file->changes & 1U << change)
                frame_put_number(&item, FIELD_CHANGE, change);
        }
        frame_encode(&item, frames);
    }
    describe_tracking(reply);
    frame_put_number(reply, FIELD_OVERFLOWED, tracking.lost_sequence > after && tracking.lost_time >= since);
}

int handle_changed(Request *request, Error *err)
{
    AUTO_BUFFER Buffer frames = {0};

    drain();
    encode_files(&request->frame, &frames, &request->reply);
    return io_write(request->fd, buffer_bytes(&frames), WAIT_FOREVER, err);
}
