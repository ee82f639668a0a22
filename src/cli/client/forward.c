/*
 * `berth forward`. The main thread accepts, and keeps a session with a fresh token for each port. Every connection has
 * a thread, and a tunnel of its own to the server, so that none waits for another.
 */
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/log.h"
#include "base/socket.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/discovery.h"
#include "cli/client/interrupt.h"
#include "cli/commands.h"
#include "http/server.h"
#include "http/tunnel.h"

enum {
    PORTS_MAX = 64,
    CONNECTIONS_MAX = 512,     /* as many as a sandbox takes; more wait in the kernel's queue */
    TOKEN_USE = 60 * 1000,     /* a fifth of its life */
    OPEN_TIMEOUT = 240 * 1000, /* a sandbox may have to wake */
    DELIVERY_TIMEOUT = 60 * 1000,
    ACCEPT_PAUSE = 20,
};

typedef struct {
    Endpoint local;
    uint16_t port;
    int listener;
    Id session;
    char authorization[256];
    int64_t stale_at;
} Route;

typedef struct {
    Client client;
    Id sandbox;
    Route routes[PORTS_MAX];
    size_t route_count;
    int listeners; /* an epoll descriptor */
    int stop_fd;
    atomic_int connections;
} Forwarder;

typedef struct {
    Forwarder *forwarder;
    Route route;
    int fd;
} Passenger;

static int read_route(const char *text, Route *route, Error *err)
{
    const char *colon = strrchr(text, ':'), *remote = colon ? colon + 1 : text;
    AUTO(free) char *local = text_printf("%.*s", (int)(colon ? (size_t)(colon - text) : strlen(text)), text);
    AUTO(free) char *whole = text_printf(strchr(local, ':') ? "%s" : "127.0.0.1:%s", *local ? local : "0");
    uint64_t port;

    if (!text_to_number(remote, UINT16_MAX, &port) || port == 0 || endpoint_parse(whole, NULL, &route->local, err) < 0)
        return error_set(err, ERROR_INVALID,
                         "\"%s\" is not of the form PORT, LOCAL_PORT:PORT or ADDRESS:LOCAL_PORT:PORT", text);
    route->port = (uint16_t)port;
    return 0;
}

static json_t *fetch_session(Forwarder *forwarder, const Route *route, Error *err)
{
    AUTO(json_decref) json_t *request = json_pack("{si ss}", "port", route->port, "protocol", "tcp");
    const char *sandbox = forwarder->sandbox.text;

    if (id_is_set(&route->session)) {
        json_t *session = client_call(&forwarder->client, "GET", NULL, err, "/v1/sandboxes/%s/sessions/%s", sandbox,
                                      route->session.text);

        /* One that was never used is forgotten after a day. */
        if (session || err->kind != ERROR_NOT_FOUND)
            return session;
    }
    return client_call(&forwarder->client, "POST", request, err, "/v1/sandboxes/%s/port-sessions", sandbox);
}

static int refresh_token(Forwarder *forwarder, Route *route, Error *err)
{
    if (clock_wall() < route->stale_at)
        return 0;

    AUTO(json_decref) json_t *session = fetch_session(forwarder, route, err);
    const char *token = json_get_text(json_object_get(session, "attach"), "token");

    if (!session || answer_id(session, "id", &route->session, err) < 0)
        return -1;
    if (!token || !text_consists_of(token, TEXT_ALNUM "._-") ||
        !TEXT_FORMAT(route->authorization, "Authorization: Bearer %s\r\n", token))
        return error_set(err, ERROR_FORBIDDEN, "the session for port %u was revoked", route->port);
    /* On the wall clock, which runs on while a laptop sleeps. */
    route->stale_at = clock_wall() + TOKEN_USE;
    return 0;
}

/* Fails only if there was no tunnel. How one ended is for the programs at its ends to say. */
static int carry(const Passenger *passenger, bool *is_whole, Error *err)
{
    const Client *client = &passenger->forwarder->client;
    Wait until_stopped = wait_or_cancel(WAIT_FOREVER, passenger->forwarder->stop_fd);
    Wait wait = wait_at_most(until_stopped, OPEN_TIMEOUT);
    AUTO(free) char *target = text_printf("/v1/sessions/%s/tunnel", passenger->route.session.text);
    AUTO(http_client_free) HttpClient *server = http_client_connect(&client->origin, client->tls, wait, err);
    AUTO(http_client_free) HttpClient *local = http_client_borrow(passenger->fd, "");
    AUTO_WEBSOCKET WebSocket socket = {0};
    int status = server ? websocket_connect(&socket, server, target, passenger->route.authorization, wait, err) : -1;

    if (status != 101)
        return status < 0 ? client_lost(client, err) : client_refused(client, server, err);
    *is_whole = tunnel_run((TunnelEnd){&local->reader, NULL}, (TunnelEnd){&server->reader, &socket},
                           until_stopped.cancel_fd, err) == 0;
    socket_wait_delivered(*is_whole ? server->stream.fd : passenger->fd, wait_at_most(until_stopped, DELIVERY_TIMEOUT));
    return 0;
}

static void *serve_passenger(void *argument)
{
    Passenger *passenger = argument;
    atomic_int *connections = &passenger->forwarder->connections;
    bool is_whole = false;
    Error err;

    if (carry(passenger, &is_whole, &err) < 0 && !interrupt_signal())
        log_warning("%s", err.message);
    if (!is_whole)
        socket_reset(passenger->fd);
    fd_close(&passenger->fd);
    free(passenger);
    OPENSSL_thread_stop();
    --*connections;
    return NULL;
}

static int accept_one(Forwarder *forwarder, Route *route, Error *err)
{
    AUTO_FD int fd = forwarder->connections < CONNECTIONS_MAX
                         ? accept4(route->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)
                         : -1;

    if (fd < 0)
        return wait_pause(ACCEPT_PAUSE, interruptible(NO_DEADLINE), err);
    if (refresh_token(forwarder, route, err) < 0) {
        socket_reset(fd);
        if (err->kind != ERROR_UNAVAILABLE && err->kind != ERROR_BUSY)
            return -1;
        log_warning("%s", err->message);
        return 0;
    }

    Passenger *passenger = allocate(sizeof *passenger);

    *passenger = (Passenger){forwarder, *route, fd};
    forwarder->connections++;
    if (thread_start(NULL, serve_passenger, passenger, err) < 0) {
        forwarder->connections--;
        free(passenger);
        return -1;
    }
    fd_take(&fd);
    return 0;
}

static int open_route(Forwarder *forwarder, Route *route, Error *err)
{
    if ((route->listener = http_listen(&route->local, err)) < 0 || refresh_token(forwarder, route, err) < 0)
        return -1;
    if (epoll_ctl(forwarder->listeners, EPOLL_CTL_ADD, route->listener,
                  &(struct epoll_event){EPOLLIN, {.ptr = route}}) < 0)
        return error_system(err, "watch a socket");
    return 0;
}

static void announce(const Forwarder *forwarder, const Route *route)
{
    AUTO(free) char *local = endpoint_text(&route->local);
    const char *host = route->local.host;

    if (!text_after(host, "127.") && !text_equal(host, "::1") && !text_equal(host, "localhost"))
        log_warning("whoever can reach %s reaches the sandbox, with no token", local);
    printf("%s -> %s:%u\n", local, forwarder->sandbox.text, route->port);
    fflush(stdout);
}

static int start(Forwarder *forwarder, const Invocation *invocation, Error *err)
{
    struct rlimit files;

    if (argument_sandbox(invocation->arguments.items[0], &forwarder->sandbox, err) < 0)
        return -1;
    for (size_t i = 1; i < invocation->arguments.count; i++) {
        Route *route = &forwarder->routes[forwarder->route_count++];

        route->listener = -1;
        if (read_route(invocation->arguments.items[i], route, err) < 0)
            return -1;
    }
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if ((forwarder->listeners = epoll_create1(EPOLL_CLOEXEC)) < 0 || (forwarder->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(err, "make a descriptor");
    if (client_open(&forwarder->client, invocation, err) < 0 || interrupts_catch(err) < 0)
        return -1;
    for (size_t i = 0; i < forwarder->route_count; i++) {
        if (open_route(forwarder, &forwarder->routes[i], err) < 0)
            return -1;
    }
    for (size_t i = 0; i < forwarder->route_count; i++)
        announce(forwarder, &forwarder->routes[i]);
    return 0;
}

/* Until an interrupt or a failure. */
static void accept_all(Forwarder *forwarder, Error *err)
{
    struct epoll_event event;

    while (wait_fd(forwarder->listeners, POLLIN, interruptible(NO_DEADLINE), err) == 0 && interrupt_check(err) == 0) {
        if (epoll_wait(forwarder->listeners, &event, 1, 0) == 1 && accept_one(forwarder, event.data.ptr, err) < 0)
            return;
    }
}

static void stop(Forwarder *forwarder)
{
    Error ignored;

    eventfd_write(forwarder->stop_fd, 1);
    while (forwarder->connections > 0)
        wait_pause(ACCEPT_PAUSE, WAIT_FOREVER, &ignored);
    interrupts_heed(HEED_IF_REPEATED);
    /* Its tokens are about to expire anyway, so a session is not worth waiting for a server that is away. */
    forwarder->client.patience = 0;
    for (Route *route = forwarder->routes; route < forwarder->routes + forwarder->route_count; route++) {
        fd_close(&route->listener);
        if (id_is_set(&route->session))
            client_discard(client_call(&forwarder->client, "DELETE", NULL, &ignored, "/v1/sandboxes/%s/sessions/%s",
                                       forwarder->sandbox.text, route->session.text));
    }
    fd_close(&forwarder->listeners);
    fd_close(&forwarder->stop_fd);
    client_free(&forwarder->client);
}

static int forward(const Invocation *invocation, Error *err)
{
    Forwarder forwarder = {.listeners = -1, .stop_fd = -1};

    if (start(&forwarder, invocation, err) == 0)
        accept_all(&forwarder, err);
    stop(&forwarder);
    return interrupt_status(-1);
}

const Command FORWARD_COMMAND = {
    .name = "forward",
    .arguments = "SANDBOX [[ADDRESS:]LOCAL_PORT:]PORT...",
    .summary = "Forward local TCP ports to a sandbox",
    .details =
        "It listens on 127.0.0.1 unless an address is given, and runs until it is interrupted. A local port of 0\n"
        "takes a free one.",
    .options = OPTIONS(CLIENT_OPTIONS),
    .arguments_min = 2,
    .arguments_max = 1 + PORTS_MAX,
    .run = forward,
};
