#include "http/stream.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>

#include "base/text.h"

typedef enum {
    TLS_HANDSHAKE,
    TLS_READ,
    TLS_WRITE,
} TlsStep;

static int tls_failed(Error *err, ErrorKind kind, const char *what, const char *object)
{
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);

    ERR_clear_error();
    return error_set(err, kind, "%s%s: %s", what, object, reason ? reason : "the connection was lost");
}

static SSL_CTX *tls_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    /* HTTP's own framing shows a message that was cut short. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
    return context;
}

static int load_identity(SSL_CTX *context, const char *certificate_path, const char *key_path, Error *err)
{
    if (SSL_CTX_use_certificate_chain_file(context, certificate_path) != 1)
        return tls_failed(err, ERROR_INVALID, "cannot load the PEM certificate ", certificate_path);
    if (SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 || !SSL_CTX_check_private_key(context))
        return tls_failed(err, ERROR_INVALID, "cannot load the certificate's PEM key from ", key_path);
    return 0;
}

SSL_CTX *tls_server_context(const char *certificate_path, const char *key_path, Error *err)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = tls_context(TLS_server_method());

    return load_identity(context, certificate_path, key_path, err) < 0 ? NULL : TAKE(context);
}

SSL_CTX *tls_mutual_context(const char *directory, const char *peer_name, Error *err)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = tls_context(TLS_method());
    AUTO(free) char *authority = text_printf("%s/ca.crt", directory);
    AUTO(free) char *certificate = text_printf("%s/tls.crt", directory), *key = text_printf("%s/tls.key", directory);
    X509_VERIFY_PARAM *checks = SSL_CTX_get0_param(context);

    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    /* Every connection shows its certificate, and one that is idle has nothing to read. */
    SSL_CTX_set_num_tickets(context, 0);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (!X509_VERIFY_PARAM_set1_host(checks, peer_name, 0))
        abort();
    if (!SSL_CTX_load_verify_file(context, authority)) {
        tls_failed(err, ERROR_INVALID, "cannot load certificate authorities from ", authority);
        return NULL;
    }
    return load_identity(context, certificate, key, err) < 0 ? NULL : TAKE(context);
}

SSL_CTX *tls_client_context(const char *authority_path, Error *err)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = tls_context(TLS_client_method());

    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (authority_path ? SSL_CTX_load_verify_file(context, authority_path) : SSL_CTX_set_default_verify_paths(context))
        return TAKE(context);
    tls_failed(err, ERROR_INVALID, "cannot load certificate authorities from ",
               authority_path ? authority_path : "the system");
    return NULL;
}

/* Gives OpenSSL's verdict on one attempt. */
static int tls_try(Stream *stream, TlsStep step, void *data, size_t size, size_t *done)
{
    LOCK(&stream->tls_lock);
    int result;

    ERR_clear_error();
    if (step == TLS_HANDSHAKE)
        result = SSL_do_handshake(stream->tls);
    else if (step == TLS_READ)
        result = SSL_read_ex(stream->tls, data, size, done);
    else
        result = SSL_write_ex(stream->tls, data, size, done);
    return SSL_get_error(stream->tls, result);
}

static ssize_t tls_run(Stream *stream, TlsStep step, void *data, size_t size, Wait wait, Error *err)
{
    for (;;) {
        size_t done = 0;
        int verdict = tls_try(stream, step, data, size, &done);

        if (verdict == SSL_ERROR_NONE || (verdict == SSL_ERROR_ZERO_RETURN && step == TLS_READ))
            return (ssize_t)done;
        if (verdict != SSL_ERROR_WANT_READ && verdict != SSL_ERROR_WANT_WRITE)
            return tls_failed(err, ERROR_CLOSED, "TLS", "");
        if (wait_fd(stream->fd, verdict == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, wait, err) < 0)
            return -1;
    }
}

static void tls_attach(Stream *stream, SSL_CTX *context)
{
    pthread_mutex_init(&stream->tls_lock, NULL);
    stream->tls = SSL_new(context);
    if (!stream->tls || !SSL_set_fd(stream->tls, stream->fd))
        abort();
}

int stream_accept_tls(Stream *stream, SSL_CTX *context, Wait wait, Error *err)
{
    tls_attach(stream, context);
    SSL_set_accept_state(stream->tls);
    return tls_run(stream, TLS_HANDSHAKE, NULL, 0, wait, err) < 0 ? -1 : 0;
}

int stream_connect_tls(Stream *stream, SSL_CTX *context, const char *host, Wait wait, Error *err)
{
    tls_attach(stream, context);
    SSL_set_connect_state(stream->tls);
    if (!X509_VERIFY_PARAM_get0_host(SSL_CTX_get0_param(context), 0) &&
        !X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(stream->tls), host) &&
        (!SSL_set1_host(stream->tls, host) || !SSL_set_tlsext_host_name(stream->tls, host)))
        return tls_failed(err, ERROR_INVALID, "cannot use TLS with ", host);
    if (tls_run(stream, TLS_HANDSHAKE, NULL, 0, wait, err) >= 0)
        return 0;

    long verdict = SSL_get_verify_result(stream->tls);

    if (verdict != X509_V_OK)
        return error_set(err, ERROR_FORBIDDEN, "its certificate is not trusted: %s",
                         X509_verify_cert_error_string(verdict));
    return -1;
}

int stream_connect_tls_unverified(Stream *stream, Wait wait, Error *err)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = tls_context(TLS_client_method());

    tls_attach(stream, context);
    SSL_set_connect_state(stream->tls);
    SSL_set_tlsext_host_name(stream->tls, "localhost");
    return tls_run(stream, TLS_HANDSHAKE, NULL, 0, wait, err) < 0 ? -1 : 0;
}

void stream_end_output(Stream *stream)
{
    if (stream->tls) {
        LOCK(&stream->tls_lock);

        SSL_shutdown(stream->tls);
        ERR_clear_error();
    }
    shutdown(stream->fd, SHUT_WR);
}

void stream_finish(Stream *stream)
{
    if (!stream->tls)
        return;
    SSL_shutdown(stream->tls);
    SSL_free(TAKE(stream->tls));
    ERR_clear_error();
}

ssize_t stream_read(Stream *stream, void *data, size_t size, Wait wait, Error *err)
{
    return stream->tls ? tls_run(stream, TLS_READ, data, size, wait, err) : io_read(stream->fd, data, size, wait, err);
}

int stream_write(Stream *stream, Bytes bytes, Wait wait, Error *err)
{
    if (!stream->tls)
        return io_write(stream->fd, bytes, wait, err);
    for (size_t done = 0; done < bytes.size;) {
        ssize_t length = tls_run(stream, TLS_WRITE, (char *)bytes.data + done, bytes.size - done, wait, err);

        if (length < 0)
            return -1;
        done += (size_t)length;
    }
    return 0;
}

ssize_t stream_write_some(Stream *stream, Bytes bytes, Wait wait, Error *err)
{
    return tls_run(stream, TLS_WRITE, (void *)bytes.data, bytes.size, wait, err);
}

bool stream_has_input(Stream *stream)
{
    if (!stream->tls)
        return false;

    LOCK(&stream->tls_lock);

    return SSL_pending(stream->tls) > 0;
}
