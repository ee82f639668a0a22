#include "cli/bench/outside.h"

#include <signal.h>

#include "base/file.h"
#include "base/id.h"
#include "base/text.h"
#include "cli/client/interrupt.h"

#define STREAM_MODULE "ngx_stream_module.so"

#define NGINX_MAIN "daemon off; user root; worker_processes auto; events {}\n"
#define NGINX_HTTP                                                                                                 \
    "client_body_temp_path temporary; proxy_temp_path temporary; fastcgi_temp_path temporary;\n"                   \
    "uwsgi_temp_path temporary; scgi_temp_path temporary; keepalive_requests 1000000;\n"                           \
    "ssl_protocols TLSv1.3; ssl_certificate " FILE_OUTSIDE_IDENTITY "; ssl_certificate_key " FILE_OUTSIDE_IDENTITY \
    ";\n"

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
    if (write_files(large_size, err) < 0 ||
        !(outside->names = name_server_start(OUTSIDE_ADDRESS, OUTSIDE_ADDRESS, err)) ||
        start_nginx(&outside->origin, nginx, "origin", bytes_of_text(ORIGIN_CONFIG), PORT_ORIGIN, err) < 0)
        return -1;
    return start_nginx(&outside->proxy, nginx, "proxy", buffer_bytes(&proxy), PORT_OPENING, err);
}

void outside_servers_close(Outside *outside)
{
    child_stop(&outside->proxy);
    child_stop(&outside->origin);
    if (outside->names)
        name_server_stop(outside->names);
}
