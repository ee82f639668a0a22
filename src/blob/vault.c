/* Files into chunks and back, which is the same in both kinds of vault. */
#include <inttypes.h>
#include <search.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/sparse.h"
#include "base/text.h"
#include "blob/crew.h"
#include "blob/internal.h"

enum {
    HOLE_SIZE = 4096,
};

typedef struct {
    Deposit *deposit;
    int fd; /* of the file that is being stored */
    uint64_t file_size;

    pthread_mutex_t lock;
    Extent extent;
    Strings names;
    Buffer manifest;
    Receipt *receipt;
} Storing;

typedef struct {
    Vault *vault;
    const Withdrawal *withdrawal;
    int fd; /* of the file that is being fetched */
    Lender lender;

    pthread_mutex_t lock;
    ManifestCursor cursor;
} Fetching;

static int compare_texts(const void *a, const void *b)
{
    return strcmp(a, b);
}

bool set_has(void *const *set, const char *text)
{
    return tfind(text, set, compare_texts) != NULL;
}

bool set_add(void **set, const char *text)
{
    if (set_has(set, text))
        return false;
    if (!tsearch(text_duplicate(text), set, compare_texts))
        abort();
    return true;
}

void vault_close(Vault *vault)
{
    blob_close(vault->blobs);
    free(vault);
}

Deposit *deposit_open(Vault *vault, const char *tenant, uint64_t budget)
{
    Deposit *deposit = vault->driver->open_deposit(vault, tenant);

    deposit->budget = budget;
    return deposit;
}

void deposit_build_on(Deposit *deposit, const Strings *manifests)
{
    for (size_t i = 0; i < manifests->count; i++)
        strings_add(&deposit->bases, manifests->items[i]);
}

int deposit_confirm(Deposit *deposit, Error *err)
{
    return deposit->vault->driver->confirm ? deposit->vault->driver->confirm(deposit, err) : 0;
}

void deposit_close(Deposit *deposit)
{
    strings_free(&deposit->bases);
    deposit->vault->driver->close_deposit(deposit);
}

static int store_chunk(Storing *storing, Chunks *chunks, Bytes bytes, Kept *kept, Error *err)
{
    Deposit *deposit = storing->deposit;
    Receipt *receipt = storing->receipt;

    if (deposit->vault->driver->keep(deposit, chunks, bytes, kept, err) < 0)
        return -1;
    if (!kept->is_first)
        return 0;

    LOCK(&storing->lock);

    strings_add(&storing->names, kept->name.text);
    receipt->size += kept->size;
    receipt->added += kept->is_new ? kept->size : 0;
    if (receipt->added > deposit->budget)
        return error_set(err, ERROR_QUOTA, "tenant %s has too little storage left: %" PRIu64 " MiB",
                         deposit->tenant.text, deposit->budget / MIB);
    return 0;
}

/* Gives 1 and the next chunk's place that is not all hole, or 0. */
static int take_place(Storing *storing, Extent *place, Error *err)
{
    LOCK(&storing->lock);

    *place = storing->extent;

    int found = sparse_next(storing->fd, storing->file_size, place, err);

    if (found <= 0)
        return found;
    place->start = place->start / CHUNK_SIZE * CHUNK_SIZE;
    place->end = MIN(place->start + CHUNK_SIZE, storing->file_size);
    storing->extent = *place;
    return 1;
}

static int store_chunks(Crew *crew, void *context, Error *err)
{
    Storing *storing = context;
    Vault *vault = storing->deposit->vault;
    AUTO_CHUNKS Chunks chunks = vault->driver->chunks_of(vault, storing->deposit->tenant.text);
    AUTO(free) void *block = allocate(CHUNK_SIZE);
    int found = 0;

    for (Extent place; !crew_has_failed(crew) && (found = take_place(storing, &place, err)) > 0;) {
        Bytes bytes = {block, place.end - place.start};
        Kept kept;

        if (file_read_at(storing->fd, block, bytes.size, place.start, err) < 0)
            return -1;
        if (bytes_are_zero(block, bytes.size))
            continue;
        if (store_chunk(storing, &chunks, bytes, &kept, err) < 0)
            return -1;

        LOCK(&storing->lock);

        manifest_add_chunk(&storing->manifest, vault->driver->manifest_version, place.start, kept.name.text, kept.size);
    }
    return MIN(found, 0);
}

static int store_file(Storing *storing, int fd, const char *name, Error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_system(err, "stat %s", name);
    storing->fd = fd;
    storing->file_size = (uint64_t)status.st_size;
    storing->extent = (Extent){0};
    manifest_add_file(&storing->manifest, name, storing->file_size);
    return crew_run(storing->deposit->vault->driver->crew_size, store_chunks, storing, err);
}

static int storing_begin(Storing *storing, Error *err)
{
    const VaultDriver *driver = storing->deposit->vault->driver;

    *storing->receipt = (Receipt){0};
    manifest_begin(&storing->manifest, driver->manifest_version);
    return driver->begin ? driver->begin(storing->deposit, err) : 0;
}

static int storing_finish(Storing *storing, Error *err)
{
    Vault *vault = storing->deposit->vault;
    AUTO_CHUNKS Chunks chunks = vault->driver->chunks_of(vault, storing->deposit->tenant.text);
    Kept kept;

    if (storing->manifest.size > MANIFEST_SIZE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "it has too many chunks to store");
    if (store_chunk(storing, &chunks, buffer_bytes(&storing->manifest), &kept, err) < 0)
        return -1;
    storing->receipt->manifest = kept.name;
    return blob_make_durable(vault->blobs, chunks.folder, &storing->names, err);
}

static void storing_free(Storing *storing)
{
    strings_free(&storing->names);
    buffer_free(&storing->manifest);
}

#define AUTO_STORING __attribute__((cleanup(storing_free)))

int deposit_store(Deposit *deposit, const char *directory, const char *const *names, Receipt *receipt, Error *err)
{
    AUTO_STORING Storing storing = {deposit, .receipt = receipt};

    if (storing_begin(&storing, err) < 0)
        return -1;
    for (; *names; names++) {
        AUTO_FD int fd = file_open(AT_FDCWD, layout_path(directory, *names, NULL).text, O_RDONLY, 0, err);

        if (fd < 0 || store_file(&storing, fd, *names, err) < 0)
            return error_wrap(err, "store its %s", *names);
    }
    return storing_finish(&storing, err);
}

int deposit_store_file(Deposit *deposit, int fd, const char *name, Receipt *receipt, Error *err)
{
    AUTO_STORING Storing storing = {deposit, .receipt = receipt};

    return storing_begin(&storing, err) < 0 || store_file(&storing, fd, name, err) < 0 ? -1
                                                                                       : storing_finish(&storing, err);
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

static int take_entry(Fetching *fetching, ManifestCursor *entry, Error *err)
{
    LOCK(&fetching->lock);
    int found = manifest_is_at_chunk(&fetching->cursor) ? manifest_next(&fetching->cursor, err) : 0;

    *entry = fetching->cursor;
    return found;
}

static int fetch_chunk(const Fetching *fetching, Chunks *chunks, const ManifestCursor *entry, Error *err)
{
    if (!chunks->has_key && lender_copy(&fetching->lender, entry->chunk, entry->offset, fetching->fd))
        return 0;
    if (chunk_read(chunks, entry->chunk, MIN(entry->file_size - entry->offset, CHUNK_SIZE), err) < 0)
        return -1;
    return write_sparsely(fetching->fd, &chunks->plain, entry->offset, err);
}

static int fetch_chunks(Crew *crew, void *context, Error *err)
{
    Fetching *fetching = context;
    AUTO_CHUNKS Chunks chunks = fetching->vault->driver->chunks_of(fetching->vault, fetching->withdrawal->tenant);
    int found = 0;

    for (ManifestCursor entry; !crew_has_failed(crew) && (found = take_entry(fetching, &entry, err)) > 0;) {
        if (fetch_chunk(fetching, &chunks, &entry, err) < 0)
            return -1;
    }
    return MIN(found, 0);
}

static int fetch_file(Fetching *fetching, const char *directory, Error *err)
{
    const ManifestCursor *file = &fetching->cursor;
    AUTO_LENDER Lender lender = lender_open(fetching->withdrawal->likeness, file->file, file->file_size);
    AUTO_FD int fd =
        file_open(AT_FDCWD, layout_path(directory, file->file, NULL).text, O_WRONLY | O_CREAT | O_EXCL, 0, err);

    if (fd < 0)
        return -1;
    if (fchmod(fd, 0444) < 0 || ftruncate(fd, (off_t)file->file_size) < 0)
        return error_system(err, "create the file");
    fetching->fd = fd;
    fetching->lender = lender;
    return crew_run(fetching->vault->driver->crew_size, fetch_chunks, fetching, err);
}

int vault_fetch(Vault *vault, const Withdrawal *withdrawal, const char *directory, Error *err)
{
    AUTO_CHUNKS Chunks index = vault->driver->chunks_of(vault, withdrawal->tenant);
    const char *const *names = withdrawal->names;
    int more;

    if (chunk_read(&index, withdrawal->manifest.text, MANIFEST_SIZE_MAX, err) < 0)
        return error_wrap(err, "its manifest");

    Fetching fetching = {vault, withdrawal, .cursor.rest = buffer_text(&index.plain)};

    while ((more = manifest_next(&fetching.cursor, err)) > 0) {
        const char *file = fetching.cursor.file;

        if ((!names || text_index(names, file) >= 0) && fetch_file(&fetching, directory, err) < 0)
            return error_wrap(err, "its %s", file);
    }
    return more;
}

/* If a manifest cannot be read, nothing is swept: its chunks may be all that is left to repair it from. */
int vault_mark(Chunks *chunks, const char *manifest, void **set, Error *err)
{
    int more;

    set_add(set, manifest);
    if (chunk_read(chunks, manifest, MANIFEST_SIZE_MAX, err) < 0)
        return error_wrap(err, "a snapshot's manifest");
    for (ManifestCursor cursor = {.rest = buffer_text(&chunks->plain)}; (more = manifest_next(&cursor, err)) > 0;) {
        if (cursor.chunk)
            set_add(set, cursor.chunk);
    }
    return more;
}

int vault_collect(Vault *vault, const char *tenant, ListRoots *list_roots, void *context, uint64_t *size, Error *err)
{
    return vault->driver->collect(vault, tenant, list_roots, context, size, err);
}
