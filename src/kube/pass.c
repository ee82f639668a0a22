#include <stdarg.h>
#include <stdio.h>

#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "kube/internal.h"

enum {
    /* Kubernetes is watched. This is for the records, where builds end and pools fill. */
    PASS_INTERVAL = 2 * 1000,
    PASS_PAUSE = 100, /* in which a burst of events gathers */
};

bool term_is_over(const Term *term)
{
    return clock_monotonic() >= term->leads_until;
}

Wait term_wait(const Term *term)
{
    return wait_or_cancel(WAIT_FOREVER, term->cancel_fd);
}

void term_complain(Term *term, const char *format, ...)
{
    char text[2 * ERROR_MESSAGE_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!json_object_get(term->old_complaints, text) && !term_is_over(term))
        log_warning("%s", text);
    json_object_set_new_nocheck(term->complaints, text, json_true());
}

Id tenant_of(const ControllerConfig *config, const char *namespace)
{
    return id_of(text_equal(namespace, config->default_namespace) ? DEFAULT_TENANT : namespace);
}

Id version_of(const json_t *value)
{
    AUTO(free) char *text = json_canonical(value);

    return id_of(digest_text(digest_of(bytes_of_text(text))).text);
}

static void scope_free(Scope *scope)
{
    json_decref(scope->templates);
    json_decref(scope->pools);
}

#define AUTO_SCOPE __attribute__((cleanup(scope_free)))

static Scope scope_of(Term *term, size_t index)
{
    const char *namespace = term->config->namespaces.items[index];

    return (Scope){term, namespace, tenant_of(term->config, namespace), mirror_read(term->templates[index]),
                   mirror_read(term->pools[index])};
}

static bool is_granted(Term *term, const ManagedRecord *record)
{
    for (size_t i = 0; i < term->config->grant_count; i++) {
        const Grant *grant = &term->config->grants[i];

        if (text_equal(grant->name, record->name) &&
            text_equal(tenant_of(term->config, grant->namespace).text, record->tenant.text))
            return grant_stands(term, i);
    }
    return false;
}

/* What has not been listed yet may be there. */
static bool is_wanted(const Scope *scope, const ManagedRecord *record)
{
    if (record->kind == MANAGED_SECRET)
        return is_granted(scope->term, record);
    if (record->kind == MANAGED_POOL)
        return !scope->pools || pool_is_wanted(scope, record);
    return !scope->templates || json_object_get(scope->templates, record->name);
}

static bool is_served(const ControllerConfig *config, const Id *tenant)
{
    for (size_t i = 0; i < config->namespaces.count; i++) {
        if (text_equal(tenant_of(config, config->namespaces.items[i]).text, tenant->text))
            return true;
    }
    return false;
}

/* Removes what the scope no longer asks for, or with none what belongs to tenants that are not served. */
static void sweep(Term *term, const Scope *scope, const Records *managed)
{
    for (size_t i = 0; i < managed->count && !term_is_over(term); i++) {
        const ManagedRecord *record = (ManagedRecord *)managed->items + i;
        bool goes = scope ? text_equal(record->tenant.text, scope->tenant.text) && !is_wanted(scope, record)
                          : !is_served(term->config, &record->tenant);
        Error err;

        if (goes && ownership_end(term, record, &err) < 0)
            term_complain(term, "cannot remove what the %s made: %s", record->owner, err.message);
    }
    deployments_sweep(term, scope);
}

static void reconcile_namespace(Term *term, size_t index, const Records *managed)
{
    AUTO_SCOPE Scope scope = scope_of(term, index);
    const json_t *object;
    const char *name;

    sweep(term, &scope, managed);
    /* First, since a template's policy may name them. */
    for (size_t i = 0; i < term->config->grant_count && !term_is_over(term); i++) {
        if (text_equal(term->config->grants[i].namespace, scope.namespace))
            grant_reconcile(term, i);
    }
    json_object_foreach (scope.templates, name, object) {
        if (!term_is_over(term))
            template_reconcile(&scope, object);
    }
    pools_reconcile(&scope);
}

/* Changes nothing but the conditions. */
static void report_outage(Term *term, size_t index, const Error *why)
{
    AUTO_SCOPE Scope scope = scope_of(term, index);
    Readiness unknown = {"Unknown", "DatabaseUnavailable", "the controller cannot read the records; its log says why"};
    const json_t *object;
    const char *name;

    if (index == 0)
        term_complain(term, "%s", why->message);
    json_object_foreach (scope.templates, name, object)
        status_write(&scope, "templates", object, NULL, &unknown);
    json_object_foreach (scope.pools, name, object)
        status_write(&scope, "warmpools", object, NULL, &unknown);
}

static void make_pass(Term *term)
{
    AUTO_RECORDS Records managed = {0};
    Error err;
    bool has_records = (term->store || (term->store = store_connect(term->config->database, &err))) &&
                       store_list_managed(term->store, NULL, &managed, &err) >= 0;

    for (size_t i = 0; i < term->config->namespaces.count; i++) {
        if (has_records)
            reconcile_namespace(term, i, &managed);
        else
            report_outage(term, i, &err);
    }
    if (has_records)
        sweep(term, NULL, &managed);
}

void *term_reconcile(void *argument)
{
    Term *term = argument;
    AUTO(kube_close) KubeClient *client = term->client = kube_open(&term->config->kubernetes);
    AUTO(json_decref) json_t *applied = term->applied = json_object(), *old = NULL;
    AUTO_LISTENER Listener listener = {0};
    Error err;

    if (listener_open(&listener, &term->changed, &err) < 0) {
        log_error("%s", err.message);
        term->leads_until = 0;
        return NULL;
    }
    while (wait_pause(PASS_PAUSE, term_wait(term), &err) == 0) {
        listener_clear(&listener);
        term->complaints = json_object();
        make_pass(term);
        json_decref(old);
        old = term->old_complaints = term->complaints;
        listener_wait(&listener, wait_at_most(term_wait(term), PASS_INTERVAL), &err);
    }
    if (term->store)
        database_close(term->store);
    return NULL;
}
