/* Each build that has been started has a thread, which waits for a turn, does the work, and records how it ended. */
#include <sys/eventfd.h>
#include <sys/sysinfo.h>

#include "base/log.h"
#include "base/text.h"
#include "control/building.h"

#define INTERRUPTED "the server stopped before the build ended: build again"

enum {
    ID_BYTES = 16,
    UNFINISHED_MAX = 32, /* of one tenant */
    STARTED_MAX = 512,   /* of all */
    AT_ONCE_MIN = 2,
    PROCESSORS_PER_BUILD = 2,
    KEPT_MAX = 200, /* of one tenant's that have ended */
    CANCEL_WAIT = 10 * 1000,
    SAVE_RETRY = 1000,
    BUILD_TIMEOUT = 4 * 60 * 60 * 1000,
    ABANDONED_AFTER = 60 * 60 * 1000, /* a build that waits, and an upload */
    KEPT_FOR = 7 * 24 * 60 * 60 * 1000,
};

static int save(Control *control, const BuildRecord *record, Error *err)
{
    int result = table_put(control->store, &BUILDS, record, err);

    notifier_notify(&control->builds->changed);
    return MIN(result, 0);
}

static void mark_ended(BuildRecord *record, BuildState state, const Error *why)
{
    record->state = state;
    record->memory_mib = 0;
    record->completed_at = clock_wall();
    if (why) {
        record->error_kind = why->kind == ERROR_INTERNAL && (why->errnum == ENOSPC || why->errnum == EDQUOT)
                                 ? ERROR_CAPACITY
                                 : why->kind;
        record->error = text_duplicate(why->message);
    }
}

static int check_room(const Caller *caller, Error *err)
{
    AUTO_RECORDS Records unfinished = {0};

    if (store_unfinished_builds(caller->control->store, caller->tenant.text, &unfinished, err) < 0)
        return -1;
    if (unfinished.count < UNFINISHED_MAX)
        return 0;
    return error_set(err, ERROR_BUSY, "%d builds wait or run already: let some end, or cancel them", UNFINISHED_MAX);
}

static void describe(const Caller *caller, BuildRecord *record)
{
    uint8_t random[ID_BYTES];

    random_fill(random, sizeof random);
    record->id = id_of(BUILD_PREFIX);
    text_hex(random, sizeof random, record->id.text + strlen(BUILD_PREFIX));
    record->tenant = caller->tenant;
    record->state = BUILD_WAITING;
    record->created_at = clock_wall();
}

int build_create(const Caller *caller, BuildRecord *record, Error *err)
{
    LOCK(&caller->control->builds->lock);

    describe(caller, record);
    return check_room(caller, err) < 0 ? -1 : save(caller->control, record, err);
}

int build_get(const Caller *caller, const char *id, BuildRecord *record, Error *err)
{
    Id copy = id_of(id); /* it may be the record's own */

    build_record_free(record);

    int found = store_find_build(caller->control->store, caller->tenant.text, copy.text, record, err);

    return found == 0 ? error_set(err, ERROR_NOT_FOUND, "build %s not found", copy.text) : MIN(found, 0);
}

int build_replay(const Caller *caller, const RequestKey *key, BuildRecord *record, Error *err)
{
    int found = id_is_set(&key->key) ? store_find_build_by_key(caller->control->store, key->key.text, record, err) : 0;

    return found > 0 && request_key_check(key, &record->request, err) < 0 ? -1 : found;
}

int build_list(const Caller *caller, const Page *page, Records *records, Error *err)
{
    return store_list_builds(caller->control->store, caller->tenant.text, page, records, err);
}

Id build_of_release(const Caller *caller, const Id *release)
{
    AUTO_RECORD(build_record) BuildRecord record = {0};

    store_find_build_of(caller->control->store, caller->tenant.text, release->text, &record, &(Error){0});
    return record.id;
}

const Caller *build_caller(const Build *build)
{
    return &build->caller;
}

const BuildRecord *build_record(const Build *build)
{
    return &build->record;
}

Wait build_wait(const Build *build)
{
    return (Wait){build->deadline, build->cancel_fd};
}

int build_check(const Build *build, Error *err)
{
    if (build->caller.control->is_stopping)
        return error_set(err, ERROR_UNAVAILABLE, INTERRUPTED);
    if (build->is_cancelled)
        return error_set(err, ERROR_CONFLICT, "the build was cancelled");
    if (wait_is_over(build_wait(build)))
        return error_set(err, ERROR_TIMEOUT, "the build took more than %d hours", (int)(BUILD_TIMEOUT / HOURS(1)));
    return 0;
}

void build_set_release(Build *build, const Id *release)
{
    build->record.release = *release;
}

int build_reserve(Build *build, uint32_t memory_mib, Error *err)
{
    Database *store = build->caller.control->store;
    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);

    build->record.memory_mib = memory_mib;
    if (!transaction || table_put(store, &BUILDS, &build->record, err) < 0 ||
        quota_check(store, build->caller.tenant.text, true, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

/* A null tenant counts all. */
static size_t count_running_locked(const Builds *builds, const Id *tenant)
{
    size_t count = 0;

    for (const Build *build = TAILQ_FIRST(&builds->all); build; build = TAILQ_NEXT(build, link))
        count += build->has_turn && (!tenant || text_equal(build->caller.tenant.text, tenant->text));
    return count;
}

/*
 * The next turn goes to the oldest build of the tenants who have the fewest running. For a tenant who has none there
 * are twice as many turns, so that nobody can hold them all.
 */
static bool try_for_turn(Build *build)
{
    Builds *builds = build->caller.control->builds;
    size_t at_once = (size_t)MAX(AT_ONCE_MIN, get_nprocs() / PROCESSORS_PER_BUILD), fewest = SIZE_MAX;
    const Build *next = NULL;

    LOCK(&builds->lock);
    size_t turns = count_running_locked(builds, &build->caller.tenant) == 0 ? 2 * at_once : at_once;

    if (count_running_locked(builds, NULL) >= turns)
        return false;
    for (const Build *other = TAILQ_FIRST(&builds->all); other; other = TAILQ_NEXT(other, link)) {
        size_t running = other->has_turn ? SIZE_MAX : count_running_locked(builds, &other->caller.tenant);

        if (running < fewest) {
            fewest = running;
            next = other;
        }
    }
    return build->has_turn = next == build;
}

static int wait_for_turn(Build *build, Error *err)
{
    AUTO_LISTENER Listener listener = {0};

    if (listener_open(&listener, &build->caller.control->builds->changed, err) < 0)
        return -1;
    for (bool has_said = false; !try_for_turn(build); has_said = true) {
        if (!has_said)
            build_log(build, BUILD_INFO, "Waiting for other builds to end");
        if (listener_wait(&listener, build_wait(build), err) < 0 || build_check(build, err) < 0)
            return -1;
    }
    build->deadline = clock_monotonic() + BUILD_TIMEOUT;
    build->record.state = BUILD_RUNNING;
    build->record.started_at = clock_wall();
    return save(build->caller.control, &build->record, err);
}

/* The end has happened whether or not it can be written down, as on a full disk. */
static void record_end(Build *build, int result, Error *why)
{
    Control *control = build->caller.control;
    BuildRecord *record = &build->record;
    BuildState state = BUILD_SUCCEEDED;
    Error err;

    /* A wait that was cut short does not know why. */
    if (result < 0)
        state = build_check(build, why) < 0 && why->kind == ERROR_CONFLICT ? BUILD_CANCELLED : BUILD_FAILED;
    build_log_close(build, state == BUILD_FAILED);
    mark_ended(record, state, result < 0 ? why : NULL);
    log_info("build %s of %s: %s%s%s", record->id.text, record->template, BUILD_STATE_NAMES[state],
             state == BUILD_FAILED ? ": " : "", state == BUILD_FAILED ? record->error : "");
    while (save(control, record, &err) < 0 &&
           wait_pause(SAVE_RETRY, wait_or_cancel(WAIT_FOREVER, control->stop_fd), &err) == 0)
        continue;
}

static void build_free(Build *build)
{
    fd_close(&build->cancel_fd);
    build_record_free(&build->record);
    free(build);
}

static void leave(Build *build)
{
    Builds *builds = build->caller.control->builds;

    LOCK(&builds->lock);

    TAILQ_REMOVE(&builds->all, build, link);
    notifier_notify(&builds->changed);
}

static void *run(void *argument)
{
    Build *build = argument;
    Control *control = build->caller.control;
    Error err;
    int result = wait_for_turn(build, &err) < 0 ? -1 : build->work.run(build, build->work.context, &err);

    build->work.free(build->work.context);
    uploads_drop(control->builds, 0);
    record_end(build, result, &err);
    leave(build);
    build_free(build);
    count_worker(control, -1);
    return NULL;
}

static int launch_locked(const Caller *caller, BuildRecord *record, const BuildWork *work, Error *err)
{
    Control *control = caller->control;
    size_t started = 0;

    for (const Build *build = TAILQ_FIRST(&control->builds->all); build; build = TAILQ_NEXT(build, link))
        started++;
    if (control->is_stopping)
        return error_set(err, ERROR_UNAVAILABLE, "the server is stopping");
    if (started >= STARTED_MAX)
        return error_set(err, ERROR_BUSY, "too many builds are waiting");

    AUTO_FD int cancel_fd = eventfd(0, EFD_CLOEXEC);

    if (cancel_fd < 0)
        return error_system(err, "make an eventfd");
    record->state = BUILD_QUEUED;
    record->worker = control->worker_id;
    if (save(control, record, err) < 0)
        return -1;

    Build *build = allocate(sizeof *build);

    *build = (Build){.cancel_fd = fd_take(&cancel_fd), .deadline = NO_DEADLINE, .caller = *caller, .work = *work};
    record_copy(&BUILDS, record, &build->record);
    /* The thread begins by taking the lock. */
    if (thread_start(NULL, run, build, err) < 0) {
        build_free(build);
        mark_ended(record, BUILD_FAILED, err);
        save(control, record, &(Error){0});
        return -1;
    }
    TAILQ_INSERT_TAIL(&control->builds->all, build, link);
    count_worker(control, 1);
    return 0;
}

static int check_waiting(const Caller *caller, BuildRecord *record, Error *err)
{
    if (build_get(caller, record->id.text, record, err) < 0)
        return -1;
    if (record->state == BUILD_WAITING)
        return 0;
    return error_set(err, ERROR_CONFLICT, "build %s is %s, and cannot be started again", record->id.text,
                     BUILD_STATE_NAMES[record->state]);
}

static int launch(const Caller *caller, BuildRecord *record, bool is_new, const BuildWork *work, Error *err)
{
    {
        LOCK(&caller->control->builds->lock);

        if ((is_new ? check_room(caller, err) : check_waiting(caller, record, err)) == 0 &&
            launch_locked(caller, record, work, err) == 0)
            return 0;
    }
    work->free(work->context);
    return -1;
}

int build_start(const Caller *caller, BuildRecord *record, const BuildWork *work, Error *err)
{
    return launch(caller, record, false, work, err);
}

int build_submit(const Caller *caller, BuildRecord *record, const BuildWork *work, Error *err)
{
    describe(caller, record);
    return launch(caller, record, true, work, err);
}

static void interrupt(Build *build)
{
    build->is_cancelled = true;
    eventfd_write(build->cancel_fd, 1);
}

static int ask_to_end(const Caller *caller, const char *id, BuildRecord *record, Error *err)
{
    Builds *builds = caller->control->builds;
    Error why;

    LOCK(&builds->lock);

    if (build_get(caller, id, record, err) < 0)
        return -1;
    for (Build *build = TAILQ_FIRST(&builds->all); build; build = TAILQ_NEXT(build, link)) {
        if (text_equal(build->record.id.text, record->id.text))
            interrupt(build);
    }
    if (record->state != BUILD_WAITING)
        return 0;
    error_set(&why, ERROR_CONFLICT, "the build was cancelled");
    mark_ended(record, BUILD_CANCELLED, &why);
    return save(caller->control, record, err);
}

int build_cancel(const Caller *caller, const char *id, BuildRecord *record, Error *err)
{
    AUTO_LISTENER Listener listener = {0};
    Wait wait = control_wait(caller->control, CANCEL_WAIT);

    if (listener_open(&listener, &caller->control->builds->changed, err) < 0 || ask_to_end(caller, id, record, err) < 0)
        return -1;
    while (!build_has_ended(record) && !wait_is_over(wait) && listener_wait(&listener, wait, err) == 0) {
        if (build_get(caller, record->id.text, record, err) < 0)
            return -1;
    }
    return 0;
}

bool builds_interrupt(Control *control, const Id *tenant)
{
    bool has_any = false;

    if (!control->builds)
        return false;

    LOCK(&control->builds->lock);

    for (Build *build = TAILQ_FIRST(&control->builds->all); build; build = TAILQ_NEXT(build, link)) {
        if (!tenant || text_equal(build->caller.tenant.text, tenant->text)) {
            interrupt(build);
            has_any = true;
        }
    }
    return has_any;
}

int builds_open(Control *control, Strings *in_use, Error *err)
{
    AUTO_RECORDS Records unfinished = {0}, steps = {0};
    Error why;

    control->builds = allocate(sizeof *control->builds);
    TAILQ_INIT(&control->builds->all);
    TAILQ_INIT(&control->builds->uploads);
    if (store_unfinished_builds(control->store, NULL, &unfinished, err) < 0 ||
        store_list_cached_steps(control->store, NULL, &steps, err) < 0)
        return -1;
    for (size_t i = 0; i < steps.count; i++)
        strings_add(in_use, ((CachedStep *)steps.items)[i].result.text);
    error_set(&why, ERROR_UNAVAILABLE, INTERRUPTED);
    for (size_t i = 0; i < unfinished.count; i++) {
        BuildRecord *record = (BuildRecord *)unfinished.items + i;

        if (!text_equal(record->worker.text, control->worker_id.text))
            continue;
        mark_ended(record, BUILD_FAILED, &why);
        if (save(control, record, err) < 0)
            return -1;
    }
    return 0;
}

int builds_prune(Control *control, Error *err)
{
    int64_t now = clock_wall();

    uploads_drop(control->builds, now - ABANDONED_AFTER);
    return store_prune_builds(control->store, now - KEPT_FOR, now - ABANDONED_AFTER, KEPT_MAX, err);
}

void builds_close(Control *control)
{
    if (control->builds)
        uploads_drop(control->builds, INT64_MAX);
    free(control->builds);
}
