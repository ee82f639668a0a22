/* A connection, with or without TLS. One thread may read while another writes. */
#pragma once

#include <openssl/ssl.h>

#include "base/thread.h"

typedef struct {
    int fd; /* non-blocking, and not owned */
    SSL *tls;
    pthread_mutex_t tls_lock;
} Stream;

DEFINE_AUTO(SSL_CTX, SSL_CTX_free)

SSL_CTX *tls_server_context(const char *certificate_path, const char *key_path, Error *err);
/* Trusts the system's authorities, or only those in the file if there is one. */
SSL_CTX *tls_client_context(const char *authority_path, Error *err);
/*
 * For either end of a connection between two parts of a cluster, from ca.crt, tls.crt and tls.key in the directory. The
 * peer must have a certificate from that authority with exactly that DNS name, whatever address it is reached by.
 */
SSL_CTX *tls_mutual_context(const char *directory, const char *peer_name, Error *err);

#define TLS_NAME_WORKER "berth-worker"
#define TLS_NAME_API "berth-api"

int stream_accept_tls(Stream *stream, SSL_CTX *context, Wait wait, Error *err);
/* Verifies that the certificate is for `host`, a name or an address, unless the context names the peer. */
int stream_connect_tls(Stream *stream, SSL_CTX *context, const char *host, Wait wait, Error *err);
/* For a peer that is known by how it was reached, and that nobody else can stand in for. */
int stream_connect_tls_unverified(Stream *stream, Wait wait, Error *err);
/* A half-close. */
void stream_end_output(Stream *stream);
/* Ends TLS, if it was started. */
void stream_finish(Stream *stream);

/* Gives 0 at the end of the input. */
ssize_t stream_read(Stream *stream, void *data, size_t size, Wait wait, Error *err);
int stream_write(Stream *stream, Bytes bytes, Wait wait, Error *err);
/* For TLS. Gives how much was written. After a timeout, the next call must be for the same bytes. */
ssize_t stream_write_some(Stream *stream, Bytes bytes, Wait wait, Error *err);
/* True if there is input that polling the descriptor would not show. */
bool stream_has_input(Stream *stream);
