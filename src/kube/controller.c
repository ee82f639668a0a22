#include <sys/eventfd.h>

#include "base/log.h"
#include "base/text.h"
#include "kube/election.h"
#include "kube/internal.h"

#define BY_NAME "fieldSelector=metadata.name%%3D%s"

enum {
    TRIES_PER_LEASE = 6,
    RESIGN_TIMEOUT = 3 * 1000,
};

static void join_all(Mirror **mirrors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (mirrors[i])
            mirror_join(mirrors[i]);
    }
}

static void term_end(Term *term)
{
    term->leads_until = 0;
    eventfd_write(term->cancel_fd, 1);
    if (term->has_thread)
        pthread_join(term->thread, NULL);
    join_all(&term->pod_template, 1);
    join_all(&term->deployments, 1);
    join_all(term->templates, NAMESPACES_MAX);
    join_all(term->pools, NAMESPACES_MAX);
    join_all(term->secrets, GRANTS_MAX);
    fd_close(&term->cancel_fd);
    free(term);
}

DEFINE_AUTO(Term, term_end)

/* Takes the path and the selector. */
static int follow(Term *term, Mirror **mirror, char *path, char *selector, Error *err)
{
    MirrorConfig config = {&term->config->kubernetes, &term->changed, term->cancel_fd};

    *mirror = mirror_start(&config, path, selector ? selector : "", err);
    free(path);
    free(selector);
    return *mirror ? 0 : -1;
}

/* RBAC grants a list of one name only to a request that selects that name. */
static int follow_all(Term *term, Error *err)
{
    const ControllerConfig *config = term->config;

    if (follow(term, &term->pod_template, text_printf("/api/v1/namespaces/%s/podtemplates", config->home),
               text_printf(BY_NAME "-pool", config->release), err) < 0 ||
        follow(term, &term->deployments, text_printf(DEPLOYMENTS_PATH, config->home),
               text_printf("labelSelector=" RELEASE_LABEL "%%3D%s", config->release), err) < 0)
        return -1;
    for (size_t i = 0; i < config->namespaces.count; i++) {
        const char *namespace = config->namespaces.items[i];

        if (follow(term, &term->templates[i], text_printf(RESOURCES_PATH, namespace, "templates"), NULL, err) < 0 ||
            follow(term, &term->pools[i], text_printf(RESOURCES_PATH, namespace, "warmpools"), NULL, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < config->grant_count; i++) {
        const Grant *grant = &config->grants[i];

        if (follow(term, &term->secrets[i], text_printf("/api/v1/namespaces/%s/secrets", grant->namespace),
                   text_printf(BY_NAME, grant->secret), err) < 0)
            return -1;
    }
    return 0;
}

static Term *term_begin(const ControllerConfig *config, int64_t leads_until, Error *err)
{
    AUTO(term_end) Term *term = allocate(sizeof *term);

    term->config = config;
    term->leads_until = leads_until;
    if ((term->cancel_fd = eventfd(0, EFD_CLOEXEC)) < 0) {
        error_system(err, "make an eventfd");
        return NULL;
    }
    if (follow_all(term, err) < 0 || thread_start(&term->thread, term_reconcile, term, err) < 0)
        return NULL;
    term->has_thread = true;
    log_info("leading, as %s", config->identity);
    return TAKE(term);
}

static int campaign(const ControllerConfig *config, Election *election, Wait running, Error *err)
{
    AUTO(term_end) Term *term = NULL;
    bool has_complained = false;
    Error failure;

    do {
        int64_t until = election_try(election, wait_at_most(running, config->lease_length / 3), &failure);

        if (until < 0 && !has_complained && failure.kind != ERROR_CLOSED)
            log_warning("cannot use the Lease %s: %s", election->name, failure.message);
        has_complained = until < 0;
        if (term && (until == 0 || term_is_over(term))) {
            log_warning("no longer leading");
            term_end(TAKE(term));
        }
        if (until > 0 && !term && !(term = term_begin(config, until, err)))
            return -1;
        if (until > 0)
            term->leads_until = until;
    } while (wait_pause(config->lease_length / TRIES_PER_LEASE, running, &failure) == 0);
    return 0;
}

int controller_run(const ControllerConfig *config, int stop_fd, Error *err)
{
    AUTO(kube_close) KubeClient *client = kube_open(&config->kubernetes);
    AUTO(free) char *name = text_printf("%s-controller", config->release);
    AUTO_ELECTION Election election = {.client = client,
                                       .namespace = config->home,
                                       .name = name,
                                       .identity = config->identity,
                                       .length = config->lease_length};
    int result = campaign(config, &election, wait_or_cancel(WAIT_FOREVER, stop_fd), err);
    Error failure;

    if (election_resign(&election, wait_for(RESIGN_TIMEOUT), &failure) < 0)
        log_warning("the next leader must wait for the Lease to end: %s", failure.message);
    return result;
}
