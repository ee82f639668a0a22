/*
 * A file appears after its record and goes before it, so a crash can leave a record that the collector will take, but
 * never a file that nothing knows of. Tenants who have the same bytes share the file.
 *
 * In a cluster a record names the tenant's copy in the bucket, the file is only a cache, and a hold is in the records
 * too, where every worker sees it.
 */
#include "control/artifacts.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/text.h"
#include "control/fleet.h"
#include "control/image_cache.h"
#include "control/image_settings.h"
#include "control/internal.h"
#include "image/progress.h"
#include "store/templates.h"

static Path path_of(const Id *id)
{
    return layout_path(DIR_IMAGES, id->text, NULL);
}

static int commit_with_hold_locked(const Caller *caller, Database **transaction, const ArtifactRecord *record,
                                   Artifact *artifact, Error *err)
{
    Control *control = caller->control;

    if ((control->image_cache && store_hold_artifact(control->store, control->worker_id.text, &record->id, err) < 0) ||
        sql_commit(TAKE(*transaction), err) < 0)
        return -1;
    strings_add(&control->held_artifacts, record->id.text);
    *artifact = (Artifact){control, caller->tenant, record->id, (uint64_t)record->size};
    return 0;
}

void artifact_release(Artifact *artifact)
{
    Control *control = artifact->control;

    if (!control)
        return;

    LOCK(&control->artifacts_lock);

    strings_remove(&control->held_artifacts, artifact->id.text);
    notifier_notify(&control->untidy_changed);
    *artifact = (Artifact){0};
}

int artifact_hold(const Caller *caller, const Id *id, Artifact *artifact, Error *err)
{
    Control *control = caller->control;

    LOCK(&control->artifacts_lock);
    AUTO(sql_rollback) Database *transaction = sql_begin_for(control->store, caller->tenant.text, err);
    ArtifactRecord record = {0};
    int found = transaction ? store_find_artifact(control->store, caller->tenant.text, id->text, &record, err) : -1;

    if (found < 0)
        return -1;
    if (found == 0 || (!control->image_cache && !file_exists(AT_FDCWD, path_of(id).text)))
        return error_set(err, ERROR_NOT_FOUND, "the image %.12s has been deleted", id->text);
    return commit_with_hold_locked(caller, &transaction, &record, artifact, err);
}

int artifact_open(const Artifact *artifact, Error *err)
{
    ImageCache *cache = artifact->control->image_cache;

    if (cache && image_cache_fetch(cache, &artifact->id, err) < 0)
        return -1;
    return file_open(AT_FDCWD, path_of(&artifact->id).text, O_RDONLY, 0, err);
}

int draft_open(const Caller *caller, Draft *draft, Error *err)
{
    uint64_t left;

    if (quota_storage_left(caller->control->store, caller->tenant.text, &left, err) < 0)
        return -1;
    *draft = (Draft){*caller, file_open(AT_FDCWD, DIR_IMAGES, O_TMPFILE | O_RDWR, 0600, err), 0,
                     MIN(left, caller->control->config.images->size_max)};
    return draft->fd < 0 ? -1 : 0;
}

void draft_close(Draft *draft)
{
    if (TAKE(draft->caller.control))
        fd_close(&draft->fd);
}

int draft_refuse(const Draft *draft, Error *err)
{
    if (draft->room < draft->caller.control->config.images->size_max)
        return error_set(err, ERROR_QUOTA, "tenant %s has only %s of storage left (berth template prune)",
                         draft->caller.tenant.text, size_text(draft->room).text);
    return error_set(err, ERROR_TOO_LARGE, "an image or a layer can have at most %s (berth serve --max-image)",
                     size_text(draft->room).text);
}

int draft_append(Draft *draft, Bytes bytes, Error *err)
{
    if (draft->size + bytes.size > draft->room)
        return draft_refuse(draft, err);
    if (file_write_at(draft->fd, bytes, draft->size, err) < 0)
        return -1;
    draft->size += bytes.size;
    return 0;
}

/* `deposit` may be null. */
static int record_and_hold(const Caller *caller, const ArtifactRecord *record, Deposit *deposit, Artifact *artifact,
                           Error *err)
{
    LOCK(&caller->control->artifacts_lock);
    Database *store = caller->control->store;
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, record->tenant.text, err);

    if (!transaction || (deposit && deposit_confirm(deposit, err) < 0))
        return -1;

    int is_new = store_add_artifact(store, record, err);
    bool is_charged = is_new > 0 && id_is_set(&record->tenant);

    if (is_new < 0 || (is_charged && quota_charge_storage(store, record->tenant.text, (uint64_t)record->size, err) < 0))
        return -1;
    return commit_with_hold_locked(caller, &transaction, record, artifact, err);
}

static int upload_and_hold(const Caller *caller, int fd, ArtifactRecord *record, Artifact *artifact, Error *err)
{
    Control *control = caller->control;
    AUTO(deposit_close) Deposit *deposit = NULL;

    if (image_deposit(control->store, image_cache_vault(control->image_cache), fd, record, &deposit, err) < 0)
        return -1;
    return record_and_hold(caller, record, deposit, artifact, err);
}

/* What was held before it was looked for cannot go before it is recorded again. */
static int share_and_hold(const Caller *caller, int fd, ArtifactRecord *record, Artifact *artifact, Error *err)
{
    Database *store = caller->control->store;
    AUTO_ARTIFACT Artifact earlier = {0};
    ArtifactRecord found = {0};

    if (artifact_hold(caller, &record->id, &earlier, err) < 0 && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (earlier.control && store_find_artifact(store, record->tenant.text, record->id.text, &found, err) < 0)
        return -1;
    if (id_is_set(&found.id) && text_equal(found.tenant.text, record->tenant.text))
        return record_and_hold(caller, &found, NULL, artifact, err);

    int result = upload_and_hold(caller, fd, record, artifact, err);

    /* It leaves chunks behind if it fails, or if another worker stored the same at once. */
    store_want_chore(store, SHELF_IMAGES, record->tenant.text, &(Error){0});
    return result;
}

int artifact_give_to_system(const Artifact *artifact, Error *err)
{
    ArtifactRecord record = {artifact->id, id_of(SYSTEM_TENANT), .size = (int64_t)artifact->size};
    AUTO_ARTIFACT Artifact copy = {0};

    if (!artifact->control->image_cache)
        return 0;

    AUTO_FD int fd = artifact_open(artifact, err);

    return fd < 0 ? -1
                  : share_and_hold(&(Caller){artifact->control, .tenant = artifact->tenant}, fd, &record, &copy, err);
}

int draft_keep(Draft *draft, Artifact *artifact, Error *err)
{
    AUTO(free) char *self = text_printf("/proc/self/fd/%d", draft->fd);
    AUTO_FD int directory = directory_open(AT_FDCWD, DIR_IMAGES, err);
    struct stat status;
    Digest digest;

    if (directory < 0 || digest_of_file(AT_FDCWD, self, &digest, err) < 0)
        return -1;
    if (fstat(draft->fd, &status) < 0 || fchmod(draft->fd, 0444) < 0 || fsync(draft->fd) < 0)
        return error_system(err, "store a file");

    ArtifactRecord record = {id_of(digest_text(digest).text), draft->caller.tenant, .size = status.st_size};

    if ((draft->caller.control->image_cache ? share_and_hold(&draft->caller, draft->fd, &record, artifact, err)
                                            : record_and_hold(&draft->caller, &record, NULL, artifact, err)) < 0)
        return -1;
    if ((linkat(AT_FDCWD, self, directory, record.id.text, AT_SYMLINK_FOLLOW) == 0 || errno == EEXIST) &&
        fsync(directory) == 0)
        return 0;
    error_system(err, "store a file");
    artifact_release(artifact);
    return -1;
}

static Id digest_of_key(const char *key)
{
    return id_of(digest_text(digest_of(bytes_of_text(key))).text);
}

int artifact_remember(const Artifact *artifact, const char *key, const json_t *note, int64_t duration, Error *err)
{
    AUTO_RECORD(artifact_key) ArtifactKey before = {0};
    ArtifactKey record = {artifact->tenant, digest_of_key(key), artifact->id, (json_t *)note, clock_wall() + duration};
    Database *store = artifact->control->store;

    if (store_find_artifact_key(store, record.tenant.text, record.digest.text, &before, err) < 0)
        return -1;
    record.kept_until = MAX(record.kept_until, before.kept_until);
    return table_put(store, &ARTIFACT_KEYS, &record, err);
}

int artifact_recall(const Caller *caller, const char *key, Artifact *artifact, json_t **note, Error *err)
{
    AUTO_RECORD(artifact_key) ArtifactKey record = {0};
    int found =
        store_find_artifact_key(caller->control->store, caller->tenant.text, digest_of_key(key).text, &record, err);

    if (found <= 0)
        return found;
    if (artifact_hold(caller, &record.artifact, artifact, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (note)
        *note = TAKE(record.note);
    return 1;
}

int artifact_forget(const Caller *caller, const char *key, Error *err)
{
    Control *control = caller->control;

    if (store_delete_artifact_keys(control->store, caller->tenant.text, digest_of_key(key).text, err) < 0)
        return -1;
    notifier_notify(&control->untidy_changed);
    return 0;
}

static int delete_records(Control *control, const Records *records, Error *err)
{
    for (size_t i = 0; i < records->count; i++) {
        const ArtifactRecord *record = (ArtifactRecord *)records->items + i;

        if (store_delete_artifact(control->store, record, err) < 0 ||
            store_count_stored(control->store, record->tenant.text, -record->size, true, err) < 0 ||
            (control->image_cache && store_want_chore(control->store, SHELF_IMAGES, record->tenant.text, err) < 0))
            return -1;
    }
    return 0;
}

/* The file is left open in *last, so that its blocks are freed once the lock is not held. */
static int remove_if_unused(Control *control, const Id *id, int *last, Error *err)
{
    LOCK(&control->artifacts_lock);
    AUTO_RECORDS Records unused = {0};
    int64_t owners;

    if (strings_contain(&control->held_artifacts, id->text))
        return 0;
    /* Were a deletion undone by a loss of power, its release would come back without its image. */
    if (store_unused_artifacts(control->store, id->text, clock_wall(), &unused, err) < 0 ||
        store_count_artifact_owners(control->store, id->text, &owners, err) < 0 ||
        sql_make_durable(control->store, err) < 0)
        return -1;
    if ((size_t)owners == unused.count) {
        *last = open(path_of(id).text, O_PATH | O_CLOEXEC);
        if (unlink(path_of(id).text) < 0 && errno != ENOENT)
            return error_system(err, "remove %s", path_of(id).text);
    }
    return delete_records(control, &unused, err);
}

static int collect_file(Control *control, const Id *id, Error *err)
{
    AUTO_FD int last = -1;

    if (remove_if_unused(control, id, &last, err) < 0)
        return -1;
    if (last >= 0)
        node_drop_boot_snapshots(control->node, id);
    return 0;
}

/* The transaction is the whole store's, since any tenant may come to use an artifact of the system's. */
static int collect_shared(Control *control, const Id *id, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(control->store, err);
    AUTO_RECORDS Records unused = {0};
    int64_t owners;

    if (!transaction || store_unused_artifacts(control->store, id->text, clock_wall(), &unused, err) < 0 ||
        delete_records(control, &unused, err) < 0 ||
        store_count_artifact_owners(control->store, id->text, &owners, err) < 0 ||
        sql_commit(TAKE(transaction), err) < 0)
        return -1;
    if (owners > 0)
        return 0;
    storage_forget_image(control, id);
    return fleet_announce(control, NOTICE_IMAGE_DELETED, &(Id){0}, id, err);
}

int artifacts_collect(Control *control, Error *err)
{
    AUTO_RECORDS Records unused = {0};

    if (store_unused_artifacts(control->store, NULL, clock_wall(), &unused, err) < 0)
        return -1;
    for (size_t i = 0; i < unused.count; i++) {
        const Id *id = &((ArtifactRecord *)unused.items)[i].id;

        if ((control->image_cache ? collect_shared : collect_file)(control, id, err) < 0)
            return -1;
    }
    return 0;
}

int artifacts_give_up_holds(Control *control, Error *err)
{
    LOCK(&control->artifacts_lock);
    AUTO_STRINGS Strings recorded = {0};

    if (store_list_held_artifacts(control->store, control->worker_id.text, &recorded, err) < 0)
        return -1;
    for (size_t i = 0; i < recorded.count; i++) {
        if (!strings_contain(&control->held_artifacts, recorded.items[i]) &&
            store_release_artifact(control->store, control->worker_id.text, recorded.items[i], err) < 0)
            return -1;
    }
    return 0;
}
