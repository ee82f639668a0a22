#include "cli/bench/outside.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>
#include <resolv.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <net/if.h>

#include "base/certificate.h"
#include "base/file.h"
#include "base/id.h"
#include "base/link.h"
#include "base/process.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/client/interrupt.h"

#define FILE_IDENTITY "origin.pem"
#define STREAM_MODULE "ngx_stream_module.so"

#define NGINX_MAIN "daemon off; user root; worker_processes auto; events {}\n"
#define NGINX_HTTP                                                                               \
    "client_body_temp_path temporary; proxy_temp_path temporary; fastcgi_temp_path temporary;\n" \
    "uwsgi_temp_path temporary; scgi_temp_path temporary; keepalive_requests 1000000;\n"         \
    "ssl_protocols TLSv1.3; ssl_certificate " FILE_IDENTITY "; ssl_certificate_key " FILE_IDENTITY ";\n"

static const char ORIGIN_CONFIG[] = NGINX_MAIN "pid origin.pid;\n"
                                               "http {\n" NGINX_HTTP "access_log off;\n"
                                               "  server {\n"
                                               "    listen " OUTSIDE_ADDRESS ":443 ssl;\n"
                                               "    location /open/ { alias files/; }\n"
                                               "    location /guarded/ {\n"
                                               "      if ($http_authorization != 'Bearer " OUTSIDE_SECRET "') {\n"
                                               "        return 403;\n"
                                               "      }\n"
                                               "      alias files/;\n"
                                               "    }\n"
                                               "  }\n"
                                               "}\n";

/* Its buffers are as large as the gateway's. */
static const char PROXY_CONFIG[] = NGINX_MAIN
    "pid proxy.pid;\n"
    "stream {\n"
    "  log_format flows '$time_iso8601 $ssl_preread_server_name $upstream_addr $bytes_sent $bytes_received';\n"
    "  map $ssl_preread_server_name $allowed { " OUTSIDE_NAME " " OUTSIDE_ADDRESS ":443; }\n"
    "  server {\n"
    "    listen " OUTSIDE_ADDRESS ":8443; access_log flows.log flows;\n"
    "    ssl_preread on; proxy_pass $allowed; proxy_buffer_size 64k;\n"
    "  }\n"
    "}\n"
    "http {\n" NGINX_HTTP "access_log requests.log;\n"
    "  upstream origin { server " OUTSIDE_ADDRESS ":443; keepalive 16; keepalive_requests 1000000; }\n"
    "  server {\n"
    "    listen " OUTSIDE_ADDRESS ":9443 ssl;\n"
    "    location / {\n"
    "      proxy_pass https://origin; proxy_http_version 1.1; proxy_set_header Connection '';\n"
    "      proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;\n"
    "      proxy_ssl_protocols TLSv1.3; proxy_ssl_verify on; proxy_ssl_name " OUTSIDE_NAME ";\n"
    "      proxy_ssl_trusted_certificate " FILE_OUTSIDE_AUTHORITY ";\n"
    "      proxy_set_header Authorization 'Bearer " OUTSIDE_SECRET "';\n"
    "    }\n"
    "  }\n"
    "}\n";

static struct sockaddr_in address_with(uint16_t port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};

    inet_pton(AF_INET, OUTSIDE_ADDRESS, &address.sin_addr);
    return address;
}

static int add_address(Error *err)
{
    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = address_with(0);
    struct ifreq request = {.ifr_name = "lo:outside"};

    memcpy(&request.ifr_addr, &address, sizeof address);
    return fd < 0 || ioctl(fd, SIOCSIFADDR, &request) < 0 ? error_system(err, "give the loopback an address") : 0;
}

int outside_prepare(Error *err)
{
    CertificateRequest request = {OUTSIDE_NAME, HOURS(24), ARGV(OUTSIDE_NAME)};
    AUTO_IDENTITY Identity authority = {0}, origin = {0};
    AUTO_BUFFER Buffer trusted = {0}, identity = {0};

    if (link_up("lo", err) < 0 || add_address(err) < 0 ||
        authority_create(&(CertificateRequest){"berth bench", request.lifetime, request.names}, &authority, err) < 0 ||
        !(origin.key = private_key_generate(err)) ||
        !(origin.certificate = authority_issue(&authority, &request, origin.key, err)))
        return -1;
    certificate_write_pem(authority.certificate, &trusted);
    certificate_write_pem(origin.certificate, &identity);
    private_key_write_pem(origin.key, &identity);
    if (file_create(AT_FDCWD, FILE_OUTSIDE_AUTHORITY, buffer_bytes(&trusted), 0600, err) < 0)
        return -1;
    return file_create(AT_FDCWD, FILE_IDENTITY, buffer_bytes(&identity), 0600, err);
}

/* Whatever the question, the answer is our address. Gives the size of the reply, or 0. */
static size_t answer_in_place(uint8_t packet[NS_PACKETSZ], ssize_t size)
{
    static const uint8_t record[] = {NS_CMPRSFLGS, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in, 0, 0, 1, 0, 0, NS_INADDRSZ};
    int name = size > NS_HFIXEDSZ ? dn_skipname(packet + NS_HFIXEDSZ, packet + size) : -1;
    size_t end = NS_HFIXEDSZ + (size_t)name + NS_QFIXEDSZ;
    HEADER head;

    if (name < 0 || end + sizeof record + NS_INADDRSZ > NS_PACKETSZ)
        return 0;
    memcpy(&head, packet, sizeof head);
    head = (HEADER){.id = head.id, .qr = 1, .rd = 1, .ra = 1, .qdcount = htons(1), .ancount = htons(1)};
    memcpy(packet, &head, sizeof head);
    memcpy(packet + end, record, sizeof record);
    inet_pton(AF_INET, OUTSIDE_ADDRESS, packet + end + sizeof record);
    return end + sizeof record + NS_INADDRSZ;
}

static void *serve_names(void *argument)
{
    const Outside *outside = argument;
    Error stopped;

    while (wait_fd(outside->names, POLLIN, wait_or_cancel(WAIT_FOREVER, outside->stop), &stopped) == 0) {
        uint8_t packet[NS_PACKETSZ];
        struct sockaddr_in peer;
        socklen_t peer_size = sizeof peer;
        size_t size = answer_in_place(
            packet, recvfrom(outside->names, packet, sizeof packet, 0, (struct sockaddr *)&peer, &peer_size));

        if (size > 0)
            sendto(outside->names, packet, size, 0, (struct sockaddr *)&peer, peer_size);
    }
    return NULL;
}

static int start_name_server(Outside *outside, Error *err)
{
    struct sockaddr_in address = address_with(NS_DEFAULTPORT);

    if ((outside->stop = eventfd(0, EFD_CLOEXEC)) < 0 ||
        (outside->names = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0 ||
        bind(outside->names, (struct sockaddr *)&address, sizeof address) < 0)
        return error_system(err, "open the name server's socket");
    outside->serves_names = thread_start(&outside->name_server, serve_names, outside, err) == 0;
    return outside->serves_names ? 0 : -1;
}

static int write_files(size_t large_size, Error *err)
{
    AUTO(free) char *large = allocate(large_size);

    for (size_t done = 0; done < large_size; done += MIB)
        random_fill(large + done, MIB);
    if (directory_make(AT_FDCWD, "files", 0700, err) < 0 ||
        file_create(AT_FDCWD, "files/small", bytes_of_text("small\n"), 0600, err) < 0)
        return -1;
    return file_create(AT_FDCWD, "files/large", (Bytes){large, large_size}, 0600, err);
}

/* Where there is no such file, it may be built in. */
static void load_stream_module(const char *nginx, Buffer *config)
{
    AUTO(free) char *beside = text_printf("%.*s/" STREAM_MODULE, (int)(strrchr(nginx, '/') - nginx), nginx);
    const char *places[] = {beside, "/usr/lib/nginx/modules/" STREAM_MODULE, "/usr/lib64/nginx/modules/" STREAM_MODULE};

    FOR_EACH (place, places) {
        if (file_exists(AT_FDCWD, *place)) {
            buffer_printf(config, "load_module \"%s\";\n", *place);
            return;
        }
    }
}

static int start_nginx(Child *child, const char *nginx, const char *name, Bytes config, uint16_t port, Error *err)
{
    AUTO(free) char *file = text_printf("%s.conf", name), *log = text_printf("%s.log", name);
    AUTO_FD int network = namespace_open(err), probe = -1;
    Wait wait = interruptible(PATIENCE);
    AUTO_STRINGS Strings argv = {0};

    STRINGS_ADD(&argv, nginx, "-p", "./", "-c", file, "-e", "stderr");
    if (network < 0 || file_create(AT_FDCWD, file, config, 0600, err) < 0 ||
        child_start(child, &(ChildSpec){argv.items, (char *const[]){NULL}, log, .last_signal = SIGTERM}, err) < 0)
        return -1;
    while ((probe = namespace_connect(network, OUTSIDE_ADDRESS, port, wait, err)) < 0) {
        if (child_pause(child, wait, err) < 0)
            return error_wrap(err, "nginx did not start");
    }
    return 0;
}

int outside_servers_open(Outside *outside, const char *nginx, size_t large_size, Error *err)
{
    AUTO_BUFFER Buffer proxy = {0};

    load_stream_module(nginx, &proxy);
    buffer_append_text(&proxy, PROXY_CONFIG);
    if (write_files(large_size, err) < 0 || start_name_server(outside, err) < 0 ||
        start_nginx(&outside->origin, nginx, "origin", bytes_of_text(ORIGIN_CONFIG), PORT_ORIGIN, err) < 0)
        return -1;
    return start_nginx(&outside->proxy, nginx, "proxy", buffer_bytes(&proxy), PORT_OPENING, err);
}

void outside_servers_close(Outside *outside)
{
    child_stop(&outside->proxy);
    child_stop(&outside->origin);
    if (outside->serves_names) {
        eventfd_write(outside->stop, 1);
        pthread_join(outside->name_server, NULL);
    }
    fd_close(&outside->names);
    fd_close(&outside->stop);
}
