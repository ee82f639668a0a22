#include "http/client.h"

#include <netdb.h>
#include <netinet/tcp.h>

#include "base/socket.h"
#include "base/text.h"

DEFINE_AUTO(struct addrinfo, freeaddrinfo)

static int connect_to(const Endpoint *endpoint, Wait wait, Error *err)
{
    AUTO(freeaddrinfo) struct addrinfo *addresses = NULL;
    int failure =
        getaddrinfo(endpoint->host, endpoint->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);

    if (failure)
        return error_set(err, ERROR_NOT_FOUND, "look up %s: %s", endpoint->host, gai_strerror(failure));
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        AUTO_FD int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

        if (fd < 0) {
            error_system(err, "make a socket");
        } else if (socket_connect(fd, address->ai_addr, address->ai_addrlen, wait, err) == 0) {
            socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
            return fd_take(&fd);
        }
    }
    return -1;
}

HttpClient *http_client_adopt(int fd, const char *host)
{
    HttpClient *client = allocate(sizeof *client);

    client->stream.fd = fd;
    client->host = text_duplicate(host);
    http_reader_init(&client->reader, &client->stream, HTTP_RESPONSE);
    return client;
}

HttpClient *http_client_borrow(int fd, const char *host)
{
    HttpClient *client = http_client_adopt(fd, host);

    client->is_borrowed = true;
    return client;
}

HttpClient *http_client_connect(const Origin *origin, SSL_CTX *tls, Wait wait, Error *err)
{
    AUTO(free) char *host = endpoint_text(&origin->endpoint);
    int fd = connect_to(&origin->endpoint, wait, err);

    if (fd < 0)
        return NULL;

    AUTO(http_client_free) HttpClient *client = http_client_adopt(fd, host);

    if (origin->is_tls && stream_connect_tls(&client->stream, tls, origin->endpoint.host, wait, err) < 0)
        return NULL;
    return TAKE(client);
}

void http_client_free(HttpClient *client)
{
    http_reader_free(&client->reader);
    stream_finish(&client->stream);
    if (!client->is_borrowed)
        fd_close(&client->stream.fd);
    free(client->host);
    free(client);
}

int http_client_send(HttpClient *client, const HttpRequest *request, Wait wait, Error *err)
{
    AUTO_BUFFER Buffer out = {0};

    buffer_printf(&out, "%s %s HTTP/1.1\r\nHost: %s\r\n%s", request->method, request->target, client->host,
                  request->headers ? request->headers : "");
    if (request->is_chunked)
        buffer_append_text(&out, "Transfer-Encoding: chunked\r\n");
    else if (request->body.size > 0 || !text_equal(request->method, "GET"))
        buffer_printf(&out, "Content-Length: %zu\r\n", request->body.size);
    buffer_append_text(&out, "\r\n");
    buffer_append(&out, request->body.data, request->body.size);
    return stream_write(&client->stream, buffer_bytes(&out), wait, err);
}

int http_client_send_chunk(HttpClient *client, Bytes piece, Wait wait, Error *err)
{
    AUTO_BUFFER Buffer out = {0};

    buffer_printf(&out, "%zx\r\n", piece.size);
    buffer_append(&out, piece.data, piece.size);
    buffer_append_text(&out, "\r\n");
    return stream_write(&client->stream, buffer_bytes(&out), wait, err);
}

int http_client_call(HttpClient *client, const HttpRequest *request, size_t limit, Buffer *body, Wait wait, Error *err)
{
    if (http_client_send(client, request, wait, err) < 0 || http_read_head(&client->reader, wait, err) < 0 ||
        http_read_whole_body(&client->reader, limit, body, wait, err) < 0)
        return -1;
    return client->reader.head.status;
}
