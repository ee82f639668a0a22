#include "kube/mirror.h"

#include "base/log.h"
#include "base/text.h"
#include "http/url.h"

enum {
    PAGE_SIZE = 40, /* of objects, each of which can have 1.5 MiB */
    WATCH_SECONDS = 300,
    WATCH_GRACE = 30 * 1000,
    PAUSE_MIN = 200,
    PAUSE_MAX = 5 * 1000,
};

struct Mirror {
    MirrorConfig config;
    char *path, *selector;
    pthread_t thread;
    char *version; /* to watch from, or null if a list is due */

    pthread_mutex_t lock;
    json_t *objects;
};

static Wait until_cancelled(const Mirror *mirror)
{
    return wait_or_cancel(WAIT_FOREVER, mirror->config.cancel_fd);
}

static void note_version(Mirror *mirror, const json_t *object)
{
    free(mirror->version);
    mirror->version = text_duplicate(kube_text(object, "metadata.resourceVersion"));
}

/* Who wrote which field is half of an object, and a status can be written back without it. */
static void keep(json_t *objects, json_t *object)
{
    json_object_del(json_object_get(object, "metadata"), "managedFields");
    json_object_set(objects, kube_text(object, "metadata.name"), object);
}

static void replace_all(Mirror *mirror, json_t *objects)
{
    LOCK(&mirror->lock);

    json_decref(mirror->objects);
    mirror->objects = json_incref(objects);
    notifier_notify(mirror->config.changed);
}

static json_t *read_page(const Mirror *mirror, KubeClient *client, const char *next, Error *err)
{
    AUTO_BUFFER Buffer path = {0};

    buffer_printf(&path, "%s?%s&limit=%d&continue=", mirror->path, mirror->selector, PAGE_SIZE);
    url_encode(&path, next);

    AUTO(json_decref) json_t *page = kube_call(client, "GET", buffer_text(&path), NULL, until_cancelled(mirror), err);

    if (page && (!json_object_get(page, "items") || !kube_text(page, "metadata.resourceVersion"))) {
        error_set(err, ERROR_PROTOCOL, "Kubernetes sent something that is not a list");
        return NULL;
    }
    return TAKE(page);
}

static int list(Mirror *mirror, KubeClient *client, Error *err)
{
    AUTO(json_decref) json_t *objects = json_object(), *page = NULL;
    const char *next = "";

    do {
        AUTO(json_decref) json_t *previous = TAKE(page);
        json_t *object;
        size_t i;

        if (!(page = read_page(mirror, client, next, err)))
            return -1;
        json_array_foreach (json_object_get(page, "items"), i, object)
            keep(objects, object);
        next = kube_text(page, "metadata.continue");
    } while (next && *next);
    note_version(mirror, page);
    replace_all(mirror, objects);
    return 0;
}

static void take_event(void *context, const char *type, json_t *object)
{
    Mirror *mirror = context;
    const char *name = kube_text(object, "metadata.name");

    note_version(mirror, object);
    if (text_equal(type, "BOOKMARK") || !name)
        return;

    LOCK(&mirror->lock);

    if (text_equal(type, "DELETED"))
        json_object_del(mirror->objects, name);
    else
        keep(mirror->objects, object);
    notifier_notify(mirror->config.changed);
}

static int watch(Mirror *mirror, KubeClient *client, Error *err)
{
    Wait wait = wait_at_most(until_cancelled(mirror), SECONDS(WATCH_SECONDS) + WATCH_GRACE);
    AUTO_BUFFER Buffer path = {0};

    buffer_printf(&path, "%s?%s&watch=true&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=", mirror->path,
                  mirror->selector, WATCH_SECONDS);
    url_encode(&path, mirror->version);
    if (kube_watch(client, buffer_text(&path), take_event, mirror, wait, err) == 0)
        return 0;
    /* After etcd is restored, the version is not too old but too new, and the server says so as a timeout. */
    if (err->kind == ERROR_PRECONDITION || err->kind == ERROR_PROTOCOL || strstr(err->message, "resource version"))
        free(TAKE(mirror->version));
    return err->kind == ERROR_PRECONDITION ? 0 : -1;
}

static void *follow(void *argument)
{
    Mirror *mirror = argument;
    AUTO(kube_close) KubeClient *client = kube_open(mirror->config.access);
    int64_t pause = 0;
    Error err;

    do {
        int64_t began = clock_monotonic();
        bool is_sound = (mirror->version || list(mirror, client, &err) == 0) && watch(mirror, client, &err) == 0;

        pause = is_sound || clock_monotonic() - began > WATCH_GRACE ? 0 : pause;
        if (!is_sound && pause <= PAUSE_MIN && err.kind != ERROR_CLOSED)
            log_warning("cannot watch %s: %s", mirror->path, err.message);
        pause = MIN(2 * pause + PAUSE_MIN, PAUSE_MAX);
    } while (wait_pause(pause, until_cancelled(mirror), &err) == 0);
    return NULL;
}

static void mirror_free(Mirror *mirror)
{
    free(mirror->path);
    free(mirror->selector);
    free(mirror->version);
    json_decref(mirror->objects);
    free(mirror);
}

DEFINE_AUTO(Mirror, mirror_free)

Mirror *mirror_start(const MirrorConfig *config, const char *path, const char *selector, Error *err)
{
    AUTO(mirror_free) Mirror *mirror = allocate(sizeof *mirror);

    *mirror = (Mirror){.config = *config,
                       .path = text_duplicate(path),
                       .selector = text_duplicate(selector),
                       .lock = PTHREAD_MUTEX_INITIALIZER};
    return thread_start(&mirror->thread, follow, mirror, err) < 0 ? NULL : TAKE(mirror);
}

void mirror_join(Mirror *mirror)
{
    pthread_join(mirror->thread, NULL);
    mirror_free(mirror);
}

json_t *mirror_read(Mirror *mirror)
{
    LOCK(&mirror->lock);

    return json_copy(mirror->objects);
}

bool mirror_is_listed(Mirror *mirror)
{
    LOCK(&mirror->lock);

    return mirror->objects != NULL;
}
