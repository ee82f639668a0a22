/*
 * The collector of a cluster. What is to be tidied is in the records, where any worker finds it, and the first to claim
 * a chore does it for all. A claim only saves work: each chore is safe however many do it at once.
 */
#include "base/text.h"
#include "control/artifacts.h"
#include "control/collector.h"
#include "control/fleet.h"
#include "control/image_cache.h"

enum {
    ROUND = 1000,
    POLL_INTERVAL = 5 * 1000, /* for what other workers have asked for */
    CLAIM_TIME = 60 * 1000,
    REST_FACTOR = 4, /* times as long as it took, so that a busy tenant is not swept without pause */
    RETRY_AFTER = 10 * 1000,
    CHORES_PER_ROUND = 8,
    DEPOSIT_PATIENCE = 10 * 60 * 1000,
    REVIEW_INTERVAL = 60 * 1000,
    ABANDONED_AFTER = 6 * 60 * 60 * 1000, /* a deposit, or a runtime that nothing uses */
};

typedef struct {
    Control *control;
    bool has_begun;
    bool has_news; /* a request has come, or an artifact may have lost its last user */
    Wait until_poll, until_review;
} Rounds;

static int sweep_images(Control *control, const char *tenant, Error *err)
{
    return shelf_collect(control->store, image_cache_vault(control->image_cache), SHELF_IMAGES, tenant, &(uint64_t){0},
                         err);
}

static int sweep_snapshots(Control *control, const char *tenant, Error *err)
{
    Database *store = control->store;
    int64_t artifacts;
    uint64_t size;

    if (shelf_collect(store, control->vault, SHELF_SNAPSHOTS, tenant, &size, err) < 0)
        return -1;

    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, tenant, err);

    if (!transaction || store_measure_artifacts(store, tenant, &artifacts, err) < 0 ||
        store_count_stored(store, tenant, (int64_t)size + artifacts, false, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static int is_erasing(Control *control, const Id *id, Error *err)
{
    TenantRecord tenant = {0};

    return store_find_tenant(control->store, id->text, &tenant, err) < 0 ? -1 : tenant.is_erasing != 0;
}

/* Its chunks go by a sweep like any other, which cannot harm a new tenant that has taken the name meanwhile. */
static int finish_erasing(Control *control, const Id *tenant, Error *err)
{
    AUTO_STRINGS Strings snapshots = {0};
    int result = store_tenant_is_busy(control->store, tenant->text, err);

    if (result != 0)
        return MIN(result, 0);
    if (collector_drop_snapshots(control, tenant, &snapshots, err) < 0)
        return -1;
    for (size_t i = 0; i < snapshots.count; i++) {
        Id id = id_of(snapshots.items[i]);

        if (fleet_announce(control, NOTICE_SNAPSHOT_DELETED, tenant, &id, err) < 0)
            return -1;
    }
    if (store_uproot_tenant(control->store, tenant->text, err) < 0 || artifacts_collect(control, err) < 0 ||
        sweep_snapshots(control, tenant->text, err) < 0 || sweep_images(control, tenant->text, err) < 0 ||
        (result = is_erasing(control, tenant, err)) < 0)
        return -1;
    return result ? collector_forget_tenant(control, tenant, err) : 0;
}

/* An open deposit may be all that keeps a chunk, and asks for no sweep when it closes. */
static int ask_again_if_storing(Control *control, const Chore *chore, Error *err)
{
    int is_storing = store_has_deposit(control->store, chore->kind.text, chore->tenant.text, DEPOSIT_PATIENCE, err);

    return is_storing > 0 ? store_want_chore(control->store, chore->kind.text, chore->tenant.text, err) : is_storing;
}

static int perform(Control *control, const Chore *chore, Error *err)
{
    if (text_equal(chore->kind.text, CHORE_ARTIFACTS))
        return artifacts_collect(control, err);
    if (text_equal(chore->kind.text, CHORE_PRUNING))
        return store_prune_bucket(control->store, ABANDONED_AFTER, err);
    if (ask_again_if_storing(control, chore, err) < 0)
        return -1;
    if (text_equal(chore->kind.text, SHELF_IMAGES))
        return sweep_images(control, chore->tenant.text, err);

    int is_doomed = is_erasing(control, &chore->tenant, err);

    if (is_doomed < 0)
        return -1;
    return is_doomed ? finish_erasing(control, &chore->tenant, err) : sweep_snapshots(control, chore->tenant.text, err);
}

static int do_chores(Control *control, Error *err)
{
    for (int i = 0; i < CHORES_PER_ROUND && !control->is_stopping; i++) {
        Chore chore = {0};
        int64_t start = clock_monotonic();
        int is_ours = store_claim_chore(control->store, CLAIM_TIME, &chore, err);

        if (is_ours <= 0)
            return is_ours;

        bool is_done = perform(control, &chore, err) == 0;
        int64_t rest = is_done ? MAX(ROUND, REST_FACTOR * (clock_monotonic() - start)) : RETRY_AFTER;

        if (!is_done)
            log_warning("cannot tidy the %s of \"%s\": %s", chore.kind.text, chore.tenant.text, err->message);
        if (store_end_chore(control->store, &chore, is_done, rest, err) < 0)
            return -1;
    }
    return 0;
}

/* Each worker can delete only its own sandboxes, so all of them look. */
static int evict_erased(Control *control, Error *err)
{
    AUTO_STRINGS Strings tenants = {0};

    if (store_list_erasing_tenants(control->store, &tenants, err) < 0)
        return -1;
    for (size_t i = 0; i < tenants.count; i++) {
        Id tenant = id_of(tenants.items[i]);
        int is_busy = collector_evict(control, &tenant, err);

        if (is_busy < 0 || (!is_busy && store_want_chore(control->store, SHELF_SNAPSHOTS, tenant.text, err) < 0))
            return -1;
    }
    return 0;
}

static int pass_requests_on(Control *control, Error *err)
{
    AUTO_STRINGS Strings tenants = collector_take_requests(control);
    int result = 0;

    for (size_t i = 0; i < tenants.count; i++) {
        Id tenant = id_of(tenants.items[i]);

        if (result < 0 || (result = store_want_chore(control->store, SHELF_SNAPSHOTS, tenant.text, err)) < 0)
            collector_request(control, &tenant);
    }
    return MIN(result, 0);
}

/* For what changes with time alone, and for notices that this worker was away for. */
static int review(Control *control, Error *err)
{
    AUTO_STRINGS Strings removed = {0};

    if (store_want_chore(control->store, CHORE_ARTIFACTS, SYSTEM_TENANT, err) < 0 ||
        store_want_chore(control->store, CHORE_PRUNING, SYSTEM_TENANT, err) < 0 ||
        image_cache_review(control->image_cache, &removed, err) < 0)
        return -1;
    for (size_t i = 0; i < removed.count; i++) {
        Id image = id_of(removed.items[i]);

        node_drop_boot_snapshots(control->node, &image);
    }
    return 0;
}

static int go_round(Rounds *rounds, Error *err)
{
    Control *control = rounds->control;

    if (image_cache_trim(control->image_cache, err) < 0)
        return -1;
    if (!rounds->has_news && !wait_is_over(rounds->until_poll))
        return 0;
    rounds->until_poll = wait_for(POLL_INTERVAL);
    /* An earlier server may have died before it passed its requests on. */
    if (!rounds->has_begun && store_want_chore_for_all(control->store, SHELF_SNAPSHOTS, err) < 0)
        return -1;
    rounds->has_begun = true;
    if (rounds->has_news && (artifacts_give_up_holds(control, err) < 0 ||
                             store_want_chore(control->store, CHORE_ARTIFACTS, SYSTEM_TENANT, err) < 0))
        return -1;
    rounds->has_news = false;
    if (wait_is_over(rounds->until_review)) {
        if (review(control, err) < 0)
            return -1;
        rounds->until_review = wait_for(REVIEW_INTERVAL);
    }
    if (pass_requests_on(control, err) < 0 || evict_erased(control, err) < 0)
        return -1;
    return fleet_is_leaving(control) ? 0 : do_chores(control, err);
}

void chores_run(Control *control, Listener *untidy)
{
    Rounds rounds = {control, .has_news = true};
    bool was_failing = false;
    Error err;

    while (wait_pause(ROUND, wait_or_cancel(WAIT_FOREVER, control->stop_fd), &err) == 0) {
        rounds.has_news |= listener_wait(untidy, wait_for(0), &err) == 0;

        bool is_failing = go_round(&rounds, &err) < 0;

        if (is_failing && !was_failing)
            log_warning("cannot tidy the bucket: %s", err.message);
        was_failing = is_failing;
    }
}
