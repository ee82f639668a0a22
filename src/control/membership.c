/*
 * The lease in the records runs on the database's clock, from when a renewal arrives. The one that the keepers see runs
 * on this machine's, from when it was sent, and is a third shorter. So the VMs stand still well before any other worker
 * can take them for lost.
 */
#include "control/membership.h"

#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"
#include "node/egress.h"

#define AUTHORITY_SETTING "gateway_authority"

enum {
    RENEWALS_PER_LEASE = 6,
    RENEWAL_INTERVAL_MAX = 1000,
    CHORE_INTERVAL = 500,
    LEASE_POLL = 100,
    PRUNE_INTERVAL = 10 * 60 * 1000,
    FORGOTTEN_AFTER = 60 * 60 * 1000,
};

const char *fleet_worker_id(const Control *control)
{
    return control->worker_id.text;
}

bool fleet_is_leaving(const Control *control)
{
    return control->fleet && control->fleet->is_leaving;
}

bool fleet_has_lease(const Control *control)
{
    return !control->fleet || control->fleet->config->lease->until > clock_monotonic();
}

static bool rest_for(const Control *control, int64_t duration)
{
    wait_any(NULL, 0, control_wait(control, duration), &(Error){0});
    return !control->is_stopping;
}

void fleet_wait_for_lease(Control *control)
{
    while (!fleet_has_lease(control) && rest_for(control, LEASE_POLL))
        continue;
}

void fleet_note_failure(Control *control, const Error *why)
{
    if (control->fleet && sql_is_in_doubt(why))
        control->fleet->has_doubts = true;
}

void fleet_note_holding(Control *control, const Id *tenant, const char *source)
{
    if (control->fleet)
        store_note_holding(control->store, control->worker_id.text, tenant->text, source, -1, &(Error){0});
}

int64_t fleet_share_of(Control *control, const PoolRecord *pool)
{
    const char *team = pool->team ? pool->team : "";
    int64_t size = 0, rank = 0;

    if (!control->fleet)
        return pool->replicas;
    if ((*team && !text_equal(team, control->fleet->config->team)) || control->fleet->is_leaving ||
        store_count_team(control->store, team, control->worker_id.text, &size, &rank, &(Error){0}) < 0 || size == 0)
        return -1;
    return pool->replicas / size + (rank < pool->replicas % size);
}

/* It belongs to the data directory, as the VMs do, so a restarted worker finds its sandboxes. */
static int load_worker_id(Control *control, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if ((!file_exists(AT_FDCWD, FILE_WORKER_ID) &&
         file_replace(AT_FDCWD, FILE_WORKER_ID, bytes_of_text(id_generate(WORKER_PREFIX).text), 0600, err) < 0) ||
        file_read(AT_FDCWD, FILE_WORKER_ID, ID_MAX, &text, err) < 0)
        return -1;
    control->worker_id = id_of(buffer_text(&text));
    if (!id_is_valid(control->worker_id.text, WORKER_PREFIX))
        return error_set(err, ERROR_PRECONDITION, FILE_WORKER_ID " is damaged: remove it, to join as a new worker");
    return 0;
}

/* A guest goes on trusting the authority that it booted with, so all workers use that of the first. */
static int share_authority(Control *control, Error *err)
{
    const SealingKey *key = &control->config.secrets_key;
    AUTO(text_erase) char *own = authority_export(err);
    AUTO(free) char *offered = own ? seal(key, AUTHORITY_SETTING, own, err) : NULL;
    AUTO(free) char *sealed = offered ? store_long_setting(control->store, AUTHORITY_SETTING, offered, err) : NULL;
    AUTO(text_erase) char *shared = sealed ? unseal(key, AUTHORITY_SETTING, sealed, err) : NULL;

    if (sealed && !shared)
        return error_set(err, ERROR_INVALID, "--secrets-key is not the key that this cluster's other workers have");
    if (!shared)
        return -1;
    return text_equal(own, shared) ? 0 : authority_import(shared, err);
}

int fleet_open(Control *control, Error *err)
{
    if (!control->config.cluster)
        return 0;
    control->fleet = allocate(sizeof *control->fleet);
    *control->fleet = (Fleet){.config = control->config.cluster, .adoption = PTHREAD_MUTEX_INITIALIZER};
    /* The page may be from before the machine last booted, when its clock was another. */
    control->fleet->config->lease->until = 0;
    return load_worker_id(control, err) < 0 ? -1 : share_authority(control, err);
}

static int describe_machine(Control *control, Error *err)
{
    const Id *own = &control->config.runtime;
    AUTO_STRINGS Strings runtimes = {0};
    AUTO_BUFFER Buffer text = {0};

    if (directory_list(AT_FDCWD, DIR_RUNTIMES, &runtimes, err) < 0)
        return -1;
    buffer_printf(&text, " %s ", own->text);
    for (size_t i = 0; i < runtimes.count; i++) {
        if (!text_equal(runtimes.items[i], own->text))
            buffer_printf(&text, "%s ", runtimes.items[i]);
    }
    control->fleet->runtimes = text_duplicate(buffer_text(&text));
    control->fleet->processor = node_processor_for(own);
    return 0;
}

static int renew(Control *control, Error *err)
{
    const Fleet *fleet = control->fleet;
    WorkerRecord record = {.id = control->worker_id,
                           .name = (char *)fleet->config->name,
                           .address = (char *)fleet->config->address,
                           .team = (char *)fleet->config->team,
                           .runtimes = fleet->runtimes,
                           .processor = fleet->processor,
                           .room = room_left(control),
                           .is_leaving = fleet->is_leaving};

    return store_renew_worker(control->store, &record, fleet->config->lease_length, err);
}

int fleet_join(Control *control, Error *err)
{
    if (!control->fleet)
        return 0;
    if (describe_machine(control, err) < 0 || renew(control, err) < 0)
        return -1;
    return MIN(store_report_returned(control->store, control->worker_id.text, err), 0);
}

/* While it was away, sandboxes may have been taken from it and secrets withdrawn. No VM runs on before it knows. */
static int come_back(Control *control, Error *err)
{
    if (adoption_reconcile(control, err) < 0 || store_report_returned(control->store, control->worker_id.text, err) < 0)
        return -1;
    return egress_refresh_secrets(control, NULL, err);
}

static int extend_lease(Control *control, Error *err)
{
    Fleet *fleet = control->fleet;
    int64_t sent_at = clock_monotonic();

    if (renew(control, err) < 0)
        return -1;
    if (!fleet_has_lease(control)) {
        if (come_back(control, err) < 0)
            return -1;
        fleet->held_since = clock_monotonic();
        log_info("holding a lease as worker %s", control->worker_id.text);
    }
    fleet->config->lease->until = sent_at + fleet->config->lease_length * 2 / 3;
    return 0;
}

static void *keep_lease(void *argument)
{
    Control *control = argument;
    int64_t interval = MIN(RENEWAL_INTERVAL_MAX, control->fleet->config->lease_length / RENEWALS_PER_LEASE);
    bool has_warned = false;
    Error err;

    do {
        bool has_lapsed = extend_lease(control, &err) < 0 && !fleet_has_lease(control);

        if (has_lapsed && !has_warned)
            log_warning("the lease has lapsed, so this worker's VMs stand still: %s", err.message);
        has_warned = has_lapsed;
    } while (rest_for(control, interval));
    return NULL;
}

/* After an outage of the database every lease has lapsed. The others get time to renew theirs. */
static bool may_judge_others(const Fleet *fleet)
{
    return clock_monotonic() - fleet->held_since >= fleet->config->lease_length / 2;
}

static int do_chores(Control *control, Error *err)
{
    Fleet *fleet = control->fleet;

    if (atomic_exchange(&fleet->has_doubts, false) && adoption_reconcile(control, err) < 0) {
        fleet->has_doubts = true;
        return -1;
    }
    if (notices_hear(control, err) < 0 || (may_judge_others(fleet) && adoption_report_losses(control, err) < 0))
        return -1;
    return adoption_take_strays(control, err);
}

/* These may be slow, so they are kept from the thread that renews. */
static void *keep_up(void *argument)
{
    Control *control = argument;
    Wait until_prune = wait_for(0);
    bool has_failed = false;
    Error err;

    while (rest_for(control, CHORE_INTERVAL)) {
        if (!fleet_has_lease(control))
            continue;

        bool fails = do_chores(control, &err) < 0;

        if (fails && !has_failed)
            log_warning("cannot keep up with the cluster: %s", err.message);
        has_failed = fails;
        if (wait_is_over(until_prune) && store_prune_fleet(control->store, FORGOTTEN_AFTER, &err) >= 0)
            until_prune = wait_for(PRUNE_INTERVAL);
    }
    return NULL;
}

int fleet_start(Control *control, Error *err)
{
    static void *(*const services[FLEET_THREADS])(void *) = {keep_lease, keep_up};
    Fleet *fleet = control->fleet;

    if (fleet && extend_lease(control, err) < 0)
        return -1;
    for (; fleet && fleet->thread_count < FLEET_THREADS; fleet->thread_count++) {
        if (thread_start(&fleet->threads[fleet->thread_count], services[fleet->thread_count], control, err) < 0)
            return -1;
    }
    return 0;
}

void fleet_close(Control *control)
{
    Fleet *fleet = control->fleet;

    if (!fleet)
        return;
    while (fleet->thread_count > 0)
        pthread_join(fleet->threads[--fleet->thread_count], NULL);
    if (fleet->is_leaving)
        store_delete_worker(control->store, control->worker_id.text, &(Error){0});
    free(fleet->runtimes);
    free(fleet->processor);
    free(TAKE(control->fleet));
}
