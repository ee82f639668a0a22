#include "cli/doctor/outside.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <net/if.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "base/certificate.h"
#include "base/file.h"
#include "base/link.h"
#include "base/text.h"
#include "http/server.h"

#define FILE_IDENTITY "outside.key"

enum {
    CONNECTIONS_MAX = 16,
    STOP_TIMEOUT = 5 * 1000,
    DNS_FLAGS_AT = 2,
    DNS_ANSWER_COUNT_AT = 6,
    DNS_IS_ANSWER = 0x8180, /* with recursion, and no error */
};

struct Outside {
    int dns, greeter, web, stop;
    SSL_CTX *tls;
    HttpServer *server;
    pthread_t thread;
    bool has_thread;
    atomic_uint greetings;
    pthread_mutex_t lock;
    Id authorization;
};

static struct sockaddr_in address_of(const char *text, uint16_t port)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(text)}};
}

/* On loopback, one address brings its whole network. */
static int enter_new_network(Error *err)
{
    struct sockaddr_in address = address_of(OUTSIDE_DNS, 0);
    struct ifreq request = {.ifr_name = "lo:outside"};

    if (unshare(CLONE_NEWNET) < 0)
        return error_system(err, "make a network namespace");

    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    memcpy(&request.ifr_addr, &address, sizeof address);
    if (fd < 0 || ioctl(fd, SIOCSIFADDR, &request) < 0)
        return error_system(err, "give the test hosts their addresses");
    return link_up("lo", err);
}

static int open_sockets(Outside *outside, Error *err)
{
    struct sockaddr_in dns = address_of(OUTSIDE_DNS, NS_DEFAULTPORT);

    outside->stop = eventfd(0, EFD_CLOEXEC);
    outside->dns = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (outside->stop < 0 || outside->dns < 0 || bind(outside->dns, (struct sockaddr *)&dns, sizeof dns) < 0)
        return error_system(err, "start the name server");
    outside->greeter = http_listen(&(Endpoint){OUTSIDE_GREETER, OUTSIDE_GREETER_PORT}, err);
    return outside->greeter < 0 || (outside->web = http_listen(&(Endpoint){OUTSIDE_WEB_ADDRESS, "443"}, err)) < 0 ? -1
                                                                                                                  : 0;
}

static SSL_CTX *make_certificates(Error *err)
{
    CertificateRequest request = {OUTSIDE_WEB_NAME, HOURS(24), (const char *const[]){OUTSIDE_WEB_NAME, NULL}};
    AUTO_IDENTITY Identity authority = {0}, host = {0};
    AUTO_BUFFER Buffer authority_pem = {0}, host_pem = {0};

    if (authority_create(&(CertificateRequest){"Berth's doctor", request.lifetime, request.names}, &authority, err) <
            0 ||
        !(host.key = private_key_generate(err)) ||
        !(host.certificate = authority_issue(&authority, &request, host.key, err)))
        return NULL;
    certificate_write_pem(authority.certificate, &authority_pem);
    certificate_write_pem(host.certificate, &host_pem);
    private_key_write_pem(host.key, &host_pem);
    if (file_create(AT_FDCWD, FILE_OUTSIDE_AUTHORITY, buffer_bytes(&authority_pem), 0644, err) < 0 ||
        file_create(AT_FDCWD, FILE_IDENTITY, buffer_bytes(&host_pem), 0600, err) < 0)
        return NULL;
    return tls_server_context(FILE_IDENTITY, FILE_IDENTITY, err);
}

/* The query's header and question, then one record that points at the question's name. */
static void answer_lookup(int dns)
{
    static const uint8_t record[] = {NS_CMPRSFLGS, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in, 0, 0, 0, 0, 0, NS_INADDRSZ};
    uint8_t packet[NS_PACKETSZ + sizeof record + NS_INADDRSZ];
    struct sockaddr_in asker, web = address_of(OUTSIDE_WEB_ADDRESS, 0);
    ssize_t size = recvfrom(dns, packet, NS_PACKETSZ, 0, (struct sockaddr *)&asker, &(socklen_t){sizeof asker});
    uint8_t *name_end = size > NS_HFIXEDSZ ? memchr(packet + NS_HFIXEDSZ, 0, (size_t)size - NS_HFIXEDSZ) : NULL;

    if (!name_end || name_end + 1 + NS_QFIXEDSZ > packet + size)
        return;

    uint8_t *end = name_end + 1 + NS_QFIXEDSZ;

    ns_put16(DNS_IS_ANSWER, packet + DNS_FLAGS_AT);
    memset(packet + DNS_ANSWER_COUNT_AT, 0, NS_HFIXEDSZ - DNS_ANSWER_COUNT_AT);
    if (ns_get16(name_end + 1) == ns_t_a) {
        ns_put16(1, packet + DNS_ANSWER_COUNT_AT);
        end = mempcpy(mempcpy(end, record, sizeof record), &web.sin_addr, NS_INADDRSZ);
    }
    sendto(dns, packet, (size_t)(end - packet), 0, (struct sockaddr *)&asker, sizeof asker);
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
    struct pollfd fds[] = {{outside->dns, POLLIN, 0}, {outside->greeter, POLLIN, 0}, {outside->stop, POLLIN, 0}};
    Error err;

    while (wait_any(fds, ARRAY_LEN(fds), WAIT_FOREVER, &err) >= 0 && !fds[2].revents) {
        if (fds[0].revents)
            answer_lookup(outside->dns);
        if (fds[1].revents)
            greet(outside);
    }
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

    *outside = (Outside){.dns = -1, .greeter = -1, .web = -1, .stop = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (enter_new_network(err) < 0 || open_sockets(outside, err) < 0 || !(outside->tls = make_certificates(err)) ||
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
    fd_close(&outside->dns);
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
