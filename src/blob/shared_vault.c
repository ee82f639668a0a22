/*
 * A vault that many processes write and collect at once, with no lock and no trust in any clock.
 *
 * It rests on one rule: a chunk that has become garbage is never needed again. So a deletion is harmless however late
 * it arrives, as from a worker that was cut off. To that end a chunk's name is its digest and the id of the deposit
 * that wrote it, and a deposit reuses only the chunks of its bases, which the ledger keeps for as long as it is open.
 * Equal bytes that no base has are written again, under another name.
 *
 * A collection lists the chunks first, and then reads the roots at one instant. Each chunk's deposit was entered in the
 * ledger before the chunk was written. So at that instant it is still open, or its result is in a record, or it can no
 * longer be confirmed.
 */
#include <search.h>
#include <stdatomic.h>

#include "base/text.h"
#include "blob/crew.h"
#include "blob/internal.h"

#define NOBODYS_FOLDER "berth.system" /* no tenant's name has a dot */

enum {
    CREW_SIZE = 8,
};

typedef struct {
    Vault base;
    Digest key;
    Ledger ledger;
} SharedVault;

typedef struct {
    Deposit base;
    Id id; /* once the ledger may have it */
    pthread_mutex_t lock;
    void *known; /* a Kept for each digest, whose is_first says that it has yet to be counted */
} SharedDeposit;

typedef struct {
    Id name;
    uint64_t size;
} Listed;

typedef struct {
    Chunks chunks;
    Buffer listed; /* of Listed */
    void *marked;  /* the names of chunks and of open deposits */
    atomic_size_t next;
    atomic_uint_least64_t size;
} Collection;

static const Ledger *ledger_of(const Deposit *deposit)
{
    return &((SharedVault *)deposit->vault)->ledger;
}

static Chunks chunks_of(Vault *vault, const char *tenant)
{
    const char *folder = *tenant ? tenant : NOBODYS_FOLDER;
    Digest key = digest_keyed((Bytes){&((SharedVault *)vault)->key, DIGEST_SIZE}, bytes_of_text(folder));

    return (Chunks){vault->blobs, folder, .has_key = true, .key = key};
}

static Deposit *open_deposit(Vault *vault, const char *tenant)
{
    SharedDeposit *deposit = allocate(sizeof *deposit);

    *deposit = (SharedDeposit){{vault, .tenant = id_of(tenant)}, .lock = PTHREAD_MUTEX_INITIALIZER};
    return &deposit->base;
}

static void close_deposit(Deposit *base)
{
    SharedDeposit *deposit = (SharedDeposit *)base;

    if (id_is_set(&deposit->id))
        ledger_of(base)->close(ledger_of(base)->context, &deposit->id);
    tdestroy(deposit->known, free);
    free(deposit);
}

static int compare_digests(const void *a, const void *b)
{
    return strncmp(((const Kept *)a)->name.text, ((const Kept *)b)->name.text, KEYED_DIGEST_LENGTH);
}

/* False if a chunk with that digest was known already. */
static bool learn(SharedDeposit *deposit, const Kept *kept)
{
    LOCK(&deposit->lock);

    if (tfind(kept, &deposit->known, compare_digests))
        return false;
    if (!tsearch(memcpy(allocate(sizeof *kept), kept, sizeof *kept), &deposit->known, compare_digests))
        abort();
    return true;
}

static bool recall(SharedDeposit *deposit, Kept *kept)
{
    LOCK(&deposit->lock);
    Kept **found = tfind(kept, &deposit->known, compare_digests);

    if (found) {
        *kept = **found;
        (*found)->is_first = false;
    }
    return found != NULL;
}

/* A base that is damaged only saves nothing. */
static int learn_base(SharedDeposit *deposit, const char *manifest, Error *err)
{
    AUTO_CHUNKS Chunks chunks = chunks_of(deposit->base.vault, deposit->base.tenant.text);

    if (chunk_read(&chunks, manifest, MANIFEST_SIZE_MAX, err) < 0)
        return err->kind == ERROR_PRECONDITION ? 0 : -1;
    for (ManifestCursor cursor = {.rest = buffer_text(&chunks.plain)}; manifest_next(&cursor, err) > 0;) {
        if (cursor.chunk)
            learn(deposit, &(Kept){id_of(cursor.chunk), cursor.chunk_size, .is_first = true});
    }
    return 0;
}

static int begin(Deposit *base, Error *err)
{
    SharedDeposit *deposit = (SharedDeposit *)base;
    const Ledger *ledger = ledger_of(base);

    deposit->id = id_generate("");
    if (ledger->open(ledger->context, base->tenant.text, &deposit->id, &base->bases, err) < 0)
        return -1;
    for (size_t i = 0; i < base->bases.count; i++) {
        if (learn_base(deposit, base->bases.items[i], err) < 0)
            return -1;
    }
    return 0;
}

static int confirm(Deposit *deposit, Error *err)
{
    return ledger_of(deposit)->confirm(ledger_of(deposit)->context, &((SharedDeposit *)deposit)->id, err);
}

/* Others may count on a chunk while it is still on its way: if it does not arrive, the whole deposit fails. */
static int keep(Deposit *base, Chunks *chunks, Bytes bytes, Kept *kept, Error *err)
{
    SharedDeposit *deposit = (SharedDeposit *)base;
    Id digest = chunk_digest(chunks, bytes);

    *kept = (Kept){0};
    TEXT_FORMAT(kept->name.text, "%s-%s", digest.text, deposit->id.text);
    if (recall(deposit, kept))
        return 0;
    if (chunk_pack(chunks, kept->name.text, bytes, err) < 0)
        return -1;
    kept->size = chunks->at_rest.size;
    if (!learn(deposit, kept))
        return 0;
    kept->is_first = kept->is_new = true;
    return blob_put(chunks->blobs, chunks->folder, kept->name.text, buffer_bytes(&chunks->at_rest), err);
}

/* Null for what is not a chunk's name. */
static const char *deposit_in(const char *name)
{
    return strspn(name, TEXT_HEX) == KEYED_DIGEST_LENGTH ? text_after(name + KEYED_DIGEST_LENGTH, "-") : NULL;
}

static void note_listed(void *listed, const char *name, uint64_t size)
{
    if (deposit_in(name))
        buffer_append(listed, &(Listed){id_of(name), size}, sizeof(Listed));
}

static int mark(Collection *collection, const Strings *roots, Error *err)
{
    for (size_t i = 0; i < roots->count; i++) {
        if (!deposit_in(roots->items[i]))
            set_add(&collection->marked, roots->items[i]);
        else if (vault_mark(&collection->chunks, roots->items[i], &collection->marked, err) < 0)
            return -1;
    }
    return 0;
}

static int sweep(Crew *crew, void *context, Error *err)
{
    Collection *collection = context;
    size_t count = collection->listed.size / sizeof(Listed);

    for (size_t i; !crew_has_failed(crew) && (i = collection->next++) < count;) {
        const Listed *chunk = (Listed *)collection->listed.data + i;

        if (set_has(&collection->marked, chunk->name.text) ||
            set_has(&collection->marked, deposit_in(chunk->name.text)))
            collection->size += chunk->size;
        else if (blob_delete(collection->chunks.blobs, collection->chunks.folder, chunk->name.text, err) < 0)
            return -1;
    }
    return 0;
}

static void collection_free(Collection *collection)
{
    chunks_free(&collection->chunks);
    buffer_free(&collection->listed);
    tdestroy(collection->marked, free);
}

static int collect(Vault *vault, const char *tenant, ListRoots *list_roots, void *context, uint64_t *size, Error *err)
{
    __attribute__((cleanup(collection_free))) Collection collection = {.chunks = chunks_of(vault, tenant)};
    AUTO_STRINGS Strings roots = {0};

    if (blob_list(vault->blobs, collection.chunks.folder, note_listed, &collection.listed, err) < 0 ||
        list_roots(context, tenant, &roots, err) < 0 || mark(&collection, &roots, err) < 0 ||
        crew_run(CREW_SIZE, sweep, &collection, err) < 0)
        return -1;
    *size = collection.size;
    return 0;
}

Vault *vault_open_shared(BlobStore *blobs, const Digest *key, const Ledger *ledger)
{
    static const VaultDriver driver = {MANIFEST_SHARED, CREW_SIZE, chunks_of, collect, open_deposit,
                                       close_deposit,   keep,      begin,     confirm};
    SharedVault *vault = allocate(sizeof *vault);

    *vault = (SharedVault){{&driver, blobs}, *key, *ledger};
    return &vault->base;
}
