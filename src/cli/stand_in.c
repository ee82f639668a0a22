#include "cli/stand_in.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <net/if.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "base/certificate.h"
#include "base/file.h"
#include "base/link.h"
#include "base/thread.h"

enum {
    DNS_FLAGS_AT = 2,
    DNS_ANSWER_COUNT_AT = 6,
    DNS_IS_ANSWER = 0x8180, /* with recursion, and no error */
};

struct NameServer {
    int socket, stop;
    struct in_addr answer;
    pthread_t thread;
    bool has_thread;
};

static struct sockaddr_in address_of(const char *text, uint16_t port)
{
    return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(text)}};
}

/* On loopback, one address brings its whole network. */
int stand_in_enter_network(const char *own, Error *err)
{
    struct sockaddr_in address = address_of(own, 0);
    struct ifreq request = {.ifr_name = "lo:outside"};

    if (unshare(CLONE_NEWNET) < 0)
        return error_system(err, "make a network namespace");

    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    memcpy(&request.ifr_addr, &address, sizeof address);
    if (fd < 0 || ioctl(fd, SIOCSIFADDR, &request) < 0)
        return error_system(err, "give the test hosts their addresses");
    return link_up("lo", err);
}

int stand_in_certify(const char *name, Error *err)
{
    CertificateRequest request = {name, HOURS(24), (const char *const[]){name, NULL}};
    AUTO_IDENTITY Identity authority = {0}, host = {0};
    AUTO_BUFFER Buffer authority_pem = {0}, host_pem = {0};

    if (authority_create(&(CertificateRequest){"Berth's test hosts", request.lifetime, request.names}, &authority,
                         err) < 0 ||
        !(host.key = private_key_generate(err)) ||
        !(host.certificate = authority_issue(&authority, &request, host.key, err)))
        return -1;
    certificate_write_pem(authority.certificate, &authority_pem);
    certificate_write_pem(host.certificate, &host_pem);
    private_key_write_pem(host.key, &host_pem);
    if (file_create(AT_FDCWD, FILE_OUTSIDE_AUTHORITY, buffer_bytes(&authority_pem), 0644, err) < 0 ||
        file_create(AT_FDCWD, FILE_OUTSIDE_IDENTITY, buffer_bytes(&host_pem), 0600, err) < 0)
        return -1;
    return 0;
}

/* The query's header and question, then one record that points at the question's name. */
static void answer_lookup(int dns, struct in_addr answer)
{
    static const uint8_t record[] = {NS_CMPRSFLGS, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in, 0, 0, 0, 0, 0, NS_INADDRSZ};
    uint8_t packet[NS_PACKETSZ + sizeof record + NS_INADDRSZ];
    struct sockaddr_in asker;
    ssize_t size = recvfrom(dns, packet, NS_PACKETSZ, 0, (struct sockaddr *)&asker, &(socklen_t){sizeof asker});
    uint8_t *name_end = size > NS_HFIXEDSZ ? memchr(packet + NS_HFIXEDSZ, 0, (size_t)size - NS_HFIXEDSZ) : NULL;

    if (!name_end || name_end + 1 + NS_QFIXEDSZ > packet + size)
        return;

    uint8_t *end = name_end + 1 + NS_QFIXEDSZ;

    ns_put16(DNS_IS_ANSWER, packet + DNS_FLAGS_AT);
    memset(packet + DNS_ANSWER_COUNT_AT, 0, NS_HFIXEDSZ - DNS_ANSWER_COUNT_AT);
    if (ns_get16(name_end + 1) == ns_t_a) {
        ns_put16(1, packet + DNS_ANSWER_COUNT_AT);
        end = mempcpy(mempcpy(end, record, sizeof record), &answer, NS_INADDRSZ);
    }
    sendto(dns, packet, (size_t)(end - packet), 0, (struct sockaddr *)&asker, sizeof asker);
}

static void *serve_names(void *argument)
{
    const NameServer *server = argument;
    Error stopped;

    while (wait_fd(server->socket, POLLIN, wait_or_cancel(WAIT_FOREVER, server->stop), &stopped) == 0)
        answer_lookup(server->socket, server->answer);
    return NULL;
}

NameServer *name_server_start(const char *address, const char *answer, Error *err)
{
    struct sockaddr_in own = address_of(address, NS_DEFAULTPORT);
    AUTO(name_server_stop) NameServer *server = allocate(sizeof *server);

    *server = (NameServer){socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), eventfd(0, EFD_CLOEXEC),
                           .answer = address_of(answer, 0).sin_addr};
    if (server->socket < 0 || server->stop < 0 || bind(server->socket, (struct sockaddr *)&own, sizeof own) < 0) {
        error_system(err, "start the name server");
        return NULL;
    }
    server->has_thread = thread_start(&server->thread, serve_names, server, err) == 0;
    return server->has_thread ? TAKE(server) : NULL;
}

void name_server_stop(NameServer *server)
{
    if (server->has_thread) {
        eventfd_write(server->stop, 1);
        pthread_join(server->thread, NULL);
    }
    fd_close(&server->socket);
    fd_close(&server->stop);
    free(server);
}
