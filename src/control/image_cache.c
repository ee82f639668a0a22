/* A file's time of change says when it was last used: the kernel sets it whenever a machine links or unlinks it. */
#include "control/image_cache.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"
#include "base/thread.h"
#include "runtime/system_template.h"

#define STORED_NAME "image"
#define FETCH_PREFIX "fetch_"

enum {
    KEPT_AFTER_USE = 10 * 1000,
};

struct ImageCache {
    Database *store;
    Vault *vault;
    uint64_t size;
    Strings installed;

    pthread_mutex_t lock; /* held while a file is looked at and then used or removed */
    Strings fetching;
    Notifier fetched;
};

typedef struct {
    Id id;
    int64_t used_at;
    uint64_t size;
} Unused;

static Path path_of(const char *id)
{
    return layout_path(DIR_IMAGES, id, NULL);
}

int image_deposit(Database *store, Vault *vault, int fd, ArtifactRecord *record, Deposit **deposit, Error *err)
{
    AUTO_STRINGS Strings bases = {0};
    Receipt receipt;

    if (store_image_bases(store, record->tenant.text, &bases, err) < 0)
        return -1;
    *deposit = deposit_open(vault, record->tenant.text, UINT64_MAX);
    deposit_build_on(*deposit, &bases);
    if (deposit_store_file(*deposit, fd, STORED_NAME, &receipt, err) < 0)
        return error_wrap(err, "store the image");
    record->manifest = receipt.manifest;
    return 0;
}

/* It is synced before it gets its name, since the name is trusted after a loss of power too. */
static int install(const char *directory, const Id *id, Error *err)
{
    Path fetched = layout_path(directory, STORED_NAME, NULL);
    AUTO_FD int fd = file_open(AT_FDCWD, fetched.text, O_RDONLY, 0, err);

    if (fd < 0)
        return -1;
    return fsync(fd) < 0 || rename(fetched.text, path_of(id->text).text) < 0 ? error_system(err, "install it") : 0;
}

static int fetch_copy(ImageCache *cache, const ArtifactRecord *copy, Error *err)
{
    Path directory = path_of(id_generate(FETCH_PREFIX).text);
    bool is_done = directory_make(AT_FDCWD, directory.text, 0700, err) == 0 &&
                   vault_fetch(cache->vault, &(Withdrawal){copy->tenant.text, .manifest = copy->manifest},
                               directory.text, err) == 0 &&
                   install(directory.text, &copy->id, err) == 0;

    tree_remove(AT_FDCWD, directory.text, &(Error){0});
    return is_done ? 0 : -1;
}

/* Every tenant's copy has the same bytes, so the next will do if one is damaged, or is deleted just now. */
static int fetch_any_copy(ImageCache *cache, const Id *id, Error *err)
{
    AUTO_RECORDS Records copies = {0};

    if (store_list_artifact_copies(cache->store, id->text, &copies, err) < 0)
        return -1;
    error_set(err, ERROR_NOT_FOUND, "it has been deleted");
    for (size_t i = 0; i < copies.count && (i == 0 || err->kind == ERROR_PRECONDITION); i++) {
        if (fetch_copy(cache, (ArtifactRecord *)copies.items + i, err) == 0)
            return 0;
    }
    return -1;
}

typedef enum {
    IS_HERE,
    IS_COMING,
    IS_OURS_TO_FETCH,
} Whereabouts;

static Whereabouts locate(ImageCache *cache, const Id *id)
{
    LOCK(&cache->lock);

    if (utimensat(AT_FDCWD, path_of(id->text).text, NULL, 0) == 0 || errno != ENOENT)
        return IS_HERE;
    if (strings_contain(&cache->fetching, id->text))
        return IS_COMING;
    strings_add(&cache->fetching, id->text);
    return IS_OURS_TO_FETCH;
}

static void end_fetching(ImageCache *cache, const Id *id)
{
    LOCK(&cache->lock);

    strings_remove(&cache->fetching, id->text);
    notifier_notify(&cache->fetched);
}

int image_cache_fetch(void *context, const Id *id, Error *err)
{
    ImageCache *cache = context;
    AUTO_LISTENER Listener listener = {0};
    Whereabouts where;

    /* The thread that fetches it is bounded by its own deadlines. */
    while ((where = locate(cache, id)) == IS_COMING) {
        if ((listener.notifier ? listener_wait(&listener, WAIT_FOREVER, err)
                               : listener_open(&listener, &cache->fetched, err)) < 0)
            return -1;
    }
    if (where == IS_HERE)
        return 0;

    int result = fetch_any_copy(cache, id, err);

    end_fetching(cache, id);
    return result < 0 ? error_wrap(err, "fetch the image %.12s", id->text) : 0;
}

static bool is_cached(const ImageCache *cache, const char *name)
{
    return text_consists_of(name, TEXT_HEX) && !strings_contain(&cache->installed, name);
}

static bool is_unused(const char *id, Unused *unused)
{
    struct stat status;

    if (stat(path_of(id).text, &status) < 0 || status.st_nlink > 1)
        return false;
    *unused = (Unused){id_of(id), SECONDS(status.st_ctim.tv_sec) + status.st_ctim.tv_nsec / 1000000,
                       (uint64_t)status.st_blocks * S_BLKSIZE};
    return true;
}

/* The file is open until after the lock is let go, since freeing its blocks takes a while. */
static bool evict(ImageCache *cache, const Id *id)
{
    AUTO_FD int last = open(path_of(id->text).text, O_PATH | O_CLOEXEC);
    Unused now;

    LOCK(&cache->lock);

    return last >= 0 && is_unused(id->text, &now) && clock_wall() - now.used_at > KEPT_AFTER_USE &&
           unlink(path_of(id->text).text) == 0;
}

static int compare_ages(const void *a, const void *b)
{
    int64_t first = ((const Unused *)a)->used_at, second = ((const Unused *)b)->used_at;

    return (first > second) - (first < second);
}

int image_cache_trim(ImageCache *cache, Error *err)
{
    AUTO_STRINGS Strings names = {0};
    uint64_t total = 0;
    size_t count = 0;

    if (directory_list(AT_FDCWD, DIR_IMAGES, &names, err) < 0)
        return -1;

    AUTO(free) Unused *unused = reallocate(NULL, names.count + 1, sizeof *unused);

    for (size_t i = 0; i < names.count; i++) {
        if (is_cached(cache, names.items[i]) && is_unused(names.items[i], &unused[count]))
            total += unused[count++].size;
    }
    qsort(unused, count, sizeof *unused, compare_ages);
    for (size_t i = 0; i < count && total > cache->size; i++)
        total -= evict(cache, &unused[i].id) ? unused[i].size : 0;
    return 0;
}

void image_cache_drop(ImageCache *cache, const Id *id)
{
    if (is_cached(cache, id->text))
        unlink(path_of(id->text).text);
}

int image_cache_review(ImageCache *cache, Strings *removed, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, DIR_IMAGES, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        int64_t owners = 1;

        if (is_cached(cache, names.items[i]) &&
            store_count_artifact_owners(cache->store, names.items[i], &owners, err) < 0)
            return -1;
        if (owners == 0 && unlink(path_of(names.items[i]).text) == 0)
            strings_add(removed, names.items[i]);
    }
    return 0;
}

static int remove_unfinished(Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, DIR_IMAGES, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        if (text_after(names.items[i], FETCH_PREFIX) && tree_remove(AT_FDCWD, path_of(names.items[i]).text, err) < 0)
            return -1;
    }
    return 0;
}

ImageCache *image_cache_open(Database *store, Vault *vault, uint64_t size, Error *err)
{
    ImageCache *cache = allocate(sizeof *cache);
    Id image;

    *cache = (ImageCache){store, vault, size, .lock = PTHREAD_MUTEX_INITIALIZER};
    for (size_t i = 0; SYSTEM_TEMPLATES[i]; i++) {
        if (system_template_image(SYSTEM_TEMPLATES[i], &image, err) == 0)
            strings_add(&cache->installed, image.text);
    }
    if (remove_unfinished(err) == 0)
        return cache;
    image_cache_close(cache);
    return NULL;
}

void image_cache_close(ImageCache *cache)
{
    vault_close(cache->vault);
    strings_free(&cache->installed);
    strings_free(&cache->fetching);
    free(cache);
}

Vault *image_cache_vault(const ImageCache *cache)
{
    return cache->vault;
}
