/* Where a server keeps snapshots and images: in its data directory, or in its cluster's bucket. */
#include "base/layout.h"
#include "control/image_cache.h"
#include "control/internal.h"

static int open_bucket(Control *control, Error *err)
{
    const ControlConfig *config = &control->config;
    Vault *images = NULL;

    if (!(control->vault = shelf_open(control->store, config->bucket, &config->secrets_key, SHELF_SNAPSHOTS, err)) ||
        !(images = shelf_open(control->store, config->bucket, &config->secrets_key, SHELF_IMAGES, err)) ||
        !(control->image_cache = image_cache_open(control->store, images, config->node.cache_size, err)))
        return -1;
    node_fetch_images(control->node, image_cache_fetch, control->image_cache);
    return 0;
}

int storage_open(Control *control, Error *err)
{
    if (control->config.bucket)
        return open_bucket(control, err);

    BlobStore *blobs = blob_open_directory(DIR_BLOBS, err);

    control->vault = blobs ? vault_open(blobs) : NULL;
    return blobs ? 0 : -1;
}

void storage_close(Control *control)
{
    if (control->image_cache)
        image_cache_close(control->image_cache);
    if (control->vault)
        vault_close(control->vault);
}

/* Bases only save work, so it does without them if they cannot be listed. */
Deposit *storage_open_deposit(Control *control, const SandboxRecord *sandbox, uint64_t budget)
{
    AUTO_STRINGS Strings bases = {0};

    if (control->config.bucket)
        store_snapshot_bases(control->store, sandbox, &bases, &(Error){0});

    Deposit *deposit = deposit_open(control->vault, sandbox->tenant.text, budget);

    deposit_build_on(deposit, &bases);
    return deposit;
}

void storage_forget_image(Control *control, const Id *image)
{
    image_cache_drop(control->image_cache, image);
    node_drop_boot_snapshots(control->node, image);
}
