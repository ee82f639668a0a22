/*
 * A WarmPool is a pool in the records and a group of workers, which alone fill it. Its author gets privileged pods, so
 * their number and their memory are bounded, and the older of a namespace's pools are served first.
 */
#include "control/pools.h"

#include "base/text.h"
#include "control/tenants.h"
#include "kube/internal.h"

enum {
    VMM_MEMORY_MIB = 128, /* beside each guest's */
    WORKER_MEMORY_MIB = 512,
};

typedef struct {
    const json_t *object;
    PoolRecord record;
    Crew crew;
    int64_t wanted, memory_mib; /* of each sandbox */
    bool has_template;
} Plan;

static void plan_free(Plan *plan)
{
    pool_record_free(&plan->record);
}

static char *owner_of(const Scope *scope, const json_t *object)
{
    return text_printf("WarmPool %s/%s", scope->namespace, kube_text(object, "metadata.name"));
}

static char *template_of(const json_t *object)
{
    const char *template = kube_text(object, "spec.template");

    return pool_name(template ? template : "");
}

bool pool_is_wanted(const Scope *scope, const ManagedRecord *record)
{
    const char *slash = strchr(record->owner, '/');
    const json_t *object = json_object_get(scope->pools, slash ? slash + 1 : "");
    AUTO(free) char *owner = object ? owner_of(scope, object) : NULL, *template = template_of(object);

    return text_equal(owner, record->owner) && text_equal(template, record->name);
}

static int find_size(const Scope *scope, Plan *plan, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord template = {0};
    const json_t *resources = kube_get(plan->object, "spec.resources");
    PoolRecord *record = &plan->record;
    int found = template_look_up(scope->term->store, &scope->tenant, record->template, &template, err);
    /* One that is still being built says already what it will need, which saves replacing the workers. */
    int64_t announced = kube_number(json_object_get(scope->templates, kube_text(plan->object, "spec.template")),
                                    "spec.resources.memoryMiB");

    plan->has_template = found > 0;
    record->vcpus = json_get_number(resources, "vcpu");
    record->disk_mib = json_get_number(resources, "diskMiB");
    record->memory_mib = json_get_number(resources, "memoryMiB");
    if (!record->memory_mib)
        record->memory_mib = found ? kube_number(template.config, "resources.memory_mib") : announced;
    plan->memory_mib = record->memory_mib ? record->memory_mib : DEFAULT_MEMORY_MIB;
    return found;
}

static int find_crew(const ControllerConfig *config, int64_t workers_left, Plan *plan, Error *err)
{
    int64_t warm = MAX(kube_number(plan->object, "spec.warmPerWorker"), 1);
    Crew *crew = &plan->crew;

    crew->workers = MIN(howmany(plan->wanted, warm), MAX(workers_left, 0));
    crew->sandboxes = MAX(kube_number(plan->object, "spec.sandboxesPerWorker"), warm);
    crew->memory_mib = crew->sandboxes * (plan->memory_mib + VMM_MEMORY_MIB) + WORKER_MEMORY_MIB;
    plan->record.replicas = MIN(plan->wanted, crew->workers * warm);
    if (crew->memory_mib > config->worker_memory_max_mib)
        return error_set(err, ERROR_TOO_LARGE,
                         "each worker would need %jd MiB, and the operator allows %u: lower sandboxesPerWorker",
                         (intmax_t)crew->memory_mib, config->worker_memory_max_mib);
    return 0;
}

static bool is_same(const PoolRecord *a, const PoolRecord *b)
{
    return a->replicas == b->replicas && a->vcpus == b->vcpus && a->memory_mib == b->memory_mib &&
           a->disk_mib == b->disk_mib && text_equal(a->team, b->team);
}

static int write_record(Database *store, Plan *plan, Error *err)
{
    AUTO_RECORD(pool_record) PoolRecord old = {0};
    PoolRecord *record = &plan->record;
    TenantRecord tenant = {0};

    if (store_find_tenant(store, record->tenant.text, &tenant, err) < 0 ||
        store_find_pool(store, record->tenant.text, record->template, &old, err) < 0)
        return -1;
    /* The default is the workers' to choose, unless a quota must count it. */
    if (tenant.max_memory_mib != NO_LIMIT)
        record->memory_mib = plan->memory_mib;
    if (is_same(record, &old))
        return quota_check_pools(store, record->tenant.text, err);
    record->created_at = old.created_at ? old.created_at : clock_wall();

    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);

    if (!transaction || table_put(store, &POOLS, record, err) < 0 ||
        quota_check_pools(store, record->tenant.text, err) < 0)
        return -1;
    return sql_commit(TAKE(transaction), err);
}

static int carry_out(const Scope *scope, int64_t workers_left, Plan *plan, Error *err)
{
    AUTO_RECORD(managed_record)
    ManagedRecord ownership = {scope->tenant, MANAGED_POOL, text_duplicate(plan->record.template),
                               .owner = owner_of(scope, plan->object)};
    Term *term = scope->term;

    if (find_size(scope, plan, err) < 0 || find_crew(term->config, workers_left, plan, err) < 0 ||
        ownership_claim(term, &ownership, err) < 0 || write_record(term->store, plan, err) < 0)
        return -1;
    /* Even with no template yet, since these may be the only workers that could build it. */
    return deployment_apply(scope, plan->object, &plan->crew, err);
}

static Readiness judge(const Scope *scope, const Plan *plan, int64_t ready, int64_t ready_workers)
{
    intmax_t wanted = plan->wanted;

    if (ready >= wanted)
        return readiness(true, "Filled", "%jd of %jd are ready", (intmax_t)ready, wanted);
    if (plan->record.replicas < wanted)
        return readiness(false, "TooManyWorkers",
                         "the operator allows a namespace %u workers, which leaves room for %jd: raise warmPerWorker",
                         scope->term->config->workers_max, (intmax_t)plan->record.replicas);
    if (!plan->has_template)
        return readiness(false, "TemplateNotFound", "there is no template %s yet", plan->record.template);
    if (ready_workers < plan->crew.workers)
        return readiness(false, "WorkersNotReady", "%jd of %jd workers are ready", (intmax_t)ready_workers,
                         (intmax_t)plan->crew.workers);
    return readiness(false, "Filling", "%jd of %jd are ready", (intmax_t)ready, wanted);
}

/* Gives the number of workers that it has. A pool that cannot be carried out stays as it was. */
static int64_t reconcile(const Scope *scope, const json_t *object, int64_t workers_left)
{
    Id group = deployment_group(scope->namespace, kube_text(object, "metadata.name"));
    __attribute__((cleanup(plan_free))) Plan plan = {
        .object = object,
        .record = {.tenant = scope->tenant, .template = template_of(object), .team = text_duplicate(group.text)},
        .crew.group = group,
        .wanted = kube_number(object, "spec.replicas")};
    AUTO(json_decref) json_t *deployment = deployment_find(scope->term, &group);
    int64_t ready = 0, ready_workers = kube_number(deployment, "status.readyReplicas");
    Error err;
    bool is_done = store_count_ready(scope->term->store, &plan.record, &ready, &err) >= 0 &&
                   carry_out(scope, workers_left, &plan, &err) == 0;
    int64_t workers = is_done ? plan.crew.workers : kube_number(deployment, "spec.replicas");

    ready = MIN(ready, plan.wanted);

    Readiness condition = is_done ? judge(scope, &plan, ready, ready_workers) : readiness_of_error(&err);

    status_write(scope, "warmpools", object,
                 json_pack("{sI sI sI ss*}", "readyReplicas", (json_int_t)ready, "workers", (json_int_t)workers,
                           "readyWorkers", (json_int_t)ready_workers, "deployment",
                           kube_text(deployment, "metadata.name")),
                 &condition);
    return workers;
}

void pools_reconcile(const Scope *scope)
{
    int64_t workers_left = scope->term->config->workers_max;
    AUTO_STRINGS Strings by_age = {0};
    const json_t *object;
    const char *name;

    if (!mirror_is_listed(scope->term->deployments) || !mirror_is_listed(scope->term->pod_template))
        return;
    json_object_foreach (scope->pools, name, object)
        strings_printf(&by_age, "%s %s", kube_text(object, "metadata.creationTimestamp"), name);
    strings_sort(&by_age);
    for (size_t i = 0; i < by_age.count && !term_is_over(scope->term); i++)
        workers_left -=
            reconcile(scope, json_object_get(scope->pools, strrchr(by_age.items[i], ' ') + 1), workers_left);
}
