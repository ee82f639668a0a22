/* What the parts of a pass share. All of it runs on one thread. */
#pragma once

#include <stdatomic.h>

#include "kube/controller.h"
#include "kube/mirror.h"
#include "store/fleet.h"
#include "store/managed.h"

#define API_VERSION "berth.dev/v1alpha1"
#define RESOURCES_PATH "/apis/" API_VERSION "/namespaces/%s/%s"
#define DEPLOYMENTS_PATH "/apis/apps/v1/namespaces/%s/deployments"
#define RELEASE_LABEL "berth.dev/pool-of"

/* One stretch of leading. It begins with new lists, so it never acts on what it saw before another led. */
typedef struct {
    const ControllerConfig *config;
    _Atomic int64_t leads_until;
    int cancel_fd;
    pthread_t thread;
    bool has_thread;

    Notifier changed;
    Mirror *pod_template, *deployments;
    Mirror *templates[NAMESPACES_MAX], *pools[NAMESPACES_MAX], *secrets[GRANTS_MAX];

    KubeClient *client;
    Database *store; /* null until it has been reached */
    json_t *applied; /* by name: what each Deployment was last made from, and the generation that this gave */
    json_t *complaints, *old_complaints; /* of this pass and the last, so that each is logged once */
} Term;

/* One namespace, for one pass. */
typedef struct {
    Term *term;
    const char *namespace;
    Id tenant;
    json_t *templates, *pools; /* as mirror_read gives them */
} Scope;

/* pass.c */
void *term_reconcile(void *term);
bool term_is_over(const Term *term);
/* Ends when the term does. */
Wait term_wait(const Term *term);
PRINTF(2) void term_complain(Term *term, const char *format, ...);
Id tenant_of(const ControllerConfig *config, const char *namespace);
Id version_of(const json_t *value);

/* ownership.c */
/* Gives the record of a thing, and first makes it if `record` names none. ERROR_CONFLICT if the thing is another's. */
int ownership_claim(Term *term, ManagedRecord *record, Error *err);
/* Gives 1 if the template or the secret that the record names is there. */
int ownership_has_thing(Database *store, const ManagedRecord *record, Error *err);
/* Deletes the thing, and then the record. */
int ownership_end(Term *term, const ManagedRecord *record, Error *err);
/* Starts afresh if the owner now asks for something else. False while a failure is too recent for another attempt. */
bool attempt_is_due(ManagedRecord *record, const Id *version);
int attempt_fail(Term *term, ManagedRecord *record, const char *why, Error *err);

/* status.c */
typedef struct {
    const char *status, *reason;
    char message[ERROR_MESSAGE_MAX];
} Readiness;

PRINTF(3) Readiness readiness(bool is_ready, const char *reason, const char *format, ...);
Readiness readiness_of_error(const Error *error);
/* Takes the fields, or keeps the old ones if that is null. Writes only what has changed. */
void status_write(const Scope *scope, const char *plural, const json_t *object, json_t *fields, const Readiness *ready);

/* workers.c */
typedef struct {
    const Id *tenant;
    const char *method, *target;
    const json_t *body;    /* may be null, like the next two */
    const char *key;       /* that makes a POST safe to repeat */
    const Records *choice; /* of workers, if not any */
} WorkerCall;

/* The caller frees the reply. What the workers may do later is ERROR_UNAVAILABLE, and having none ERROR_CAPACITY. */
json_t *worker_call(Term *term, const WorkerCall *call, Error *err);
/* True for an error that is no fault of the request. */
bool error_will_pass(const Error *error);

/* templates.c */
void template_reconcile(const Scope *scope, const json_t *object);
/* Gives 1 while its last build goes on, which it asks to stop. */
int template_stop_build(Term *term, const ManagedRecord *record, Error *err);
/* What a reference means to the tenant. Gives 1, or 0. */
int template_look_up(Database *store, const Id *tenant, const char *reference, TemplateRecord *record, Error *err);

/* grants.c */
void grant_reconcile(Term *term, size_t index);
/* True unless it is known that the grant gives nothing. */
bool grant_stands(Term *term, size_t index);
/* The value of the namespace's grant of that name, for text_erase. */
char *grant_reveal(const Scope *scope, const char *name, Error *err);

/* pools.c */
void pools_reconcile(const Scope *scope);
/* Whether the WarmPool of the record is there, and still for that template. */
bool pool_is_wanted(const Scope *scope, const ManagedRecord *record);

/* deployments.c */
typedef struct {
    Id group;
    int64_t workers, sandboxes, memory_mib; /* the last two of each */
} Crew;

/* The name of a WarmPool's workers, as a group and in their Deployment's name. */
Id deployment_group(const char *namespace, const char *pool);
/* Null if there is none. The caller frees it. */
json_t *deployment_find(Term *term, const Id *group);
int deployment_apply(const Scope *scope, const json_t *pool, const Crew *crew, Error *err);
/* Deletes those of the namespace whose WarmPool is gone, or with no scope those of namespaces that are not served. */
void deployments_sweep(Term *term, const Scope *scope);
