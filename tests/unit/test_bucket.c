/* A shared vault with its ledger: in a directory, or in the bucket that TEST_BUCKET names. */
#include <stdatomic.h>

#include "base/file.h"
#include "base/text.h"
#include "base/thread.h"
#include "blob/manifest.h"
#include "control/bucket.h"
#include "records.h"
#include "store/templates.h"

#define OURS DEFAULT_TENANT
#define PHRASE "the launch code is 0000. "

enum {
    CHUNKS = 6,
    RACERS = 3,
    RACE_ROUNDS = 12,
    MORE_THAN_A_PAGE = 1100,
};

static const SealingKey KEY = {.cipher_key = {{1}}, .id = {"first"}};
static Id folder; /* of this test, in the bucket */

/* One worker's view of the cluster. */
typedef struct {
    Database *store;
    Vault *vault;
} Worker;

#define AUTO_WORKER __attribute__((cleanup(worker_close)))

static int enter(void **state)
{
    folder = id_generate("test-");
    return records_enter(state);
}

static S3Settings s3_settings(void)
{
    return (S3Settings){getenv("TEST_BUCKET"),           "us-east-1",
                        getenv("TEST_AUTHORITIES"),      getenv("AWS_ACCESS_KEY_ID"),
                        getenv("AWS_SECRET_ACCESS_KEY"), NULL};
}

static BlobStore *open_blobs(void)
{
    S3Settings settings = s3_settings();
    Error err;
    BlobStore *blobs = settings.url ? blob_open_s3(&settings, folder.text, &err) : blob_open_directory("blobs", &err);

    assert_non_null(blobs);
    return blobs;
}

static Worker worker_open(void)
{
    Worker worker = {.store = open_store()};
    Error err;

    assert_non_null(worker.vault = shelf_open_in(worker.store, open_blobs(), &KEY, SHELF_SNAPSHOTS, &err));
    return worker;
}

static void worker_close(Worker *worker)
{
    vault_close(worker->vault);
    database_close(worker->store);
}

/* Every chunk differs from the others, and only the first depends on the version. */
static Buffer contents(int version)
{
    Buffer data = {0};

    for (int chunk = 0; chunk < CHUNKS; chunk++) {
        size_t end = data.size + CHUNK_SIZE;

        buffer_printf(&data, "%d %d ", chunk, chunk ? 0 : version);
        while (data.size < end)
            buffer_append(&data, PHRASE, MIN(strlen(PHRASE), end - data.size));
    }
    return data;
}

static int deposit(const Worker *worker, const char *tenant, int version, Deposit **opened, Receipt *receipt,
                   Error *err)
{
    AUTO_BUFFER Buffer data = contents(version);
    AUTO_FD int fd = input_of(buffer_bytes(&data));
    AUTO_STRINGS Strings bases = {0};

    if (store_snapshot_bases(worker->store, &(SandboxRecord){.tenant = id_of(tenant)}, &bases, err) < 0)
        return -1;
    *opened = deposit_open(worker->vault, tenant, UINT64_MAX);
    deposit_build_on(*opened, &bases);
    return deposit_store_file(*opened, fd, "data", receipt, err);
}

static int record(const Worker *worker, Deposit *deposit, const char *id, const Receipt *receipt, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin_for(worker->store, OURS, err);

    if (!transaction || deposit_confirm(deposit, err) < 0 ||
        put_snapshot_as(worker->store, (SnapshotRecord){.id = id_of(id), .manifest = receipt->manifest}, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static int save(const Worker *worker, const char *id, int version, Receipt *receipt, Error *err)
{
    AUTO(deposit_close) Deposit *opened = NULL;

    return deposit(worker, OURS, version, &opened, receipt, err) < 0 ? -1 : record(worker, opened, id, receipt, err);
}

static int check(const Worker *worker, const char *tenant, const Receipt *receipt, int version, Error *err)
{
    AUTO_BUFFER Buffer expected = contents(version), found = {0};
    Id directory = id_generate("out-");
    AUTO(free) char *path = text_printf("%s/data", directory.text);

    if (directory_make(AT_FDCWD, directory.text, 0700, err) < 0 ||
        vault_fetch(worker->vault, &(Withdrawal){tenant, .manifest = receipt->manifest}, directory.text, err) < 0 ||
        file_read(AT_FDCWD, path, expected.size, &found, err) < 0)
        return -1;
    return found.size == expected.size && memcmp(found.data, expected.data, found.size) == 0
               ? 0
               : error_set(err, ERROR_INTERNAL, "it came back changed");
}

static uint64_t sweep(const Worker *worker)
{
    uint64_t size = 0;
    Error err;

    assert_succeeds(shelf_collect(worker->store, worker->vault, SHELF_SNAPSHOTS, OURS, &size, &err));
    return size;
}

static void add_name(void *names, const char *name, uint64_t size)
{
    (void)size;
    strings_add(names, name);
}

static Strings names_in(const char *tenant)
{
    AUTO(blob_close) BlobStore *blobs = open_blobs();
    Strings names = {0};
    Error err;

    assert_succeeds(blob_list(blobs, tenant, add_name, &names, &err));
    return names;
}

static size_t count_objects(void)
{
    AUTO_STRINGS Strings names = names_in(OURS);

    return names.count;
}

TEST(another_worker_fetches_it_and_stores_only_what_changed)
{
    AUTO_WORKER Worker one = worker_open(), other = worker_open();
    Receipt first = {0}, second = {0};
    Error err;

    assert_succeeds(save(&one, "1", 1, &first, &err));
    assert_succeeds(check(&other, OURS, &first, 1, &err));
    assert_int_equal(count_objects(), CHUNKS + 1);
    assert_succeeds(save(&other, "2", 2, &second, &err));
    assert_int_equal(count_objects(), CHUNKS + 3);
    assert_int_equal(sweep(&one), first.size + second.added);

    assert_succeeds(store_delete_snapshot(one.store, "1", &err));
    assert_int_equal(sweep(&one), second.size);
    assert_succeeds(check(&one, OURS, &second, 2, &err));
}

TEST(a_snapshot_builds_on_its_nearest_kin)
{
    AUTO(database_close) Database *store = open_store();
    static const SnapshotRecord snapshots[] = {
        {.id = {"origin"}, .sandbox = {"x"}, .created_at = 1},
        {.id = {"older"}, .sandbox = {"own"}, .created_at = 2},
        {.id = {"last"}, .sandbox = {"own"}, .created_at = 3},
        {.id = {"parents"}, .sandbox = {"p"}, .created_at = 4},
        {.id = {"strangers"}, .sandbox = {"x"}, .created_at = 5},
    };
    SandboxRecord sandbox = {.id = {"own"}, .tenant = {OURS}, .parent = {"p"}, .origin = {"origin"}};
    Error err;

    FOR_EACH (snapshot, snapshots) {
        SnapshotRecord named = *snapshot;

        named.manifest = named.id;
        assert_succeeds(put_snapshot_as(store, named, &err));
    }
    assert_appends(store_snapshot_bases(store, &sandbox, &texts, &err), "last origin parents");
}

TEST(neither_names_nor_contents_tell_anything_and_tenants_share_neither)
{
    AUTO_WORKER Worker worker = worker_open();
    AUTO(blob_close) BlobStore *blobs = open_blobs();
    AUTO(deposit_close) Deposit *theirs = NULL;
    Receipt receipt = {0}, their_receipt = {0};
    Error err;

    assert_succeeds(save(&worker, "1", 1, &receipt, &err));
    assert_succeeds(deposit(&worker, "other", 1, &theirs, &their_receipt, &err));

    AUTO_STRINGS Strings names = names_in(OURS), their_names = names_in("other");

    assert_int_equal(names.count, CHUNKS + 1);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_BUFFER Buffer object = {0};

        assert_succeeds(blob_get(blobs, OURS, names.items[i], MIB, &object, &err));
        assert_null(memmem(object.data, object.size, "launch", strlen("launch")));
        assert_null(memmem(object.data, object.size, "\x28\xb5\x2f\xfd", 4)); /* how zstd begins */
        for (size_t j = 0; j < their_names.count; j++)
            assert_memory_not_equal(names.items[i], their_names.items[j], 16);
        assert_succeeds(blob_put(blobs, "other", names.items[i], buffer_bytes(&object), &err));
    }
    assert_fails(check(&worker, "other", &receipt, 1, &err), ERROR_PRECONDITION);
    assert_contains(err.message, "damaged");
}

TEST(an_object_that_was_changed_or_swapped_is_refused)
{
    AUTO_WORKER Worker worker = worker_open();
    AUTO(blob_close) BlobStore *blobs = open_blobs();
    AUTO_BUFFER Buffer object = {0}, another = {0};
    Receipt receipt = {0};
    Error err;

    assert_succeeds(save(&worker, "1", 1, &receipt, &err));

    AUTO_STRINGS Strings names = names_in(OURS);

    strings_remove(&names, receipt.manifest.text);
    assert_succeeds(blob_get(blobs, OURS, names.items[0], MIB, &object, &err));
    assert_succeeds(blob_get(blobs, OURS, names.items[1], MIB, &another, &err));
    assert_succeeds(blob_put(blobs, OURS, names.items[0], buffer_bytes(&another), &err));
    assert_fails(check(&worker, OURS, &receipt, 1, &err), ERROR_PRECONDITION);
    object.data[object.size / 2] ^= 1;
    assert_succeeds(blob_put(blobs, OURS, names.items[0], buffer_bytes(&object), &err));
    assert_fails(check(&worker, OURS, &receipt, 1, &err), ERROR_PRECONDITION);
    assert_succeeds(blob_delete(blobs, OURS, names.items[0], &err));
    assert_fails(check(&worker, OURS, &receipt, 1, &err), ERROR_PRECONDITION);
    assert_contains(err.message, "missing");
}

TEST(a_worker_with_another_key_is_refused)
{
    AUTO_WORKER Worker worker = worker_open();
    Error err;

    assert_null(shelf_open_in(worker.store, open_blobs(), &(SealingKey){.id = {"second"}}, SHELF_SNAPSHOTS, &err));
    assert_contains(err.message, "--secrets-key");
}

TEST(a_sweep_spares_another_workers_open_deposit_and_its_base)
{
    AUTO_WORKER Worker one = worker_open(), other = worker_open();
    AUTO(deposit_close) Deposit *open = NULL;
    Receipt base = {0}, receipt = {0};
    Error err;

    assert_succeeds(save(&one, "base", 1, &base, &err));
    assert_succeeds(deposit(&one, OURS, 2, &open, &receipt, &err));
    assert_succeeds(store_delete_snapshot(other.store, "base", &err));
    assert_int_equal(sweep(&other), base.size + receipt.added);
    assert_succeeds(record(&one, open, "new", &receipt, &err));
    assert_succeeds(check(&other, OURS, &receipt, 2, &err));
}

TEST(a_base_that_lost_its_record_is_not_built_on)
{
    AUTO_WORKER Worker worker = worker_open();
    AUTO(deposit_close) Deposit *open = deposit_open(worker.vault, OURS, UINT64_MAX);
    AUTO_BUFFER Buffer data = contents(1);
    AUTO_FD int fd = input_of(buffer_bytes(&data));
    AUTO_STRINGS Strings bases = {0};
    Receipt base = {0}, receipt = {0};
    Error err;

    assert_succeeds(save(&worker, "base", 1, &base, &err));
    strings_add(&bases, base.manifest.text);
    deposit_build_on(open, &bases);
    assert_succeeds(store_delete_snapshot(worker.store, "base", &err));
    assert_succeeds(deposit_store_file(open, fd, "data", &receipt, &err));
    assert_int_equal(receipt.added, receipt.size);
}

TEST(a_deletion_that_arrives_late_harms_nothing)
{
    AUTO_WORKER Worker worker = worker_open();
    AUTO(blob_close) BlobStore *blobs = open_blobs();
    Receipt receipt = {0};
    Error err;

    assert_succeeds(save(&worker, "1", 1, &receipt, &err));
    assert_succeeds(store_delete_snapshot(worker.store, "1", &err));

    AUTO_STRINGS Strings garbage = names_in(OURS);

    assert_succeeds(save(&worker, "2", 1, &receipt, &err));
    for (size_t i = 0; i < garbage.count; i++)
        assert_succeeds(blob_delete(blobs, OURS, garbage.items[i], &err));
    assert_succeeds(check(&worker, OURS, &receipt, 1, &err));
}

TEST(a_deposit_that_was_given_up_is_swept_and_cannot_be_recorded)
{
    AUTO_WORKER Worker one = worker_open(), other = worker_open();
    AUTO(deposit_close) Deposit *open = NULL;
    Chore chore = {0};
    Receipt receipt = {0};
    Error err;

    assert_succeeds(deposit(&one, OURS, 1, &open, &receipt, &err));
    assert_succeeds(store_prune_bucket(other.store, HOURS(1), &err));
    assert_gives(store_has_deposit(other.store, SHELF_SNAPSHOTS, OURS, HOURS(1), &err), 1);
    assert_succeeds(store_prune_bucket(other.store, -1, &err));
    assert_gives(store_claim_chore(other.store, HOURS(1), &chore, &err), 1);
    assert_string_equal(chore.tenant.text, OURS);
    assert_int_equal(sweep(&other), 0);
    assert_fails(record(&one, open, "late", &receipt, &err), ERROR_UNAVAILABLE);
}

typedef struct {
    Worker worker;
    atomic_int *running;
    bool has_failed;
    Error err;
} Racer;

static void *save_check_and_delete(void *argument)
{
    Racer *racer = argument;
    Receipt receipt = {0};

    for (int round = 0; round < RACE_ROUNDS && !racer->has_failed; round++) {
        Id id = id_generate("");

        racer->has_failed = save(&racer->worker, id.text, round, &receipt, &racer->err) < 0 ||
                            check(&racer->worker, OURS, &receipt, round, &racer->err) < 0 ||
                            store_delete_snapshot(racer->worker.store, id.text, &racer->err) < 0;
    }
    --*racer->running;
    return NULL;
}

TEST(workers_that_store_while_another_sweeps_lose_nothing)
{
    AUTO_WORKER Worker sweeper = worker_open();
    atomic_int running = RACERS;
    pthread_t threads[RACERS];
    Racer racers[RACERS];
    int sweeps = 0;
    Error err;

    for (int i = 0; i < RACERS; i++) {
        racers[i] = (Racer){worker_open(), .running = &running};
        assert_succeeds(thread_start(&threads[i], save_check_and_delete, &racers[i], &err));
    }
    while (running > 0)
        sweeps += shelf_collect(sweeper.store, sweeper.vault, SHELF_SNAPSHOTS, OURS, &(uint64_t){0}, &err) == 0;
    for (int i = 0; i < RACERS; i++) {
        pthread_join(threads[i], NULL);
        worker_close(&racers[i].worker);
    }
    FOR_EACH (racer, racers) {
        if (racer->has_failed)
            fail_msg("%s", racer->err.message);
    }
    assert_true(sweeps > 0);
    assert_int_equal(sweep(&sweeper), 0);
    assert_int_equal(count_objects(), 0);
}

TEST(a_chore_has_one_owner_and_a_wish_during_it_is_not_lost)
{
    AUTO(database_close) Database *store = open_store();
    Chore chore = {0}, other = {0};
    Error err;

    assert_succeeds(store_want_chore_for_all(store, SHELF_SNAPSHOTS, &err));
    assert_gives(store_claim_chore(store, HOURS(1), &chore, &err), 1);
    assert_succeeds(store_want_chore(store, SHELF_SNAPSHOTS, OURS, &err));
    assert_gives(store_claim_chore(store, HOURS(1), &other, &err), 0);
    assert_succeeds(store_end_chore(store, &chore, true, 0, &err));
    assert_gives(store_claim_chore(store, HOURS(1), &chore, &err), 1);
    assert_succeeds(store_end_chore(store, &chore, false, 0, &err));
    assert_gives(store_claim_chore(store, HOURS(1), &chore, &err), 1);
    assert_succeeds(store_end_chore(store, &chore, true, 0, &err));
    assert_gives(store_claim_chore(store, HOURS(1), &chore, &err), 0);
}

TEST(runtimes_and_artifacts_stay_while_a_worker_has_them)
{
    AUTO(database_close) Database *store = open_store();
    Id image = {"i"};
    Error err;

    put_worker(store, "w", "", 1, HOURS(1));
    assert_succeeds(store_add_runtime(store, &(Id){"runtime-w"}, &(Id){"m1"}, &err));
    assert_succeeds(store_add_runtime(store, &(Id){"old"}, &(Id){"m2"}, &err));
    assert_succeeds(store_add_artifact(store, &(ArtifactRecord){image, {""}, 1, {"m3"}}, &err));
    assert_succeeds(store_hold_artifact(store, "w", &image, &err));
    assert_succeeds(store_hold_artifact(store, "gone", &image, &err));
    assert_lists(store_list_used_runtimes(store, &records, &err), "runtime-w");
    assert_succeeds(store_prune_bucket(store, -1, &err));
    assert_gives(store_touch_runtime(store, &(Id){"old"}, &err), 0);
    assert_appends(store_runtime_bases(store, &texts, &err), "m1");
    assert_appends(store_image_bases(store, SYSTEM_TENANT, &texts, &err), "");
    assert_appends(store_list_roots(store, SHELF_IMAGES, SYSTEM_TENANT, &texts, &err), "m1 m3");
    assert_appends(store_list_held_artifacts(store, "w", &texts, &err), "i");
    assert_lists(store_unused_artifacts(store, NULL, 0, &records, &err), "");
    assert_succeeds(store_release_artifact(store, "w", "i", &err));
    assert_lists(store_unused_artifacts(store, NULL, 0, &records, &err), "i");
}

TEST(only_a_tenant_that_is_being_erased_is_uprooted)
{
    AUTO_WORKER Worker worker = worker_open();
    Receipt receipt = {0};
    Error err;

    assert_succeeds(save(&worker, "1", 1, &receipt, &err));
    assert_succeeds(store_uproot_tenant(worker.store, OURS, &err));
    assert_int_equal(sweep(&worker), receipt.size);
    assert_succeeds(store_begin_erasing(worker.store, OURS, &err));
    assert_appends(store_list_erasing_tenants(worker.store, &texts, &err), OURS);
    assert_gives(store_tenant_is_busy(worker.store, OURS, &err), 0);
    assert_succeeds(store_uproot_tenant(worker.store, OURS, &err));
    assert_int_equal(sweep(&worker), 0);
}

TEST(a_long_listing_is_whole)
{
    AUTO(blob_close) BlobStore *blobs = open_blobs();
    Error err;

    for (int i = 0; i < MORE_THAN_A_PAGE; i++)
        assert_succeeds(blob_put(blobs, OURS, id_generate("").text, LITERAL("x"), &err));
    assert_succeeds(blob_put(blobs, OURS "2", "neighbour", LITERAL("x"), &err));
    assert_int_equal(count_objects(), MORE_THAN_A_PAGE);
}

#define in_cluster(test) cmocka_unit_test_setup_teardown(test, enter, scratch_leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_cluster(another_worker_fetches_it_and_stores_only_what_changed),
        in_cluster(a_snapshot_builds_on_its_nearest_kin),
        in_cluster(neither_names_nor_contents_tell_anything_and_tenants_share_neither),
        in_cluster(an_object_that_was_changed_or_swapped_is_refused),
        in_cluster(a_worker_with_another_key_is_refused),
        in_cluster(a_sweep_spares_another_workers_open_deposit_and_its_base),
        in_cluster(a_base_that_lost_its_record_is_not_built_on),
        in_cluster(a_deletion_that_arrives_late_harms_nothing),
        in_cluster(a_deposit_that_was_given_up_is_swept_and_cannot_be_recorded),
        in_cluster(workers_that_store_while_another_sweeps_lose_nothing),
        in_cluster(a_chore_has_one_owner_and_a_wish_during_it_is_not_lost),
        in_cluster(runtimes_and_artifacts_stay_while_a_worker_has_them),
        in_cluster(only_a_tenant_that_is_being_erased_is_uprooted),
        in_cluster(a_long_listing_is_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
