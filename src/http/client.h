/* One HTTP/1.1 connection to a server, for one request after another. Responses are read with message.h. */
#pragma once

#include "http/message.h"
#include "http/url.h"

typedef struct {
    Stream stream;
    HttpReader reader;
    char *host; /* for the Host header */
    bool is_borrowed;
} HttpClient;

typedef struct {
    const char *method, *target;
    const char *headers; /* whole lines, or null */
    Bytes body;
    bool is_chunked; /* the body follows, by http_client_send_chunk */
} HttpRequest;

/* `tls` is needed for an https origin only. */
HttpClient *http_client_connect(const Origin *origin, SSL_CTX *tls, Wait wait, Error *err);
/* Takes over a connected, non-blocking socket. */
HttpClient *http_client_adopt(int fd, const char *host);
/* The same, but the socket stays the caller's. */
HttpClient *http_client_borrow(int fd, const char *host);
void http_client_free(HttpClient *client);
DEFINE_AUTO(HttpClient, http_client_free)

int http_client_send(HttpClient *client, const HttpRequest *request, Wait wait, Error *err);
/* An empty piece ends the body. */
int http_client_send_chunk(HttpClient *client, Bytes piece, Wait wait, Error *err);

/* Sends a request and reads the whole response. Gives its status. */
int http_client_call(HttpClient *client, const HttpRequest *request, size_t limit, Buffer *body, Wait wait, Error *err);
