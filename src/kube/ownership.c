#include "base/log.h"
#include "base/text.h"
#include "control/tenants.h"
#include "kube/internal.h"
#include "store/egress.h"
#include "store/templates.h"

enum {
    RETRY_MIN = 10 * 1000,
    RETRY_DOUBLINGS_MAX = 7,
};

static int has_own_template(Database *store, const ManagedRecord *record, Error *err)
{
    AUTO_RECORDS Records releases = {0};

    if (store_list_templates(store, record->tenant.text, record->name, &releases, err) < 0)
        return -1;
    for (size_t i = 0; i < releases.count; i++) {
        if (id_is_set(&((TemplateRecord *)releases.items)[i].tenant))
            return 1;
    }
    return 0;
}

/* A pool that was made through the API holds nothing that could be lost, so it is taken over. */
int ownership_has_thing(Database *store, const ManagedRecord *record, Error *err)
{
    AUTO_RECORD(secret_record) SecretRecord secret = {0};

    if (record->kind == MANAGED_SECRET)
        return store_find_secret(store, record->tenant.text, record->name, &secret, err);
    return record->kind == MANAGED_TEMPLATE ? has_own_template(store, record, err) : 0;
}

static int begin_owning(Database *store, ManagedRecord *record, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);
    int exists = transaction ? ownership_has_thing(store, record, err) : -1;

    if (exists > 0)
        return error_set(err, ERROR_CONFLICT, "the %s \"%s\" was made through the API: delete it, or take another name",
                         MANAGED_KIND_NAMES[record->kind], record->name);
    record->created_at = clock_wall();
    if (exists < 0 || tenant_ensure(store, record->tenant.text, &(TenantRecord){0}, err) < 0 ||
        table_put(store, &MANAGED, record, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

int ownership_claim(Term *term, ManagedRecord *record, Error *err)
{
    AUTO(free) char *name = text_duplicate(record->name), *owner = text_duplicate(record->owner);
    Id tenant = record->tenant;
    int found = store_find_managed(term->store, tenant.text, record->kind, name, record, err);

    if (found <= 0)
        return found < 0 ? -1 : begin_owning(term->store, record, err);
    if (text_equal(record->owner, owner))
        return 0;
    if (record->kind == MANAGED_POOL)
        return error_set(err, ERROR_CONFLICT, "a tenant has one pool for a template, and that of %s is the %s", name,
                         record->owner);
    /* A grant has moved to another Secret, or the tenant to another namespace. */
    free(record->owner);
    record->owner = TAKE(owner);
    return table_put(term->store, &MANAGED, record, err);
}

static int delete_at_worker(Term *term, const ManagedRecord *record, const char *collection, Error *err)
{
    AUTO(free) char *target = text_printf("/v1/%s/%s", collection, record->name);
    int exists = ownership_has_thing(term->store, record, err);

    if (exists <= 0)
        return exists;

    AUTO(json_decref)
    json_t *reply = worker_call(term, &(WorkerCall){&record->tenant, "DELETE", .target = target}, err);

    return reply ? 0 : -1;
}

static int delete_thing(Term *term, const ManagedRecord *record, Error *err)
{
    if (record->kind == MANAGED_POOL)
        return store_delete_pool(term->store, record->tenant.text, record->name, err);
    return delete_at_worker(term, record, record->kind == MANAGED_SECRET ? "credential-references" : "templates", err);
}

int ownership_end(Term *term, const ManagedRecord *record, Error *err)
{
    /* A build that went on would bring the template back. */
    int is_building = template_stop_build(term, record, err);

    if (is_building != 0)
        return MIN(is_building, 0);
    if (delete_thing(term, record, err) < 0 || store_delete_managed(term->store, record, err) < 0)
        return -1;
    log_info("removed the %s %s of the %s", MANAGED_KIND_NAMES[record->kind], record->name, record->owner);
    return 0;
}

bool attempt_is_due(ManagedRecord *record, const Id *version)
{
    if (!text_equal(record->version.text, version->text)) {
        record->version = *version;
        record->result = (Id){0};
        record->failures = 0;
        free(TAKE(record->failure));
    }
    if (!record->failure)
        return true;

    int64_t pause = (int64_t)RETRY_MIN << MIN(MAX(record->failures - 1, 0), RETRY_DOUBLINGS_MAX);

    return llabs(clock_wall() - record->failed_at) >= pause;
}

int attempt_fail(Term *term, ManagedRecord *record, const char *why, Error *err)
{
    free(record->failure);
    record->failure = text_duplicate(why);
    record->failures++;
    record->failed_at = clock_wall();
    return table_put(term->store, &MANAGED, record, err);
}
