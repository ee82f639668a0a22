/*
 * Snapshots in the form that a VMM maps. Each is a directory that appears whole, by a rename, and never changes.
 *
 * Nothing here is synced, and nothing here is the only copy of anything: after the host has restarted, all of it is
 * thrown away. Evicting a snapshot does no harm to its machines, which have their own links to its files.
 */
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "node/internal.h"

#define DRAFT_PREFIX "draft_"
#define FILE_BOOT_ID DIR_SNAPSHOTS "/.boot-id"

struct Snapshot {
    TAILQ_ENTRY(Snapshot) link;
    Node *node;
    Id id;
    uint64_t size;
    Likeness *likeness; /* once it has been asked for */
    int references;
    bool is_dropped;
    bool is_ready; /* otherwise a thread is producing or evicting it */
};

Path snapshot_path(const Snapshot *snapshot, const char *file)
{
    return layout_path(DIR_SNAPSHOTS, snapshot->id.text, file);
}

Likeness *snapshot_likeness(Snapshot *snapshot)
{
    LOCK(&snapshot->node->lock);

    if (!snapshot->likeness)
        snapshot->likeness = likeness_create(snapshot_path(snapshot, NULL).text);
    return snapshot->likeness;
}

static void snapshot_free(Snapshot *snapshot)
{
    if (snapshot->likeness)
        likeness_free(snapshot->likeness);
    free(snapshot);
}

static uint64_t measure(const Snapshot *snapshot)
{
    static const char *const files[] = {FILE_MEMORY, FILE_STATE, FILE_DISK};
    uint64_t size = 0;
    struct stat status;

    FOR_EACH (file, files) {
        if (stat(snapshot_path(snapshot, *file).text, &status) == 0)
            size += (uint64_t)status.st_blocks * S_BLKSIZE;
    }
    return size;
}

static Snapshot *add_locked(Node *node, const Id *id)
{
    Snapshot *snapshot = allocate(sizeof *snapshot);

    *snapshot = (Snapshot){.node = node, .id = *id};
    TAILQ_INSERT_TAIL(&node->snapshots, snapshot, link);
    return snapshot;
}

static void forget(Snapshot *snapshot)
{
    Node *node = snapshot->node;

    LOCK(&node->lock);

    TAILQ_REMOVE(&node->snapshots, snapshot, link);
    snapshot_free(snapshot);
    notifier_notify(&node->snapshot_settled);
}

/* It leaves its name first, so that a crash cannot leave half of it there. */
static void remove_directory(const char *path)
{
    Path doomed = layout_path(DIR_SNAPSHOTS, id_generate(DRAFT_PREFIX).text, NULL);
    Error err;

    if (tree_remove(AT_FDCWD, rename(path, doomed.text) == 0 ? doomed.text : path, &err) < 0)
        log_warning("%s", err.message);
}

static Snapshot *choose_victim(Node *node)
{
    LOCK(&node->lock);
    Snapshot *victim = NULL;
    uint64_t unused = 0;

    for (Snapshot *snapshot = TAILQ_FIRST(&node->snapshots); snapshot; snapshot = TAILQ_NEXT(snapshot, link)) {
        if (!snapshot->is_ready || snapshot->references > 0 ||
            (!snapshot->is_dropped && text_after(snapshot->id.text, KEPT_SNAPSHOT_PREFIX)))
            continue;
        if (!victim || snapshot->is_dropped)
            victim = snapshot;
        unused += snapshot->size;
    }
    if (!victim || (!victim->is_dropped && unused <= node->config.cache_size))
        return NULL;
    victim->is_ready = false;
    return victim;
}

static void evict(Node *node)
{
    for (Snapshot *victim; (victim = choose_victim(node));) {
        remove_directory(snapshot_path(victim, NULL).text);
        forget(victim);
    }
}

static void release(Snapshot *snapshot)
{
    LOCK(&snapshot->node->lock);

    snapshot->references--;
    TAILQ_REMOVE(&snapshot->node->snapshots, snapshot, link);
    TAILQ_INSERT_TAIL(&snapshot->node->snapshots, snapshot, link);
}

void snapshot_unref(Snapshot *snapshot)
{
    Node *node = snapshot->node;

    release(snapshot);
    evict(node);
}

static Snapshot *find_locked(Node *node, const Id *id)
{
    Snapshot *snapshot = TAILQ_FIRST(&node->snapshots);

    while (snapshot && !text_equal(snapshot->id.text, id->text))
        snapshot = TAILQ_NEXT(snapshot, link);
    return snapshot;
}

void node_drop_snapshot(Node *node, const Id *id)
{
    {
        LOCK(&node->lock);
        Snapshot *snapshot = find_locked(node, id);

        if (snapshot)
            snapshot->is_dropped = true;
    }
    evict(node);
}

void node_drop_boot_snapshots(Node *node, const Id *image)
{
    AUTO(free) char *prefix = text_printf(BOOT_SNAPSHOTS_OF_IMAGE, image->text);

    {
        LOCK(&node->lock);

        for (Snapshot *snapshot = TAILQ_FIRST(&node->snapshots); snapshot; snapshot = TAILQ_NEXT(snapshot, link))
            snapshot->is_dropped |= text_after(snapshot->id.text, prefix) != NULL;
    }
    evict(node);
}

Snapshot *cache_find(Node *node, const Id *id)
{
    LOCK(&node->lock);
    Snapshot *snapshot = find_locked(node, id);

    if (!snapshot || !snapshot->is_ready)
        return NULL;
    snapshot->references++;
    return snapshot;
}

uint64_t cache_size_of(Node *node, const Id *id)
{
    LOCK(&node->lock);
    const Snapshot *snapshot = find_locked(node, id);

    return snapshot ? snapshot->size : 0;
}

/* Gives a reference, or null while another thread has the entry. If it is not ready, producing it falls to the caller.
 */
static Snapshot *try_to_take(Node *node, const Id *id, bool *is_ready)
{
    LOCK(&node->lock);
    Snapshot *snapshot = find_locked(node, id);

    if (snapshot && !snapshot->is_ready)
        return NULL;
    snapshot = snapshot ? snapshot : add_locked(node, id);
    snapshot->references++;
    *is_ready = snapshot->is_ready;
    return snapshot;
}

static int produce_into(const Snapshot *snapshot, Producer *produce, void *context, Error *err)
{
    Path draft = layout_path(DIR_SNAPSHOTS, id_generate(DRAFT_PREFIX).text, NULL), path = snapshot_path(snapshot, NULL);

    /* Setup runs beside a server, and may have made the same boot snapshot. */
    if (file_exists(AT_FDCWD, path.text))
        return 0;

    int result = directory_make(AT_FDCWD, draft.text, 0700, err) < 0 ? -1 : produce(context, draft.text, err);

    if (result == 0 && rename(draft.text, path.text) < 0 && errno != ENOTEMPTY && errno != EEXIST)
        result = error_system(err, "install %s", path.text);
    remove_directory(draft.text);
    return result;
}

static void mark_ready(Snapshot *snapshot)
{
    uint64_t size = measure(snapshot);

    LOCK(&snapshot->node->lock);

    snapshot->size = size;
    snapshot->is_ready = true;
    notifier_notify(&snapshot->node->snapshot_settled);
}

Snapshot *cache_get(Node *node, const Id *id, Producer *produce, void *context, Error *err)
{
    AUTO_LISTENER Listener listener = {0};
    Snapshot *snapshot;
    bool is_ready = false;

    /* The thread that has it is bounded by its own deadlines. */
    while (!(snapshot = try_to_take(node, id, &is_ready))) {
        if ((listener.notifier ? listener_wait(&listener, WAIT_FOREVER, err)
                               : listener_open(&listener, &node->snapshot_settled, err)) < 0)
            return NULL;
    }
    if (is_ready)
        return snapshot;
    if (produce_into(snapshot, produce, context, err) < 0) {
        forget(snapshot);
        return NULL;
    }
    mark_ready(snapshot);
    return snapshot;
}

int cache_open(Node *node, Error *err)
{
    AUTO_STRINGS Strings names = {0};
    char now[64], then[64];

    if (file_read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", now, sizeof now, err) < 0)
        return -1;
    if (file_read_text(AT_FDCWD, FILE_BOOT_ID, then, sizeof then, err) < 0 || !text_equal(now, then)) {
        if (tree_remove(AT_FDCWD, DIR_SNAPSHOTS, err) < 0 || directory_make(AT_FDCWD, DIR_SNAPSHOTS, 0700, err) < 0 ||
            file_create(AT_FDCWD, FILE_BOOT_ID, bytes_of_text(now), 0600, err) < 0)
            return -1;
    }
    if (directory_list(AT_FDCWD, DIR_SNAPSHOTS, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        Id id = id_of(names.items[i]);

        if (id_is_valid(id.text, "") && !text_after(id.text, DRAFT_PREFIX))
            mark_ready(add_locked(node, &id));
    }
    return 0;
}

int cache_sweep(Node *node, const Strings *wanted, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, DIR_SNAPSHOTS, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        Id id = id_of(names.items[i]);

        if (text_after(id.text, DRAFT_PREFIX))
            remove_directory(layout_path(DIR_SNAPSHOTS, id.text, NULL).text);
        else if (!text_after(id.text, BOOT_SNAPSHOT_PREFIX) && !strings_contain(wanted, id.text))
            node_drop_snapshot(node, &id);
    }
    return 0;
}

void cache_close(Node *node)
{
    for (Snapshot *snapshot = TAILQ_FIRST(&node->snapshots), *next; snapshot; snapshot = next) {
        next = TAILQ_NEXT(snapshot, link);
        snapshot_free(snapshot);
    }
}
