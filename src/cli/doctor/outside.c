#include "cli/doctor/outside.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/text.h"
#include "http/server.h"

enum {
    CONNECTIONS_MAX = 16,
    STOP_TIMEOUT = 5 * 1000,
};

struct Outside {
    NameServer *names;
    int greeter, web, stop;
    SSL_CTX *tls;
    HttpServer *server;
    pthread_t thread;
    bool has_thread;
    atomic_uint greetings;
    pthread_mutex_t lock;
    Id authorization;
};

static int open_sockets(Outside *outside, Error *err)
{
    if ((outside->stop = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_system(err, "make an event");
    outside->greeter = http_listen(&(Endpoint){OUTSIDE_GREETER, OUTSIDE_GREETER_PORT}, err);
    return outside->greeter < 0 || (outside->web = http_listen(&(Endpoint){OUTSIDE_WEB_ADDRESS, "443"}, err)) < 0 ? -1
                                                                                                                  : 0;
}

static void greet(Outside *outside)
{
    AUTO_FD int connection = accept4(outside->greeter, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (connection < 0)
        return;
    outside->greetings++;
    io_write(connection, bytes_of_text(OUTSIDE_GREETING "\n"), wait_for(0), &(Error){0});
}

static void *serve(void *argument)
{
    Outside *outside = argument;
    struct pollfd fds[] = {{outside->greeter, POLLIN, 0}, {outside->stop, POLLIN, 0}};
    Error err;

    while (wait_any(fds, ARRAY_LEN(fds), WAIT_FOREVER, &err) >= 0 && !fds[1].revents)
        greet(outside);
    return NULL;
}

static void echo_authorization(void *context, HttpExchange *exchange)
{
    Outside *outside = context;
    const char *header = http_header(exchange->head, "Authorization");
    Id authorization = id_of(header ? header : "");

    {
        LOCK(&outside->lock);

        outside->authorization = authorization;
    }
    http_respond(exchange, 200, "text/plain", bytes_of_text(authorization.text), &(Error){0});
}

static void refuse(void *context, HttpExchange *exchange, int status, const Error *why)
{
    (void)context;
    http_respond(exchange, status, "text/plain", bytes_of_text(why->message), &(Error){0});
}

Outside *outside_open(Error *err)
{
    AUTO(outside_close) Outside *outside = allocate(sizeof *outside);

    *outside = (Outside){.greeter = -1, .web = -1, .stop = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (stand_in_enter_network(OUTSIDE_DNS, err) < 0 || stand_in_certify(OUTSIDE_WEB_NAME, err) < 0 ||
        !(outside->names = name_server_start(OUTSIDE_DNS, OUTSIDE_WEB_ADDRESS, err)) ||
        open_sockets(outside, err) < 0 ||
        !(outside->tls = tls_server_context(FILE_OUTSIDE_IDENTITY, FILE_OUTSIDE_IDENTITY, err)) ||
        thread_start(&outside->thread, serve, outside, err) < 0)
        return NULL;
    outside->has_thread = true;
    outside->server = http_server_start(&(HttpServerConfig){.listener = outside->web,
                                                            .tls = outside->tls,
                                                            .connections_max = CONNECTIONS_MAX,
                                                            .handle = echo_authorization,
                                                            .refuse = refuse,
                                                            .context = outside},
                                        err);
    return outside->server ? TAKE(outside) : NULL;
}

void outside_close(Outside *outside)
{
    if (outside->has_thread) {
        eventfd_write(outside->stop, 1);
        pthread_join(outside->thread, NULL);
    }
    if (outside->server && http_server_stop(outside->server, wait_for(STOP_TIMEOUT), &(Error){0}) < 0)
        return;
    SSL_CTX_free(outside->tls);
    if (outside->names)
        name_server_stop(outside->names);
    fd_close(&outside->greeter);
    fd_close(&outside->web);
    fd_close(&outside->stop);
    free(outside);
}

unsigned outside_greetings(const Outside *outside)
{
    return outside->greetings;
}

Id outside_authorization(Outside *outside)
{
    LOCK(&outside->lock);

    return outside->authorization;
}
