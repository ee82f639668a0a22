#include "control/bucket.h"

#include "base/log.h"
#include "base/text.h"

typedef struct {
    Database *store;
    const char *shelf;
} Shelf;

/* A base that is still kept after the deposit was entered was never without a root. */
static int enter(Database *store, const char *shelf, const char *tenant, const Id *deposit, Strings *bases, Error *err)
{
    if (store_open_deposit(store, shelf, tenant, deposit, bases, err) < 0)
        return -1;
    for (size_t i = bases->count; i > 0; i--) {
        Id base = id_of(bases->items[i - 1]);
        int is_kept = store_keeps_manifest(store, shelf, tenant, base.text, err);

        if (is_kept < 0)
            return -1;
        if (!is_kept)
            strings_remove(bases, base.text);
    }
    return 0;
}

static int enter_snapshot(void *store, const char *tenant, const Id *deposit, Strings *bases, Error *err)
{
    return enter(store, SHELF_SNAPSHOTS, tenant, deposit, bases, err);
}

static int enter_image(void *store, const char *tenant, const Id *deposit, Strings *bases, Error *err)
{
    return enter(store, SHELF_IMAGES, tenant, deposit, bases, err);
}

static int confirm(void *store, const Id *deposit, Error *err)
{
    int is_open = store_hold_deposit(store, deposit, err);

    return is_open == 0 ? error_set(err, ERROR_UNAVAILABLE, "storing took so long that it was given up: try again")
                        : MIN(is_open, 0);
}

static void leave(void *store, const Id *deposit)
{
    Error err;

    if (store_close_deposit(store, deposit, &err) < 0)
        log_warning("deposit %s stays open until it expires: %s", deposit->text, err.message);
}

/* Each set of records has a folder of its own, or it would sweep away what another keeps in the same bucket. */
static BlobStore *open_folder(Database *store, const S3Settings *bucket, const char *name, Error *err)
{
    Id cluster;

    if (store_setting(store, "bucket_folder", id_generate("cluster-").text, &cluster, err) < 0)
        return NULL;

    AUTO(free) char *below = name ? text_printf("%s/%s", cluster.text, name) : text_duplicate(cluster.text);

    return blob_open_s3(bucket, below, err);
}

static int check_key(Database *store, const SealingKey *key, Error *err)
{
    Id first;

    if (store_setting(store, "bucket_key", key->id.text, &first, err) < 0)
        return -1;
    return text_equal(first.text, key->id.text)
               ? 0
               : error_set(err, ERROR_PRECONDITION,
                           "the bucket is encrypted with another key: give every worker the same --secrets-key");
}

Vault *shelf_open_in(Database *store, BlobStore *blobs, const SealingKey *key, const char *shelf, Error *err)
{
    Ledger ledger = {store, text_equal(shelf, SHELF_SNAPSHOTS) ? enter_snapshot : enter_image, confirm, leave};
    Digest shelf_key = digest_keyed((Bytes){&key->cipher_key, DIGEST_SIZE}, bytes_of_text(shelf));

    if (check_key(store, key, err) == 0)
        return vault_open_shared(blobs, &shelf_key, &ledger);
    blob_close(blobs);
    return NULL;
}

Vault *shelf_open(Database *store, const S3Settings *bucket, const SealingKey *key, const char *shelf, Error *err)
{
    BlobStore *blobs = open_folder(store, bucket, shelf, err);

    return blobs ? shelf_open_in(store, blobs, key, shelf, err) : NULL;
}

static int list_roots(void *context, const char *tenant, Strings *roots, Error *err)
{
    const Shelf *shelf = context;

    return store_list_roots(shelf->store, shelf->shelf, tenant, roots, err);
}

int shelf_collect(Database *store, Vault *vault, const char *shelf, const char *tenant, uint64_t *size, Error *err)
{
    return vault_collect(vault, tenant, list_roots, &(Shelf){store, shelf}, size, err);
}

int bucket_probe(Database *store, const S3Settings *bucket, Error *err)
{
    AUTO(blob_close) BlobStore *blobs = open_folder(store, bucket, NULL, err);
    Digest noise;

    random_fill(&noise, sizeof noise);
    if (!blobs || blob_put(blobs, "probes", "probe", (Bytes){&noise, sizeof noise}, err) < 0)
        return -1;
    return blob_delete(blobs, "probes", "probe", err);
}
