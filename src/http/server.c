#include "http/server.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include "base/id.h"
#include "base/socket.h"
#include "base/text.h"
#include "http/http2.h"

enum {
    BACKLOG = 4096,
    HEAD_TIMEOUT = 10 * 1000,
    IDLE_TIMEOUT = 640 * 1000, /* longer than clients keep a connection, so that it is they who close it */
    LINGER_TIMEOUT = 2 * 1000,
    ACCEPT_PAUSE = 20,
    UNSENT_MAX = 256 * 1024, /* so that a slow reader's progress shows soon */
    KEEPALIVE_IDLE_SECONDS = 60,
    SHARE_FACTOR = 8, /* a party may keep this many places for each that is left */
};

typedef struct Connection {
    TAILQ_ENTRY(Connection) link;
    HttpServer *server;
    Stream stream;
    uint64_t peer;
    bool is_expendable, is_cut;
    Id party; /* that keeps this place */

    /* An HTTP/2 stream keeps its place until both its handler and its connection are done with it. */
    int holders;
    bool is_stream;
    LIST_ENTRY(Connection) sibling;
    LIST_HEAD(, Connection) streams;
} Connection;

struct HttpServer {
    HttpServerConfig config;
    pthread_t acceptor;
    int stop_fd;

    pthread_mutex_t lock;
    Notifier closed;
    TAILQ_HEAD(, Connection) connections; /* by the time at which they last began to wait */
    size_t count;
};

DEFINE_AUTO(struct addrinfo, freeaddrinfo)

int http_listen(Endpoint *endpoint, Error *err)
{
    AUTO(freeaddrinfo) struct addrinfo *address = NULL;
    AUTO(free) char *name = endpoint_text(endpoint);
    int failure = getaddrinfo(endpoint->host, endpoint->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address);
    struct sockaddr_storage bound;
    socklen_t size = sizeof bound;

    if (failure)
        return error_set(err, ERROR_INVALID, "cannot listen on %s: %s", name, gai_strerror(failure));

    AUTO_FD int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return error_system(err, "cannot listen on %s", name);
    socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    socket_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    socket_set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_MAX);
    if (bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, BACKLOG) < 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) < 0)
        return error_system(err, "cannot listen on %s", name);
    getnameinfo((struct sockaddr *)&bound, size, NULL, 0, endpoint->port, sizeof endpoint->port, NI_NUMERICSERV);
    return fd_take(&fd);
}

/* False if the connection has lost its place. */
static bool begin_waiting(Connection *connection)
{
    HttpServer *server = connection->server;

    LOCK(&server->lock);

    connection->is_expendable = true;
    TAILQ_REMOVE(&server->connections, connection, link);
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    return !connection->is_cut;
}

/* A trusted stream keeps its connection, and so all the other streams of that. */
static const Connection *find_trusted_stream_locked(const Connection *connection)
{
    const Connection *stream = LIST_FIRST(&connection->streams);

    while (stream && stream->is_expendable)
        stream = LIST_NEXT(stream, sibling);
    return stream;
}

/* Its own, and those of its streams that nobody is charged for. */
static size_t count_places_locked(const Connection *connection)
{
    size_t count = 1;

    for (const Connection *stream = LIST_FIRST(&connection->streams); stream; stream = LIST_NEXT(stream, sibling))
        count += stream->is_expendable;
    return count;
}

static bool has_its_share_locked(const Connection *asking, const char *party)
{
    const HttpServer *server = asking->server;
    size_t most = server->config.connections_max, own = 0, kept = 0;

    if (server->count * (SHARE_FACTOR + 1) < most * SHARE_FACTOR)
        return false;
    for (const Connection *other = TAILQ_FIRST(&server->connections); other; other = TAILQ_NEXT(other, link)) {
        const Connection *keeper = other->is_expendable ? find_trusted_stream_locked(other) : other;
        size_t places = keeper && other != asking && !other->is_cut ? count_places_locked(other) : 0;

        kept += places;
        own += places > 0 && text_equal(keeper->party.text, party) ? places : 0;
    }
    return own > 0 && own + kept * SHARE_FACTOR >= most * SHARE_FACTOR;
}

static bool may_open_stream(const Connection *parent)
{
    LOCK(&parent->server->lock);
    const Connection *keeper = find_trusted_stream_locked(parent);

    return !keeper || !id_is_set(&keeper->party) || !has_its_share_locked(keeper, keeper->party.text);
}

static bool keep_place(void *context, const char *party)
{
    Connection *connection = context;

    LOCK(&connection->server->lock);

    if (party && has_its_share_locked(connection, party))
        return false;
    connection->is_expendable = false;
    connection->party = id_of(party ? party : "");
    return true;
}

static void refuse_head(const HttpServerConfig *config, HttpExchange *exchange, Error *why)
{
    if (why->kind == ERROR_TIMEOUT)
        error_set(why, ERROR_TIMEOUT, "the request's headers did not arrive within %d s", HEAD_TIMEOUT / 1000);
    exchange->reader->head.target = NULL;
    if (why->kind == ERROR_TIMEOUT)
        config->refuse(config->context, exchange, 408, why);
    else if (why->kind == ERROR_TOO_LARGE)
        config->refuse(config->context, exchange, 431, why);
    else if (why->kind == ERROR_PROTOCOL)
        config->refuse(config->context, exchange, 400, why);
}

/* True if the connection can take another. */
static bool serve_request(Connection *connection, HttpReader *reader, int64_t idle_timeout)
{
    const HttpServerConfig *config = &connection->server->config;
    HttpExchange exchange = {.reader = reader,
                             .head = &reader->head,
                             .is_tls = config->tls != NULL,
                             .peer = connection->peer,
                             .keep_place = keep_place,
                             .connection = connection};
    Error err;

    if (!begin_waiting(connection) ||
        (!http_reader_has_input(reader) && wait_fd(connection->stream.fd, POLLIN, wait_for(idle_timeout), &err) < 0))
        return false;
    if (http_read_head(reader, wait_for(HEAD_TIMEOUT), &err) < 0) {
        refuse_head(config, &exchange, &err);
    } else {
        exchange.keep_alive = reader->head.keep_alive && !reader->head.is_http_1_0;
        config->handle(config->context, &exchange);
    }
    buffer_free(&exchange.headers);
    buffer_free(&exchange.out);
    return exchange.keep_alive && exchange.state == RESPONSE_COMPLETE;
}

/* Closing with input unread sends a reset, which can overtake the response that says why. */
static void linger(Connection *connection)
{
    Wait wait = wait_for(LINGER_TIMEOUT);
    char unread[16 * 1024];
    Error err;

    begin_waiting(connection);
    shutdown(connection->stream.fd, SHUT_WR);
    while (!wait_is_over(wait) && io_read(connection->stream.fd, unread, sizeof unread, wait, &err) > 0)
        continue;
}

static void connection_release(Connection *connection)
{
    HttpServer *server = connection->server;

    LOCK(&server->lock);

    if (--connection->holders > 0)
        return;
    TAILQ_REMOVE(&server->connections, connection, link);
    server->count -= !connection->is_cut;
    fd_close(&connection->stream.fd);
    free(connection);
    notifier_notify(&server->closed);
}

static void cut_locked(Connection *connection)
{
    shutdown(connection->stream.fd, SHUT_RDWR);
    connection->server->count -= !connection->is_cut;
    connection->is_cut = true;
}

/* Streams go with their connection. */
static bool is_expendable_locked(const Connection *connection)
{
    return connection->is_expendable && !connection->is_stream && !find_trusted_stream_locked(connection);
}

/* True if there is room for one more, after taking it from an expendable connection if need be. */
static bool make_room(HttpServer *server, const Connection *spared)
{
    LOCK(&server->lock);

    for (Connection *other = TAILQ_FIRST(&server->connections);
         other && server->count >= server->config.connections_max; other = TAILQ_NEXT(other, link)) {
        if (other != spared && is_expendable_locked(other))
            cut_locked(other);
    }
    return server->count < server->config.connections_max;
}

static uint64_t peer_of(int fd)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {.v6 = {0}};
    const uint32_t *words = address.v6.sin6_addr.s6_addr32;

    getpeername(fd, &address.any, &(socklen_t){sizeof address});
    if (address.any.sa_family == AF_INET)
        return address.v4.sin_addr.s_addr;
    return IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr) ? words[3] : (uint64_t)words[0] << 32 | words[1];
}

static Connection *connection_new(HttpServer *server, int fd, Connection *parent)
{
    Connection *connection = allocate(sizeof *connection);

    *connection = (Connection){.server = server,
                               .stream = {.fd = fd},
                               .is_expendable = true,
                               .peer = parent ? parent->peer : peer_of(fd),
                               .holders = parent ? 2 : 1,
                               .is_stream = parent != NULL};

    LOCK(&server->lock);

    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    server->count++;
    if (parent)
        LIST_INSERT_HEAD(&parent->streams, connection, sibling);
    return connection;
}

static void serve_http1(Connection *connection)
{
    HttpReader reader;

    http_reader_init(&reader, &connection->stream, HTTP_REQUEST);
    for (int64_t idle = HEAD_TIMEOUT; serve_request(connection, &reader, idle) && !connection->is_stream;
         idle = IDLE_TIMEOUT)
        continue;
    http_reader_free(&reader);
}

static void *end_thread(Connection *connection)
{
    /* Once the connection is gone the process may exit, and OpenSSL must be done with this thread by then. */
    OPENSSL_thread_stop();
    connection_release(connection);
    return NULL;
}

static void *serve_stream(void *argument)
{
    Connection *stream = argument;

    serve_http1(stream);
    shutdown(stream->stream.fd, SHUT_RDWR);
    return end_thread(stream);
}

static int open_stream(void *context, void **handle)
{
    Connection *parent = context;
    int ends[2];
    Error err;

    if (!begin_waiting(parent) || !may_open_stream(parent) || !make_room(parent->server, parent) ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return -1;
    *handle = connection_new(parent->server, ends[1], parent);
    if (thread_start(NULL, serve_stream, *handle, &err) < 0) {
        connection_release(*handle);
        fd_close(&ends[0]);
    }
    return ends[0];
}

static void close_stream(void *handle)
{
    Connection *stream = handle;

    {
        LOCK(&stream->server->lock);

        LIST_REMOVE(stream, sibling);
    }
    connection_release(stream);
}

static void *serve_connection(void *argument)
{
    Connection *connection = argument;
    SSL_CTX *tls = connection->server->config.tls;
    Http2Handlers streams = {open_stream, close_stream, connection, HEAD_TIMEOUT, IDLE_TIMEOUT};
    Error err;

    if (!tls || stream_accept_tls(&connection->stream, tls, wait_for(HEAD_TIMEOUT), &err) == 0) {
        if (http2_was_chosen(&connection->stream))
            http2_serve(&connection->stream, &streams);
        else
            serve_http1(connection);
    }
    stream_finish(&connection->stream);
    linger(connection);
    return end_thread(connection);
}

static void *accept_connections(void *argument)
{
    HttpServer *server = argument;
    Wait until_stopped = wait_or_cancel(WAIT_FOREVER, server->stop_fd);
    Error err;

    while (wait_fd(server->config.listener, POLLIN, until_stopped, &err) == 0 &&
           wait_fd(server->stop_fd, POLLIN, wait_for(0), &err) < 0) {
        /* While every connection is busy, newcomers wait in the kernel's queue. */
        int fd =
            make_room(server, NULL) ? accept4(server->config.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;

        if (fd < 0) {
            wait_pause(ACCEPT_PAUSE, until_stopped, &err);
            continue;
        }

        Connection *connection = connection_new(server, fd, NULL);

        if (thread_start(NULL, serve_connection, connection, &err) < 0)
            connection_release(connection);
    }
    return NULL;
}

static void server_free(HttpServer *server)
{
    fd_close(&server->stop_fd);
    free(server);
}

DEFINE_AUTO(HttpServer, server_free)

HttpServer *http_server_start(const HttpServerConfig *config, Error *err)
{
    AUTO(server_free) HttpServer *server = allocate(sizeof *server);

    *server = (HttpServer){.config = *config, .stop_fd = eventfd(0, EFD_CLOEXEC), .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&server->connections);
    if (config->tls)
        http2_offer(config->tls);
    if (server->stop_fd < 0) {
        error_system(err, "make an eventfd");
        return NULL;
    }
    return thread_start(&server->acceptor, accept_connections, server, err) < 0 ? NULL : TAKE(server);
}

/* True if there were none left. */
static bool cut_all(HttpServer *server)
{
    LOCK(&server->lock);

    for (Connection *connection = TAILQ_FIRST(&server->connections); connection;
         connection = TAILQ_NEXT(connection, link))
        cut_locked(connection);
    return TAILQ_EMPTY(&server->connections);
}

static int wait_for_handlers(HttpServer *server, Wait wait, Error *err)
{
    AUTO_LISTENER Listener listener = {0};

    if (listener_open(&listener, &server->closed, err) < 0)
        return -1;
    while (!cut_all(server)) {
        if (listener_wait(&listener, wait, err) < 0)
            return error_wrap(err, "wait for requests to end");
    }
    return 0;
}

int http_server_stop(HttpServer *server, Wait wait, Error *err)
{
    eventfd_write(server->stop_fd, 1);
    pthread_join(server->acceptor, NULL);
    if (wait_for_handlers(server, wait, err) < 0)
        return -1;
    server_free(server);
    return 0;
}
