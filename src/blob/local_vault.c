/* The vault of one process, which knows all deposits, and so can tell which chunks they count on. */
#include <search.h>
#include <sys/queue.h>

#include "base/text.h"
#include "base/thread.h"
#include "blob/internal.h"

typedef struct LocalDeposit {
    Deposit base;
    LIST_ENTRY(LocalDeposit) link;
    void *held; /* a set of digests, under the vault's lock */
    bool is_closed;
} LocalDeposit;

typedef struct {
    Vault base;
    pthread_mutex_t lock;
    LIST_HEAD(, LocalDeposit) deposits;
    bool is_collecting; /* then closed deposits stay, since their records may have come after the roots were listed */
} LocalVault;

typedef struct {
    LocalVault *vault;
    const char *tenant;
    void *marked;
    uint64_t size;
} Collection;

static Chunks chunks_of(Vault *vault, const char *tenant)
{
    return (Chunks){.blobs = vault->blobs, .folder = tenant};
}

static Deposit *open_deposit(Vault *base, const char *tenant)
{
    LocalVault *vault = (LocalVault *)base;
    LocalDeposit *deposit = allocate(sizeof *deposit);

    deposit->base = (Deposit){base, .tenant = id_of(tenant)};

    LOCK(&vault->lock);

    LIST_INSERT_HEAD(&vault->deposits, deposit, link);
    return &deposit->base;
}

static void forget_closed_locked(LocalVault *vault)
{
    for (LocalDeposit *deposit = LIST_FIRST(&vault->deposits), *next; deposit && !vault->is_collecting;
         deposit = next) {
        next = LIST_NEXT(deposit, link);
        if (deposit->is_closed) {
            LIST_REMOVE(deposit, link);
            tdestroy(deposit->held, free);
            free(deposit);
        }
    }
}

static void close_deposit(Deposit *deposit)
{
    LocalVault *vault = (LocalVault *)deposit->vault;

    LOCK(&vault->lock);

    ((LocalDeposit *)deposit)->is_closed = true;
    forget_closed_locked(vault);
}

static bool hold(Deposit *deposit, const char *digest)
{
    LOCK(&((LocalVault *)deposit->vault)->lock);

    return set_add(&((LocalDeposit *)deposit)->held, digest);
}

/*
 * The chunk is held before it is looked for, so the collector cannot take one that we have counted on. One that is
 * there but damaged is replaced: a new snapshot must not inherit an old fault.
 */
static int keep(Deposit *deposit, Chunks *chunks, Bytes bytes, Kept *kept, Error *err)
{
    const char *name = kept->name.text;

    *kept = (Kept){.name = chunk_digest(chunks, bytes)};
    if (!(kept->is_first = hold(deposit, name)))
        return 0;
    kept->is_new = !chunk_is_stored(chunks, name, bytes);
    if (kept->is_new && (chunk_pack(chunks, name, bytes, err) < 0 ||
                         blob_put(chunks->blobs, chunks->folder, name, buffer_bytes(&chunks->at_rest), err) < 0))
        return -1;
    kept->size = chunks->at_rest.size;
    return 0;
}

static int mark(Collection *collection, const Strings *manifests, Error *err)
{
    AUTO_CHUNKS Chunks chunks = chunks_of(&collection->vault->base, collection->tenant);

    for (size_t i = 0; i < manifests->count; i++) {
        if (vault_mark(&chunks, manifests->items[i], &collection->marked, err) < 0)
            return -1;
    }
    return 0;
}

/* The lock is held over the one deletion, or a deposit could find the chunk just before it goes. */
static void sweep(void *context, const char *name, uint64_t size)
{
    Collection *collection = context;
    bool is_needed = set_has(&collection->marked, name), is_digest = text_consists_of(name, TEXT_HEX);
    Error ignored;

    LOCK(&collection->vault->lock);

    /* What is not named by a digest is a write that is under way, unless the tenant has none. */
    for (const LocalDeposit *deposit = LIST_FIRST(&collection->vault->deposits); deposit && !is_needed;
         deposit = LIST_NEXT(deposit, link))
        is_needed =
            text_equal(deposit->base.tenant.text, collection->tenant) && (!is_digest || set_has(&deposit->held, name));
    if (is_needed || blob_delete(collection->vault->base.blobs, collection->tenant, name, &ignored) < 0)
        collection->size += size;
}

static void set_collecting(LocalVault *vault, bool is_collecting)
{
    LOCK(&vault->lock);

    vault->is_collecting = is_collecting;
    forget_closed_locked(vault);
}

static int collect(Vault *vault, const char *tenant, ListRoots *list_roots, void *context, uint64_t *size, Error *err)
{
    Collection collection = {.vault = (LocalVault *)vault, .tenant = tenant};
    AUTO_STRINGS Strings manifests = {0};

    set_collecting(collection.vault, true);

    bool is_done = list_roots(context, tenant, &manifests, err) == 0 && mark(&collection, &manifests, err) == 0 &&
                   blob_list(vault->blobs, tenant, sweep, &collection, err) == 0;

    set_collecting(collection.vault, false);
    tdestroy(collection.marked, free);
    *size = collection.size;
    return is_done ? 0 : -1;
}

Vault *vault_open(BlobStore *blobs)
{
    static const VaultDriver driver = {MANIFEST_LOCAL, 1,    chunks_of, collect, open_deposit,
                                       close_deposit,  keep, NULL,      NULL};
    LocalVault *vault = allocate(sizeof *vault);

    *vault = (LocalVault){{&driver, blobs}, .lock = PTHREAD_MUTEX_INITIALIZER};
    return &vault->base;
}

int vault_erase(Vault *vault, const char *tenant, Error *err)
{
    return blob_delete(vault->blobs, tenant, NULL, err);
}
