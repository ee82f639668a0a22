#include "front/links.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/log.h"
#include "base/socket.h"
#include "base/text.h"
#include "store/routing.h"

enum {
    IDLE_MAX = 32, /* connections to one worker */
    IDLE_TIMEOUT = 60 * 1000,
    CONNECT_TIMEOUT = 3 * 1000,
    PROBE_TIMEOUT = 2 * 1000,
    PROBE_BODY_MAX = 4096,
    KEEPALIVE_SECONDS = 10,
    KEEPALIVE_PROBES = 3,
    WATCH_INTERVAL = 500,
    RENEWAL_GRACE = 10 * 1000, /* after an outage of the records, in which no worker could renew its lease */
};

struct Remote {
    LIST_ENTRY(Remote) entry;
    Links *links;
    Id id;
    int lifeline;
    bool is_lost; /* and if it returns, it gets another Remote */
    size_t holders;
    int64_t used_at;
    HttpClient *idle[IDLE_MAX];
    size_t idle_count;
};

struct Links {
    Database *store;
    SSL_CTX *tls;
    pthread_t watcher;
    int stop_fd;
    atomic_bool has_records, has_workers;

    pthread_mutex_t lock; /* over the list and all that is in it */
    LIST_HEAD(, Remote) remotes;
};

static void remote_free(Remote *remote)
{
    LIST_REMOVE(remote, entry);
    while (remote->idle_count > 0)
        http_client_free(remote->idle[--remote->idle_count]);
    fd_close(&remote->lifeline);
    free(remote);
}

/* `live` may be null. It was read at `read_at`, so it says nothing of a worker that a request has found since. */
static void review(Links *links, const Strings *live, int64_t read_at)
{
    LOCK(&links->lock);

    for (Remote *remote = LIST_FIRST(&links->remotes), *next; remote; remote = next) {
        next = LIST_NEXT(remote, entry);
        if (live && !remote->is_lost && remote->used_at < read_at && !strings_contain(live, remote->id.text)) {
            remote->is_lost = true;
            eventfd_write(remote->lifeline, 1);
        }
        if (remote->holders == 0 && (remote->is_lost || remote->used_at + IDLE_TIMEOUT < read_at))
            remote_free(remote);
    }
}

/* False if the records cannot be read. */
static bool look(Links *links, bool judges)
{
    AUTO_STRINGS Strings live = {0};
    int64_t now = clock_monotonic();
    Error err;
    bool has_read = store_live_worker_ids(links->store, false, &live, &err) >= 0;

    if (!has_read && links->has_records)
        log_warning("%s", err.message);
    links->has_records = has_read;
    links->has_workers = live.count > 0;
    review(links, has_read && judges ? &live : NULL, now);
    return has_read;
}

static void *watch(void *argument)
{
    Links *links = argument;
    Wait grace = wait_for(0);

    while (wait_pause(WATCH_INTERVAL, wait_or_cancel(WAIT_FOREVER, links->stop_fd), &(Error){0}) == 0) {
        if (!look(links, wait_is_over(grace)))
            grace = wait_for(RENEWAL_GRACE);
    }
    return NULL;
}

Links *links_start(Database *store, SSL_CTX *tls, Error *err)
{
    AUTO(free) Links *links = allocate(sizeof *links);
    AUTO_FD int stop_fd = eventfd(0, EFD_CLOEXEC);

    if (stop_fd < 0) {
        error_system(err, "make an eventfd");
        return NULL;
    }
    *links = (Links){.store = store, .tls = tls, .stop_fd = stop_fd, .lock = PTHREAD_MUTEX_INITIALIZER};
    look(links, false);
    if (thread_start(&links->watcher, watch, links, err) < 0)
        return NULL;
    fd_take(&stop_fd);
    return TAKE(links);
}

void links_stop(Links *links)
{
    eventfd_write(links->stop_fd, 1);
    pthread_join(links->watcher, NULL);
    review(links, NULL, INT64_MAX);
    fd_close(&links->stop_fd);
    free(links);
}

int links_check_ready(Links *links, Error *err)
{
    if (!links->has_records)
        return error_set(err, ERROR_UNAVAILABLE, "the database cannot be reached");
    return links->has_workers ? 0 : error_set(err, ERROR_UNAVAILABLE, "no worker is running");
}

/* Also gives the link a connection, if one was kept. */
static int hold(Link *link, Links *links, const Id *worker, Error *err)
{
    LOCK(&links->lock);
    Remote *remote = LIST_FIRST(&links->remotes);

    while (remote && (remote->is_lost || !text_equal(remote->id.text, worker->text)))
        remote = LIST_NEXT(remote, entry);
    if (!remote) {
        int lifeline = eventfd(0, EFD_CLOEXEC);

        if (lifeline < 0)
            return error_system(err, "make an eventfd");
        remote = allocate(sizeof *remote);
        *remote = (Remote){.links = links, .id = *worker, .lifeline = lifeline};
        LIST_INSERT_HEAD(&links->remotes, remote, entry);
    }
    remote->holders++;
    remote->used_at = clock_monotonic();
    *link = (Link){remote, remote->idle_count ? remote->idle[--remote->idle_count] : NULL, remote->lifeline, false};
    return 0;
}

static bool is_sound(const Link *link, bool must_answer)
{
    AUTO_BUFFER Buffer body = {0};
    Error err;

    /* All that an idle connection can have to read is its end. */
    if (wait_fd(link->client->stream.fd, POLLIN, wait_for(0), &err) == 0)
        return false;
    return !must_answer ||
           http_client_call(link->client, &(HttpRequest){.method = "GET", .target = "/healthz"}, PROBE_BODY_MAX, &body,
                            wait_or_cancel(wait_for(PROBE_TIMEOUT), link->lifeline), &err) == 200;
}

/* A worker can be cut off from this pod alone, and then its lease does not end. */
static void keep_alive(int fd)
{
    socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_SECONDS);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_SECONDS);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
}

int link_open(Link *link, Links *links, const Id *worker, const char *address, bool must_answer, Error *err)
{
    Origin origin = {.is_tls = true};

    if (endpoint_parse(address, NULL, &origin.endpoint, err) < 0 || hold(link, links, worker, err) < 0)
        return -1;
    if (link->client && !is_sound(link, must_answer))
        http_client_free(TAKE(link->client));
    if (link->client)
        return 0;
    link->client =
        http_client_connect(&origin, links->tls, wait_or_cancel(wait_for(CONNECT_TIMEOUT), link->lifeline), err);
    if (!link->client)
        return -1;
    keep_alive(link->client->stream.fd);
    return 0;
}

static void release(Link *link)
{
    Remote *remote = link->remote;

    LOCK(&remote->links->lock);

    if (link->is_reusable && remote->idle_count < IDLE_MAX)
        remote->idle[remote->idle_count++] = TAKE(link->client);
    remote->holders--;
}

void link_close(Link *link)
{
    if (link->remote)
        release(link);
    if (link->client)
        http_client_free(link->client);
    *link = (Link){0};
}
