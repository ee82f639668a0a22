#include "blob/vault.h"

#include <inttypes.h>
#include <search.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/layout.h"
#include "base/sparse.h"
#include "base/text.h"
#include "base/thread.h"
#include "blob/chunk.h"
#include "blob/manifest.h"

enum {
    HOLE_SIZE = 4096,
};

struct Deposit {
    LIST_ENTRY(Deposit) link;
    Vault *vault;
    Id tenant;
    uint64_t budget;
    void *held; /* a set of digests, under the vault's lock */
    bool is_closed;
};

struct Vault {
    BlobStore *blobs;
    pthread_mutex_t lock;
    LIST_HEAD(, Deposit) deposits;
    bool is_collecting; /* then closed deposits stay, since their records may have come after the roots were listed */
};

static int compare_texts(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool set_has(void *const *set, const char *text)
{
    return tfind(text, set, compare_texts) != NULL;
}

/* False if it was there. */
static bool set_add(void **set, const char *text)
{
    if (set_has(set, text))
        return false;
    if (!tsearch(text_duplicate(text), set, compare_texts))
        abort();
    return true;
}

Vault *vault_open(BlobStore *blobs)
{
    Vault *vault = allocate(sizeof *vault);

    *vault = (Vault){.blobs = blobs, .lock = PTHREAD_MUTEX_INITIALIZER};
    return vault;
}

void vault_close(Vault *vault)
{
    blob_close(vault->blobs);
    free(vault);
}

Deposit *deposit_open(Vault *vault, const char *tenant, uint64_t budget)
{
    Deposit *deposit = allocate(sizeof *deposit);

    *deposit = (Deposit){.vault = vault, .tenant = id_of(tenant), .budget = budget};

    LOCK(&vault->lock);

    LIST_INSERT_HEAD(&vault->deposits, deposit, link);
    return deposit;
}

static void forget_closed_locked(Vault *vault)
{
    for (Deposit *deposit = LIST_FIRST(&vault->deposits), *next; deposit && !vault->is_collecting; deposit = next) {
        next = LIST_NEXT(deposit, link);
        if (deposit->is_closed) {
            LIST_REMOVE(deposit, link);
            tdestroy(deposit->held, free);
            free(deposit);
        }
    }
}

void deposit_close(Deposit *deposit)
{
    LOCK(&deposit->vault->lock);

    deposit->is_closed = true;
    forget_closed_locked(deposit->vault);
}

typedef struct {
    Deposit *deposit;
    Chunks chunks;
    Strings digests;
    Buffer manifest;
    Receipt *receipt;
} Storing;

static bool hold(Deposit *deposit, const char *digest)
{
    LOCK(&deposit->vault->lock);

    return set_add(&deposit->held, digest);
}

/* The chunk is held before it is looked for, so the collector cannot take one that we have counted on. */
static int store_chunk(Storing *storing, Bytes bytes, Id *digest, Error *err)
{
    Receipt *receipt = storing->receipt;

    *digest = id_of(digest_text(digest_of(bytes)).text);
    if (!hold(storing->deposit, digest->text))
        return 0;

    int is_new = chunk_write(&storing->chunks, digest->text, bytes, err);

    if (is_new < 0)
        return -1;
    strings_add(&storing->digests, digest->text);
    receipt->size += storing->chunks.packed.size;
    receipt->added += is_new ? storing->chunks.packed.size : 0;
    if (receipt->added > storing->deposit->budget)
        return error_set(err, ERROR_QUOTA, "tenant %s has too little storage left: %" PRIu64 " MiB",
                         storing->deposit->tenant.text, storing->deposit->budget / MIB);
    return 0;
}

static int store_file(Storing *storing, const char *directory, const char *name, Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, layout_path(directory, name, NULL).text, O_RDONLY, 0, err);
    AUTO(free) void *block = allocate(CHUNK_SIZE);
    Extent extent = {0};
    struct stat status;
    int found;

    if (fd < 0)
        return -1;
    if (fstat(fd, &status) < 0)
        return error_system(err, "stat %s", name);
    manifest_add_file(&storing->manifest, name, (uint64_t)status.st_size);
    while ((found = sparse_next(fd, (uint64_t)status.st_size, &extent, err)) > 0) {
        uint64_t offset = extent.start / CHUNK_SIZE * CHUNK_SIZE;
        Bytes bytes = {block, MIN((uint64_t)status.st_size - offset, CHUNK_SIZE)};
        Id digest;

        extent.end = offset + bytes.size;
        if (file_read_at(fd, block, bytes.size, offset, err) < 0)
            return -1;
        if (bytes_are_zero(block, bytes.size))
            continue;
        if (store_chunk(storing, bytes, &digest, err) < 0)
            return -1;
        manifest_add_chunk(&storing->manifest, offset, digest.text);
    }
    return found;
}

static void storing_free(Storing *storing)
{
    chunks_free(&storing->chunks);
    strings_free(&storing->digests);
    buffer_free(&storing->manifest);
}

int deposit_store(Deposit *deposit, const char *directory, const char *const *names, Receipt *receipt, Error *err)
{
    BlobStore *blobs = deposit->vault->blobs;
    __attribute__((cleanup(storing_free)))
    Storing storing = {deposit, {.blobs = blobs, .tenant = deposit->tenant.text}, .receipt = receipt};

    *receipt = (Receipt){0};
    manifest_begin(&storing.manifest);
    for (; *names; names++) {
        if (store_file(&storing, directory, *names, err) < 0)
            return error_wrap(err, "store its %s", *names);
    }
    if (storing.manifest.size > MANIFEST_SIZE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "it has too many chunks to store");
    if (store_chunk(&storing, buffer_bytes(&storing.manifest), &receipt->manifest, err) < 0)
        return -1;
    return blob_make_durable(blobs, deposit->tenant.text, &storing.digests, err);
}

/* Pages of zeros stay holes. */
static int write_sparsely(int fd, const Buffer *bytes, uint64_t offset, Error *err)
{
    for (size_t start = 0, end; start < bytes->size; start = end + HOLE_SIZE) {
        for (end = start; end < bytes->size && !bytes_are_zero(bytes->data + end, MIN(HOLE_SIZE, bytes->size - end));)
            end = MIN(end + HOLE_SIZE, bytes->size);
        if (file_write_at(fd, (Bytes){bytes->data + start, end - start}, offset + start, err) < 0)
            return -1;
    }
    return 0;
}

static int fetch_entry(Chunks *chunks, const ManifestCursor *entry, const char *directory, int *fd, Error *err)
{
    if (entry->digest) {
        if (chunk_read(chunks, entry->digest, MIN(entry->file_size - entry->offset, CHUNK_SIZE), err) < 0)
            return -1;
        return write_sparsely(*fd, &chunks->plain, entry->offset, err);
    }
    fd_close(fd);
    if ((*fd = file_open(AT_FDCWD, layout_path(directory, entry->file, NULL).text, O_WRONLY | O_CREAT | O_EXCL, 0,
                         err)) < 0)
        return -1;
    return fchmod(*fd, 0444) < 0 || ftruncate(*fd, (off_t)entry->file_size) < 0 ? error_system(err, "create the file")
                                                                                : 0;
}

int vault_fetch(Vault *vault, const char *tenant, const Id *manifest, const char *const *names, const char *directory,
                Error *err)
{
    AUTO_CHUNKS Chunks index = {.blobs = vault->blobs, .tenant = tenant}, chunks = index;
    AUTO_FD int fd = -1;
    int more;

    if (chunk_read(&index, manifest->text, MANIFEST_SIZE_MAX, err) < 0)
        return error_wrap(err, "its manifest");
    for (ManifestCursor cursor = {.rest = buffer_text(&index.plain)}; (more = manifest_next(&cursor, err)) > 0;) {
        if (text_index(names, cursor.file) >= 0 && fetch_entry(&chunks, &cursor, directory, &fd, err) < 0)
            return error_wrap(err, "its %s", cursor.file);
    }
    return more;
}

typedef struct {
    Vault *vault;
    const char *tenant;
    void *marked;
    uint64_t size;
} Collection;

/* If a manifest cannot be read, nothing is swept: its chunks may be all that is left to repair it from. */
static int mark(Collection *collection, const Strings *manifests, Error *err)
{
    AUTO_CHUNKS Chunks index = {.blobs = collection->vault->blobs, .tenant = collection->tenant};
    int more = 0;

    for (size_t i = 0; i < manifests->count && more == 0; i++) {
        set_add(&collection->marked, manifests->items[i]);
        if (chunk_read(&index, manifests->items[i], MANIFEST_SIZE_MAX, err) < 0)
            return error_wrap(err, "a snapshot's manifest");
        for (ManifestCursor cursor = {.rest = buffer_text(&index.plain)}; (more = manifest_next(&cursor, err)) > 0;) {
            if (cursor.digest)
                set_add(&collection->marked, cursor.digest);
        }
    }
    return more;
}

/* The lock is held over the one deletion, or a deposit could find the chunk just before it goes. */
static void sweep(void *context, const char *name, uint64_t size)
{
    Collection *collection = context;
    bool is_needed = set_has(&collection->marked, name), is_digest = text_consists_of(name, TEXT_HEX);
    Error ignored;

    LOCK(&collection->vault->lock);

    /* What is not named by a digest is a write that is under way, unless the tenant has none. */
    for (const Deposit *deposit = LIST_FIRST(&collection->vault->deposits); deposit && !is_needed;
         deposit = LIST_NEXT(deposit, link))
        is_needed =
            text_equal(deposit->tenant.text, collection->tenant) && (!is_digest || set_has(&deposit->held, name));
    if (is_needed || blob_delete(collection->vault->blobs, collection->tenant, name, &ignored) < 0)
        collection->size += size;
}

static void set_collecting(Vault *vault, bool is_collecting)
{
    LOCK(&vault->lock);

    vault->is_collecting = is_collecting;
    forget_closed_locked(vault);
}

int vault_collect(Vault *vault, const char *tenant, ListRoots *list_roots, void *context, uint64_t *size, Error *err)
{
    Collection collection = {.vault = vault, .tenant = tenant};
    AUTO_STRINGS Strings manifests = {0};

    set_collecting(vault, true);

    bool is_done = list_roots(context, tenant, &manifests, err) == 0 && mark(&collection, &manifests, err) == 0 &&
                   blob_list(vault->blobs, tenant, sweep, &collection, err) == 0;

    set_collecting(vault, false);
    tdestroy(collection.marked, free);
    *size = collection.size;
    return is_done ? 0 : -1;
}

int vault_erase(Vault *vault, const char *tenant, Error *err)
{
    return blob_delete(vault->blobs, tenant, NULL, err);
}
