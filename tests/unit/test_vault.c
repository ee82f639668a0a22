#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/host.h"
#include "base/sparse.h"
#include "base/text.h"
#include "blob/manifest.h"
#include "blob/vault.h"
#include "unit.h"

static const char *const FILES[] = {"data", NULL};

static Vault *open_vault(void)
{
    Error err;
    BlobStore *blobs = blob_open_directory("blobs", &err);

    assert_non_null(blobs);
    return vault_open(blobs);
}

/* Random bytes across a chunk's edge, a long hole, and a short last chunk. */
static void write_data(void)
{
    char random[3000];
    Error err;
    AUTO_FD int fd = file_open(AT_FDCWD, "data", O_WRONLY | O_CREAT | O_TRUNC, 0600, &err);

    random_fill(random, sizeof random);
    assert_succeeds(file_write_at(fd, (Bytes){random, sizeof random}, CHUNK_SIZE - 1000, &err));
    assert_succeeds(file_write_at(fd, (Bytes){random, 17}, 9 * MIB, &err));
}

static Receipt store(Vault *vault, const char *tenant)
{
    AUTO(deposit_close) Deposit *deposit = deposit_open(vault, tenant, UINT64_MAX);
    Receipt receipt;
    Error err;

    assert_succeeds(deposit_store(deposit, ".", FILES, &receipt, &err));
    return receipt;
}

static int fetch_like(Vault *vault, const Receipt *receipt, Likeness *likeness, Error *err)
{
    if (tree_remove(AT_FDCWD, "out", err) < 0 || directory_make(AT_FDCWD, "out", 0700, err) < 0)
        return -1;
    return vault_fetch(vault, &(Withdrawal){"a", receipt->manifest, FILES, likeness}, "out", err);
}

static int fetch(Vault *vault, const Receipt *receipt, Error *err)
{
    return fetch_like(vault, receipt, NULL, err);
}

static void assert_fetched_equal_and_sparse(void)
{
    AUTO_BUFFER Buffer before = {0}, after = {0};
    struct stat status;
    Error err;

    assert_succeeds(file_read(AT_FDCWD, "data", 16 * MIB, &before, &err));
    assert_succeeds(file_read(AT_FDCWD, "out/data", 16 * MIB, &after, &err));
    assert_int_equal(after.size, 9 * MIB + 17);
    assert_memory_equal(before.data, after.data, before.size);
    assert_int_equal(stat("out/data", &status), 0);
    assert_in_range(status.st_blocks * S_BLKSIZE, 1, 64 * KIB);
}

static int list_root(void *manifest, const char *tenant, Strings *manifests, Error *err)
{
    (void)tenant, (void)err;
    if (manifest)
        strings_add(manifests, manifest);
    return 0;
}

static uint64_t collect(Vault *vault, char *root)
{
    uint64_t size = 0;
    Error err;

    assert_succeeds(vault_collect(vault, "a", list_root, root, &size, &err));
    return size;
}

TEST(a_sparse_file_comes_back_equal_and_sparse)
{
    AUTO(vault_close) Vault *vault = open_vault();
    Error err;

    write_data();

    Receipt receipt = store(vault, "a");

    assert_succeeds(fetch(vault, &receipt, &err));
    assert_fetched_equal_and_sparse();
}

TEST(a_likeness_gives_the_chunks_that_it_has_and_no_others)
{
    AUTO(vault_close) Vault *vault = open_vault();
    AUTO_BUFFER Buffer data = {0};
    Error err;

    write_data();

    Receipt receipt = store(vault, "a");
    AUTO_FD int original = file_open(AT_FDCWD, "data", O_RDONLY, 0, &err);

    /* Its first and its last chunk are the same, its second differs, and it has data where the file has a hole. */
    assert_succeeds(directory_make(AT_FDCWD, "like", 0700, &err));

    AUTO_FD int like = file_open(AT_FDCWD, "like/data", O_WRONLY | O_CREAT, 0600, &err);

    assert_succeeds(sparse_clone(original, like, &err));
    assert_succeeds(file_write_at(like, bytes_of_text("other"), CHUNK_SIZE + 5000, &err));
    assert_succeeds(file_write_at(like, bytes_of_text("more"), 4 * MIB, &err));

    AUTO(likeness_free) Likeness *likeness = likeness_create("like");
    AUTO(blob_close) BlobStore *blobs = blob_open_directory("blobs", &err);

    assert_succeeds(file_read(AT_FDCWD, "data", 16 * MIB, &data, &err));
    assert_succeeds(blob_delete(blobs, "a", digest_text(digest_of((Bytes){data.data, CHUNK_SIZE})).text, &err));
    assert_succeeds(blob_delete(blobs, "a", digest_text(digest_of((Bytes){data.data + 9 * MIB, 17})).text, &err));
    assert_int_equal(fetch(vault, &receipt, &err), -1);
    for (int round = 0; round < 2; round++) {
        assert_succeeds(fetch_like(vault, &receipt, likeness, &err));
        assert_fetched_equal_and_sparse();
    }
}

TEST(chunks_are_shared_within_a_tenant_and_not_between_two)
{
    AUTO(vault_close) Vault *vault = open_vault();

    write_data();

    uint64_t first = store(vault, "a").added;

    assert_in_range(first, 3000, 5000);
    assert_int_equal(store(vault, "a").added, 0);
    assert_int_equal(store(vault, "b").added, first);
}

TEST(the_collector_spares_what_a_root_or_an_open_deposit_needs)
{
    AUTO(vault_close) Vault *vault = open_vault();
    Deposit *deposit = deposit_open(vault, "a", UINT64_MAX);
    Receipt receipt;
    Error err;

    write_data();
    assert_succeeds(deposit_store(deposit, ".", FILES, &receipt, &err));
    assert_int_equal(collect(vault, NULL), receipt.size);
    deposit_close(deposit);
    write_data();
    store(vault, "a");
    assert_int_equal(collect(vault, receipt.manifest.text), receipt.size);
    assert_succeeds(fetch(vault, &receipt, &err));
    assert_int_equal(collect(vault, NULL), 0);
    assert_fails(fetch(vault, &receipt, &err), ERROR_PRECONDITION);
}

TEST(storing_again_mends_a_damaged_chunk)
{
    AUTO(vault_close) Vault *vault = open_vault();
    Error err;

    write_data();

    Receipt receipt = store(vault, "a");
    AUTO(free) char *path = text_printf("blobs/a/%.2s/%s", receipt.manifest.text, receipt.manifest.text);

    assert_int_equal(truncate(path, 20), 0);
    assert_fails(fetch(vault, &receipt, &err), ERROR_PRECONDITION);
    assert_contains(err.message, "damaged");
    store(vault, "a");
    assert_succeeds(fetch(vault, &receipt, &err));
}

TEST(a_manifest_of_another_version_or_shape_is_refused)
{
    static const char *const manifests[] = {
        "berth-snapshot 3\n",         "",
        "berth-snapshot 1",           "berth-snapshot 1\nfile ../x 1\n",
        "berth-snapshot 1\n0 abcd\n", "berth-snapshot 1\nfile x 1",
    };
    Error err;

    FOR_EACH (manifest, manifests) {
        AUTO(free) char *text = text_duplicate(*manifest);

        assert_fails(manifest_next(&(ManifestCursor){.rest = text}, &err), ERROR_PRECONDITION);
        assert_contains(err.message, manifest == manifests ? "format 2" : "malformed");
    }
}

TEST(a_snapshot_needs_its_processors_model_and_features)
{
    AUTO(free) char *own = host_describe_processor(), *richer = text_printf("%s teleportation", own);
    Error err;

    assert_succeeds(host_check_processor(own, &err));
    assert_fails(host_check_processor(richer, &err), ERROR_PRECONDITION);
    assert_contains(err.message, "with teleportation");
    assert_fails(host_check_processor("Other-1-2 fpu", &err), ERROR_PRECONDITION);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_scratch_directory(a_sparse_file_comes_back_equal_and_sparse),
        in_scratch_directory(a_likeness_gives_the_chunks_that_it_has_and_no_others),
        in_scratch_directory(chunks_are_shared_within_a_tenant_and_not_between_two),
        in_scratch_directory(the_collector_spares_what_a_root_or_an_open_deposit_needs),
        in_scratch_directory(storing_again_mends_a_damaged_chunk),
        cmocka_unit_test(a_manifest_of_another_version_or_shape_is_refused),
        cmocka_unit_test(a_snapshot_needs_its_processors_model_and_features),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
