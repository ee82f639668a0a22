/*
 * A pool's workers are the operator's PodTemplate with four changes: the group, the number of sandboxes, the memory
 * request, and a narrower choice of nodes. Nothing else of a WarmPool reaches a pod.
 *
 * Kubernetes stops a pod with SIGTERM, on which a worker hands its sandboxes over. So to scale down is to drain.
 */
#include "base/digest.h"
#include "base/log.h"
#include "base/text.h"
#include "kube/internal.h"

#define GROUP_LABEL "berth.dev/group"
#define NAMESPACE_LABEL "berth.dev/namespace"
#define POOL_ANNOTATION "berth.dev/pool" /* a name can be too long for a label */

enum {
    GROUP_NAME_MAX = 14,
    GROUP_DIGEST_LENGTH = 12,
    PROGRESS_DEADLINE_SECONDS = 1200,
};

Id deployment_group(const char *namespace, const char *pool)
{
    AUTO(free) char *whole = text_printf("%s/%s", namespace, pool);
    Id group;

    TEXT_FORMAT(group.text, "%.*s-%.*s", (int)MIN(strcspn(pool, "."), GROUP_NAME_MAX), pool, GROUP_DIGEST_LENGTH,
                digest_text(digest_of(bytes_of_text(whole))).text);
    return group;
}

static char *name_of(const Term *term, const Id *group)
{
    return text_printf("%s-pool-%s", term->config->release, group->text);
}

json_t *deployment_find(Term *term, const Id *group)
{
    AUTO(json_decref) json_t *all = mirror_read(term->deployments);
    AUTO(free) char *name = name_of(term, group);

    return json_incref(json_object_get(all, name));
}

/* Makes it if it is not there. */
static json_t *object_in(json_t *parent, const char *key)
{
    if (!json_is_object(json_object_get(parent, key)))
        json_set(parent, key, json_object());
    return json_object_get(parent, key);
}

static json_t *find_named(const json_t *list, const char *name)
{
    json_t *item;
    size_t i;

    json_array_foreach (list, i, item) {
        if (text_equal(json_get_text(item, "name"), name))
            return item;
    }
    return NULL;
}

/* Takes the value. */
static void set_variable(json_t *variables, const char *name, json_t *value)
{
    if (!find_named(variables, name))
        json_array_append_new(variables, json_pack("{ss}", "name", name));
    json_set(find_named(variables, name), "value", value);
}

static int narrow_nodes(json_t *selector, json_t *wanted, Error *err)
{
    const char *label;
    json_t *value;

    json_object_foreach (wanted, label, value) {
        if (json_object_get(selector, label) && !json_equal(json_object_get(selector, label), value))
            return error_set(err, ERROR_INVALID, "nodeSelector: the operator keeps workers on nodes with %s=%s", label,
                             json_get_text(selector, label));
        json_object_set(selector, label, value);
    }
    return 0;
}

static int adapt_pod(json_t *pod, const json_t *pool, const Crew *crew, Error *err)
{
    json_t *worker = find_named(kube_get(pod, "spec.containers"), "worker"),
           *variables = json_object_get(worker, "env");

    if (!variables)
        return error_set(err, ERROR_INVALID, "the PodTemplate has no container \"worker\" with variables");
    json_set(object_in(object_in(pod, "metadata"), "labels"), GROUP_LABEL, json_string(crew->group.text));
    json_object_del(json_object_get(pod, "metadata"), "creationTimestamp");
    set_variable(variables, "BERTH_GROUP", json_string(crew->group.text));
    set_variable(variables, "BERTH_MAX_SANDBOXES", json_sprintf("%jd", (intmax_t)crew->sandboxes));
    json_set(object_in(object_in(worker, "resources"), "requests"), "memory",
             json_sprintf("%jdMi", (intmax_t)crew->memory_mib));
    return narrow_nodes(object_in(json_object_get(pod, "spec"), "nodeSelector"), kube_get(pool, "spec.nodeSelector"),
                        err);
}

/* The PodTemplate is its owner, so it goes with the release even if no controller is left. */
static json_t *make_metadata(const Scope *scope, const json_t *source, const json_t *pool, const json_t *pod,
                             const char *name)
{
    json_t *labels = json_deep_copy(kube_get(pod, "metadata.labels"));

    json_set(labels, RELEASE_LABEL, json_string(scope->term->config->release));
    json_set(labels, NAMESPACE_LABEL, json_string(scope->namespace));
    json_set(labels, "app.kubernetes.io/managed-by", json_string("berth-controller"));
    return json_pack("{ss so s{sO} s[{ss ss sO sO}]}", "name", name, "labels", labels, "annotations", POOL_ANNOTATION,
                     kube_get(pool, "metadata.name"), "ownerReferences", "apiVersion", "v1", "kind", "PodTemplate",
                     "name", kube_get(source, "metadata.name"), "uid", kube_get(source, "metadata.uid"));
}

/* A new worker comes before an old one goes, so that its sandboxes have somewhere to wake. */
static json_t *make_spec(json_t *pod, const Crew *crew)
{
    return json_pack("{sI si s{s{si si}} s{s{ss sO*}} sO}", "replicas", (json_int_t)crew->workers,
                     "progressDeadlineSeconds", PROGRESS_DEADLINE_SECONDS, "strategy", "rollingUpdate", "maxSurge", 1,
                     "maxUnavailable", 0, "selector", "matchLabels", GROUP_LABEL, crew->group.text,
                     "app.kubernetes.io/instance",
                     json_object_get(kube_get(pod, "metadata.labels"), "app.kubernetes.io/instance"), "template", pod);
}

static json_t *make_deployment(const Scope *scope, const json_t *pool, const Crew *crew, const char *name, Error *err)
{
    const ControllerConfig *config = scope->term->config;
    AUTO(json_decref) json_t *sources = mirror_read(scope->term->pod_template);
    const json_t *source = json_object_iter_value(json_object_iter(sources));
    AUTO(json_decref) json_t *pod = json_deep_copy(json_object_get(source, "template"));

    if (!pod)
        error_set(err, ERROR_UNAVAILABLE, "there is no PodTemplate %s/%s-pool", config->home, config->release);
    if (!pod || adapt_pod(pod, pool, crew, err) < 0)
        return NULL;
    return json_pack("{ss ss so so}", "apiVersion", "apps/v1", "kind", "Deployment", "metadata",
                     make_metadata(scope, source, pool, pod, name), "spec", make_spec(pod, crew));
}

/* An edit by someone else raises the generation. The mirror may lag behind our own. */
static bool is_applied(Term *term, const char *name, const Id *group, const Id *version)
{
    AUTO(json_decref) json_t *live = deployment_find(term, group);
    const json_t *last = json_object_get(term->applied, name);

    return live && text_equal(json_get_text(last, "version"), version->text) &&
           kube_number(live, "metadata.generation") <= json_get_number(last, "generation");
}

int deployment_apply(const Scope *scope, const json_t *pool, const Crew *crew, Error *err)
{
    Term *term = scope->term;
    AUTO(free) char *name = name_of(term, &crew->group);
    AUTO(json_decref) json_t *wanted = make_deployment(scope, pool, crew, name, err);

    if (!wanted)
        return -1;

    Id version = version_of(wanted);

    if (is_applied(term, name, &crew->group, &version))
        return 0;

    AUTO(free) char *path = text_printf(DEPLOYMENTS_PATH "/%s?fieldManager=berth&force=true", term->config->home, name);
    AUTO(json_decref) json_t *made = kube_call(term->client, KUBE_APPLY, path, wanted, term_wait(term), err);

    if (!made)
        return error_wrap(err, "cannot write the Deployment %s", name);
    json_set(term->applied, name,
             json_pack("{ss sI}", "version", version.text, "generation",
                       (json_int_t)kube_number(made, "metadata.generation")));
    return 0;
}

static bool is_orphan(const Term *term, const Scope *scope, const json_t *deployment)
{
    const char *namespace = json_get_text(kube_get(deployment, "metadata.labels"), NAMESPACE_LABEL);
    const char *pool = json_get_text(kube_get(deployment, "metadata.annotations"), POOL_ANNOTATION);

    if (!namespace || !pool || kube_get(deployment, "metadata.deletionTimestamp"))
        return false;
    return scope ? text_equal(namespace, scope->namespace) && scope->pools && !json_object_get(scope->pools, pool)
                 : !strings_contain(&term->config->namespaces, namespace);
}

void deployments_sweep(Term *term, const Scope *scope)
{
    AUTO(json_decref) json_t *all = mirror_read(term->deployments);
    const json_t *deployment;
    const char *name;
    Error err;

    json_object_foreach (all, name, deployment) {
        if (!is_orphan(term, scope, deployment) || term_is_over(term))
            continue;

        AUTO(free) char *path = text_printf(DEPLOYMENTS_PATH "/%s", term->config->home, name);
        AUTO(json_decref) json_t *reply = kube_call(term->client, "DELETE", path, NULL, term_wait(term), &err);

        json_object_del(term->applied, name);
        if (reply)
            log_info("deleted the Deployment %s, whose WarmPool is gone", name);
        else if (err.kind != ERROR_NOT_FOUND)
            term_complain(term, "cannot delete the Deployment %s: %s", name, err.message);
    }
}
