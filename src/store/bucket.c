#include "store/bucket.h"

#include "base/text.h"
#include "store/internal.h"

/* Takes the shelf as $1 and the tenant as $2. */
#define KEPT_MANIFESTS                                                                    \
    "SELECT manifest FROM snapshots WHERE $1 = '" SHELF_SNAPSHOTS "' AND tenant = $2"     \
    " UNION SELECT manifest FROM artifacts WHERE $1 = '" SHELF_IMAGES "' AND tenant = $2" \
    " UNION SELECT manifest FROM runtimes WHERE $1 = '" SHELF_IMAGES "' AND $2 = ''"
#define RUNTIME_IS_USED                                                          \
    "(id IN (SELECT runtime FROM sandboxes UNION SELECT runtime FROM snapshots)" \
    " OR EXISTS (SELECT 1 FROM workers w WHERE w.runtimes LIKE ' ' || runtimes.id || ' %'))"
#define OR_WANT_AGAIN " ON CONFLICT (kind, tenant) DO UPDATE SET wishes = chores.wishes + 1"
#define IS_DUE "wishes > 0 AND rests_until <= now_ms()"
#define OF_ERASING_TENANT " WHERE tenant IN (SELECT id FROM tenants WHERE id = $1 AND is_erasing = 1)"

enum {
    BASES_MAX = 3,
};

static const Column RUNTIME_COLUMNS[] = {
    COLUMN(RuntimeRecord, id, ID),
    COLUMN(RuntimeRecord, manifest, ID),
    COLUMN(RuntimeRecord, used_at, NUMBER),
};

static const Column CHORE_COLUMNS[] = {
    COLUMN(Chore, kind, ID),
    COLUMN(Chore, tenant, ID),
    COLUMN(Chore, wishes, NUMBER),
    COLUMN(Chore, rests_until, NUMBER),
};

const Table RUNTIMES = TABLE("runtimes", RuntimeRecord, RUNTIME_COLUMNS, 1);
static const Table CHORES = TABLE("chores", Chore, CHORE_COLUMNS, 2);

static int exists(Database *store, const char *query, const SqlValue *values, Error *err)
{
    return sql_run(store, query, values, read_number, &(int64_t){0}, err);
}

int store_open_deposit(Database *store, const char *shelf, const char *tenant, const Id *id, const Strings *bases,
                       Error *err)
{
    AUTO_BUFFER Buffer words = {0};

    for (size_t i = 0; i < bases->count; i++)
        buffer_printf(&words, " %s", bases->items[i]);
    return change(store, "INSERT INTO deposits VALUES ($1, $2, $3, $4, now_ms())",
                  VALUES(TEXT(id->text), TEXT(shelf), TEXT(tenant), TEXT(buffer_text(&words))), err);
}

int store_hold_deposit(Database *store, const Id *id, Error *err)
{
    return change(store, "UPDATE deposits SET opened_at = opened_at WHERE id = $1", VALUES(TEXT(id->text)), err);
}

int store_close_deposit(Database *store, const Id *id, Error *err)
{
    return change(store, "DELETE FROM deposits WHERE id = $1", VALUES(TEXT(id->text)), err);
}

int store_has_deposit(Database *store, const char *shelf, const char *tenant, int64_t age, Error *err)
{
    return exists(store,
                  "SELECT 1 FROM deposits WHERE shelf = $1 AND tenant = $2 AND opened_at > now_ms() - $3 LIMIT 1",
                  VALUES(TEXT(shelf), TEXT(tenant), NUMBER(age)), err);
}

int store_keeps_manifest(Database *store, const char *shelf, const char *tenant, const char *manifest, Error *err)
{
    return exists(store, "SELECT 1 FROM (" KEPT_MANIFESTS ") AS kept WHERE manifest = $3",
                  VALUES(TEXT(shelf), TEXT(tenant), TEXT(manifest)), err);
}

static bool collect_words(void *words, const SqlValue *row)
{
    AUTO(free) char *text = text_duplicate(row[0].text);
    char *position;

    for (char *word = strtok_r(text, " ", &position); word; word = strtok_r(NULL, " ", &position))
        strings_add(words, word);
    return true;
}

int store_list_roots(Database *store, const char *shelf, const char *tenant, Strings *roots, Error *err)
{
    return sql_run(store, KEPT_MANIFESTS " UNION SELECT id || bases FROM deposits WHERE shelf = $1 AND tenant = $2",
                   VALUES(TEXT(shelf), TEXT(tenant)), collect_words, roots, err);
}

/* The one that it descends from, and then the newest of each sandbox that has its image: its own and its parent's
 * first. */
int store_snapshot_bases(Database *store, const SandboxRecord *sandbox, Strings *manifests, Error *err)
{
    return sql_run(
        store,
        "SELECT manifest FROM (SELECT id, manifest, sandbox, created_at, ROW_NUMBER() OVER (PARTITION BY sandbox"
        " ORDER BY created_at DESC) AS place FROM snapshots WHERE tenant = $1 AND image = $2) AS ranked"
        " ORDER BY id = $6 DESC, place, sandbox = $3 DESC, sandbox = $4 DESC, created_at DESC LIMIT $5",
        VALUES(TEXT(sandbox->tenant.text), TEXT(sandbox->image.text), TEXT(sandbox->id.text),
               TEXT(sandbox->parent.text), NUMBER(BASES_MAX), TEXT(sandbox->origin.text)),
        collect_text, manifests, err);
}

int store_image_bases(Database *store, const char *tenant, Strings *manifests, Error *err)
{
    return sql_run(store,
                   "SELECT manifest FROM artifacts a JOIN releases r ON r.image = a.id AND r.tenant = a.tenant"
                   " WHERE a.tenant = $1 AND manifest <> '' GROUP BY manifest ORDER BY MAX(created_at) DESC LIMIT $2",
                   VALUES(TEXT(tenant), NUMBER(BASES_MAX)), collect_text, manifests, err);
}

int store_runtime_bases(Database *store, Strings *manifests, Error *err)
{
    return sql_run(store, "SELECT manifest FROM runtimes ORDER BY used_at DESC LIMIT $1", VALUES(NUMBER(BASES_MAX)),
                   collect_text, manifests, err);
}

int store_touch_runtime(Database *store, const Id *id, Error *err)
{
    return change(store, "UPDATE runtimes SET used_at = now_ms() WHERE id = $1", VALUES(TEXT(id->text)), err);
}

int store_add_runtime(Database *store, const Id *id, const Id *manifest, Error *err)
{
    return change(store, "INSERT INTO runtimes VALUES ($1, $2, now_ms()) ON CONFLICT DO NOTHING",
                  VALUES(TEXT(id->text), TEXT(manifest->text)), err);
}

int store_list_used_runtimes(Database *store, Records *records, Error *err)
{
    return table_list(store, &RUNTIMES, "WHERE " RUNTIME_IS_USED, NULL, records, err);
}

int store_hold_artifact(Database *store, const char *worker, const Id *artifact, Error *err)
{
    return change(store, "INSERT INTO artifact_holds VALUES ($1, $2) ON CONFLICT DO NOTHING",
                  VALUES(TEXT(artifact->text), TEXT(worker)), err);
}

int store_release_artifact(Database *store, const char *worker, const char *artifact, Error *err)
{
    return change(store, "DELETE FROM artifact_holds WHERE artifact = $1 AND worker = $2",
                  VALUES(TEXT(artifact), TEXT(worker)), err);
}

int store_list_held_artifacts(Database *store, const char *worker, Strings *artifacts, Error *err)
{
    return sql_run(store, "SELECT artifact FROM artifact_holds WHERE worker = $1", VALUES(TEXT(worker)), collect_text,
                   artifacts, err);
}

int store_want_chore(Database *store, const char *kind, const char *tenant, Error *err)
{
    return change(store, "INSERT INTO chores VALUES ($1, $2, 1, 0)" OR_WANT_AGAIN, VALUES(TEXT(kind), TEXT(tenant)),
                  err);
}

int store_want_chore_for_all(Database *store, const char *kind, Error *err)
{
    return change(store, "INSERT INTO chores SELECT $1, id, 1, 0 FROM tenants WHERE true ORDER BY id" OR_WANT_AGAIN,
                  VALUES(TEXT(kind)), err);
}

int store_claim_chore(Database *store, int64_t duration, Chore *chore, Error *err)
{
    int found = table_find(store, &CHORES, "WHERE " IS_DUE " ORDER BY random() LIMIT 1", NULL, chore, err);

    if (found <= 0)
        return found;
    return change(store, "UPDATE chores SET rests_until = now_ms() + $3 WHERE kind = $1 AND tenant = $2 AND " IS_DUE,
                  VALUES(TEXT(chore->kind.text), TEXT(chore->tenant.text), NUMBER(duration)), err);
}

int store_end_chore(Database *store, const Chore *chore, bool is_done, int64_t rest, Error *err)
{
    return change(
        store,
        "UPDATE chores SET wishes = CASE WHEN wishes = $3 THEN 0 ELSE wishes END,"
        " rests_until = now_ms() + $4 WHERE kind = $1 AND tenant = $2",
        VALUES(TEXT(chore->kind.text), TEXT(chore->tenant.text), NUMBER(is_done ? chore->wishes : 0), NUMBER(rest)),
        err);
}

/* A chore is wanted in the same transaction as what leaves work for it. */
int store_prune_bucket(Database *store, int64_t age, Error *err)
{
    static const char *const queries[] = {
        "DELETE FROM chores WHERE wishes = 0 AND rests_until < $1",
        "DELETE FROM artifact_holds WHERE worker NOT IN (SELECT id FROM workers WHERE lease_until >= $1)",
        "INSERT INTO chores SELECT DISTINCT shelf, tenant, 1, 0 FROM deposits WHERE opened_at < $1" OR_WANT_AGAIN,
        "DELETE FROM deposits WHERE opened_at < $1",
        "INSERT INTO chores SELECT DISTINCT '" SHELF_IMAGES "', '', 1, 0 FROM runtimes"
        " WHERE used_at < $1 AND NOT " RUNTIME_IS_USED OR_WANT_AGAIN,
        "DELETE FROM runtimes WHERE used_at < $1 AND NOT " RUNTIME_IS_USED,
    };
    AUTO(sql_rollback) Database *transaction = sql_begin_for(store, "/bucket", err);
    int64_t now;

    if (!transaction || sql_run(store, "SELECT now_ms()", NULL, read_number, &now, err) < 0)
        return -1;
    FOR_EACH (query, queries) {
        if (change(store, *query, VALUES(NUMBER(now - age)), err) < 0)
            return -1;
    }
    return sql_commit(TAKE(transaction), err);
}

int store_list_erasing_tenants(Database *store, Strings *ids, Error *err)
{
    return sql_run(store, "SELECT id FROM tenants WHERE is_erasing = 1", NULL, collect_text, ids, err);
}

int store_tenant_is_busy(Database *store, const char *id, Error *err)
{
    return exists(store,
                  "SELECT 1 WHERE EXISTS (SELECT 1 FROM sandboxes WHERE tenant = $1) OR EXISTS (SELECT 1 FROM builds"
                  " JOIN workers ON workers.id = worker WHERE tenant = $1 AND started_at > 0 AND completed_at = 0"
                  " AND lease_until >= now_ms())",
                  VALUES(TEXT(id)), err);
}

int store_uproot_tenant(Database *store, const char *id, Error *err)
{
    static const char *const queries[] = {
        "DELETE FROM deposits" OF_ERASING_TENANT,
        "DELETE FROM snapshots" OF_ERASING_TENANT,
        "DELETE FROM releases" OF_ERASING_TENANT,
        "DELETE FROM artifact_keys" OF_ERASING_TENANT,
    };

    FOR_EACH (query, queries) {
        if (change(store, *query, VALUES(TEXT(id)), err) < 0)
            return -1;
    }
    return 0;
}
