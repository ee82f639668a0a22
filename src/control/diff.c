/*
 * An agent lists how its files differ from the template. For the difference from a snapshot, that snapshot is restored
 * with its workload frozen, its agent is asked the same, and the two lists are compared: so a capture pays nothing for
 * it.
 */
#include "base/text.h"
#include "control/internal.h"
#include "control/snapshots.h"
#include "node/agent.h"

enum {
    RESTORED_MAX = 4, /* at once: these VMs count against no tenant */
    LISTED_MAX = 200 * 1000,
    LISTED_BYTES_MAX = 48 * 1024 * 1024,
    LIST_TIMEOUT = 5 * 60 * 1000,
};

typedef struct {
    char *path, *fingerprint;
    Change change;
    int64_t mode;
} Difference;

typedef struct {
    Difference *items;
    size_t count;
} Differences;

#define AUTO_DIFFERENCES __attribute__((cleanup(differences_free)))

static void differences_free(Differences *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].path);
        free(list->items[i].fingerprint);
    }
    free(list->items);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const Difference *)a)->path, ((const Difference *)b)->path);
}

static int ask(Machine *machine, const char *scope, Differences *list, Error *err)
{
    ListBounds bounds = {wait_for(LIST_TIMEOUT), LISTED_MAX, LISTED_BYTES_MAX};
    AUTO_FRAME Frame frame = {.type = REQUEST_DIFF};
    AUTO_CALL Call call = CALL_NONE;
    int more;

    frame_put_text(&frame, FIELD_PATH, scope);
    if (call_open(&call, machine, &frame, err) < 0)
        return -1;
    while ((more = call_next_item(&call, &frame, &bounds, err)) > 0) {
        const char *path = frame_text(&frame, FIELD_PATH), *fingerprint = frame_text(&frame, FIELD_FINGERPRINT);
        uint64_t change = frame_number(&frame, FIELD_CHANGE);

        if (!path || !fingerprint || change < CHANGE_CREATED || change > CHANGE_REMOVED)
            return agent_garbage("a malformed difference", err);
        if ((list->count & (list->count - 1)) == 0)
            list->items = reallocate(list->items, 2 * list->count + 1, sizeof(Difference));
        list->items[list->count++] = (Difference){text_duplicate(path), text_duplicate(fingerprint), (Change)change,
                                                  agent_number(&frame, FIELD_MODE)};
    }
    if (more < 0)
        return bounds.items == 0
                   ? error_wrap(err, "more than %d files differ from the template, so name a directory", LISTED_MAX)
                   : -1;
    if (list->count > 1)
        qsort(list->items, list->count, sizeof(Difference), compare_paths);
    return 0;
}

static int restore_and_ask(Control *control, const Source *source, const char *scope, Differences *list, Error *err)
{
    AUTO(machine_destroy) Machine *machine = source_start(control, source, NULL, NULL, err);

    return machine ? ask(machine, scope, list, err) : -1;
}

static int ask_snapshot(const Caller *caller, const Visit *visit, const char *reference, const char *scope,
                        Differences *list, Error *err)
{
    AUTO_SOURCE Source source = {0};

    if (snapshot_resolve(caller, visit->sandbox->id.text, reference, &source.snapshot, err) < 0)
        return -1;
    source.shape = snapshot_shape(&source.snapshot);
    if (!text_equal(source.shape.image.text, machine_shape(visit->machine)->image.text))
        return error_set(err, ERROR_PRECONDITION, "the snapshot is of another template");

    static atomic_int restored;
    int result = ++restored > RESTORED_MAX
                     ? error_set(err, ERROR_BUSY, "too many comparisons with snapshots are under way")
                     : restore_and_ask(caller->control, &source, scope, list, err);

    restored--;
    return result;
}

/* A null side is as in the template. Gives 0 if the two are the same. */
static Change change_between(const Difference *then, const Difference *now)
{
    bool existed = then ? then->change != CHANGE_REMOVED : now->change != CHANGE_CREATED;
    bool exists = now ? now->change != CHANGE_REMOVED : then->change != CHANGE_CREATED;

    if (then && now && text_equal(then->fingerprint, now->fingerprint))
        return 0;
    return !existed ? CHANGE_CREATED : exists ? CHANGE_MODIFIED : CHANGE_REMOVED;
}

int sandbox_diff(const Caller *caller, const char *sandbox, const char *snapshot, const char *scope,
                 EachDifference *each, void *context, Error *err)
{
    AUTO_DIFFERENCES Differences then = {0}, now = {0};
    AUTO(free) char *directory = text_duplicate(scope ? scope : "/");
    AUTO_VISIT Visit visit = {0};

    if (check_path(directory, "path", err) < 0 || directory[0] != '/')
        return error_field(err, ERROR_INVALID, "path", "path must be absolute, and at most 4096 bytes");
    for (size_t length = strlen(directory); length > 1 && directory[length - 1] == '/'; length--)
        directory[length - 1] = '\0';
    if (visit_open(caller, sandbox, FOR_ACCESS, &visit, err) < 0 ||
        (snapshot && ask_snapshot(caller, &visit, snapshot, directory, &then, err) < 0) ||
        ask(visit.machine, directory, &now, err) < 0)
        return -1;
    for (size_t i = 0, j = 0; i < then.count || j < now.count;) {
        int order = i == then.count ? 1 : j == now.count ? -1 : compare_paths(&then.items[i], &now.items[j]);
        const Difference *old = order <= 0 ? &then.items[i++] : NULL, *new = order >= 0 ? &now.items[j++] : NULL;
        const Difference *either = order >= 0 ? new : old;
        Change change = change_between(old, new);

        if (change)
            each(context, either->path, change, either->mode);
    }
    return 0;
}
