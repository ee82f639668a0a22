#include "gateway/tls.h"

#include <openssl/err.h>

#include "base/certificate.h"
#include "base/text.h"
#include "gateway/leaves.h"

#define HTTP_PROTOCOLS "\x08http/1.1\x02h2"

enum {
    HANDSHAKE_TIMEOUT = 60 * 1000,
};

DEFINE_AUTO(SSL, SSL_free)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static SSL_CTX *reading, *accepting, *connecting;

/* The extension is a list, of which only one form is sound: one entry, of type 0. */
static bool read_server_name(const uint8_t *data, size_t size, HostName *name)
{
    const size_t head = 5;
    char text[INET6_ADDRSTRLEN];
    Address address;

    if (size <= head || (size_t)(data[0] << 8 | data[1]) != size - 2 || data[2] != TLSEXT_NAMETYPE_host_name ||
        (size_t)(data[3] << 8 | data[4]) != size - head)
        return false;
    return host_name_parse((Bytes){data + head, size - head}, name) ||
           (TEXT_FORMAT(text, "%.*s", (int)(size - head), data + head) && strlen(text) == size - head &&
            address_parse(text, &address));
}

/* NOLINTNEXTLINE(readability-non-const-parameter) */
static int on_hello(SSL *tls, int *alert, void *unused)
{
    Hello *hello = SSL_get_app_data(tls);
    const uint8_t *data;
    size_t size;

    (void)alert, (void)unused;
    if (SSL_client_hello_isv2(tls) || (SSL_client_hello_get0_ext(tls, TLSEXT_TYPE_server_name, &data, &size) &&
                                       !read_server_name(data, size, &hello->name)))
        return SSL_CLIENT_HELLO_ERROR;
    if (SSL_client_hello_get0_ext(tls, TLSEXT_TYPE_application_layer_protocol_negotiation, &data, &size) && size > 2)
        buffer_append(&hello->protocols, data + 2, size - 2);
    return SSL_CLIENT_HELLO_RETRY;
}

static int on_protocols(SSL *tls, const uint8_t **chosen, uint8_t *size, const uint8_t *offered, unsigned offered_size,
                        void *unused)
{
    const Flow *flow = SSL_get_app_data(tls);
    unsigned upstreams = 0;

    (void)unused;
    if (!flow->upstream.tls)
        return SSL_select_next_proto((uint8_t **)chosen, size, (const uint8_t *)HTTP_PROTOCOLS, strlen(HTTP_PROTOCOLS),
                                     offered, offered_size) == OPENSSL_NPN_NEGOTIATED
                   ? SSL_TLSEXT_ERR_OK
                   : SSL_TLSEXT_ERR_NOACK;
    SSL_get0_alpn_selected(flow->upstream.tls, chosen, &upstreams);
    *size = (uint8_t)upstreams;
    return upstreams ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/* Parsing every authority would take longer than the handshake, so only those that the chain names are. */
static void add_issuers(Bytes anchors, X509 *certificate, STACK_OF(X509) * trusted)
{
    uint32_t wanted = (uint32_t)X509_issuer_name_hash(certificate);
    AnchorHead head;

    for (size_t at = 0; at + sizeof head <= anchors.size; at += sizeof head + head.size) {
        const uint8_t *der = (const uint8_t *)anchors.data + at + sizeof head;
        X509 *anchor;

        memcpy(&head, der - sizeof head, sizeof head);
        if (head.subject_hash == wanted && (anchor = d2i_X509(NULL, &der, head.size)))
            sk_X509_push(trusted, anchor);
    }
}

static int verify_chain(X509_STORE_CTX *chain, void *unused)
{
    AUTO(config_unref) Config *config = flows_config();
    STACK_OF(X509) *presented = X509_STORE_CTX_get0_untrusted(chain), *trusted = sk_X509_new_null();

    (void)unused;
    for (int i = 0; i < sk_X509_num(presented); i++)
        add_issuers(config->anchors, sk_X509_value(presented, i), trusted);
    X509_STORE_CTX_set0_trusted_stack(chain, trusted);
    X509_STORE_CTX_set_flags(chain, X509_V_FLAG_PARTIAL_CHAIN);

    int result = X509_verify_cert(chain);

    sk_X509_pop_free(trusted, X509_free);
    return result > 0;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context)
        abort();
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_security_level(context, 2);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(context,
                     SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    return context;
}

static void make_contexts(void)
{
    reading = new_context(TLS_server_method());
    SSL_CTX_set_client_hello_cb(reading, on_hello, NULL);
    accepting = new_context(TLS_server_method());
    SSL_CTX_set_alpn_select_cb(accepting, on_protocols, NULL);
    connecting = new_context(TLS_client_method());
    SSL_CTX_set_read_ahead(connecting, true);
    SSL_CTX_set_default_read_buffer_len(connecting, SIDE_BUFFER_SIZE);
    SSL_CTX_set_verify(connecting, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(connecting, verify_chain, NULL);
}

static SSL *new_connection(SSL_CTX *const *context, void *data)
{
    pthread_once(&once, make_contexts);

    SSL *tls = SSL_new(*context);

    if (!tls)
        abort();
    SSL_set_app_data(tls, data);
    return tls;
}

int tls_read_hello(Bytes start, Hello *hello)
{
    AUTO(SSL_free) SSL *tls = new_connection(&reading, hello);
    BIO *input = BIO_new_mem_buf(start.data, (int)start.size);

    BIO_set_mem_eof_return(input, -1);
    SSL_set_bio(tls, input, BIO_new(BIO_s_null()));

    int reason = SSL_get_error(tls, SSL_accept(tls));

    ERR_clear_error();
    return reason == SSL_ERROR_WANT_CLIENT_HELLO_CB ? 1 : reason == SSL_ERROR_WANT_READ ? 0 : -1;
}

void hello_keep_http(Hello *hello)
{
    AUTO_BUFFER Buffer offered = hello->protocols;

    hello->protocols = (Buffer){0};
    for (size_t at = 0, size; at < offered.size && at + (size = 1 + (uint8_t)offered.data[at]) <= offered.size;
         at += size) {
        if (memmem(HTTP_PROTOCOLS, strlen(HTTP_PROTOCOLS), offered.data + at, size))
            buffer_append(&hello->protocols, offered.data + at, size);
    }
}

static int shake_hands(SSL *tls, int fd, Error *err)
{
    Wait wait = wait_for(HANDSHAKE_TIMEOUT);

    for (int reason; (reason = SSL_get_error(tls, SSL_do_handshake(tls))) != SSL_ERROR_NONE;) {
        if (SSL_get_verify_result(tls) != X509_V_OK) {
            ERR_clear_error();
            return error_set(err, ERROR_PROTOCOL, "its certificate cannot be verified: %s",
                             X509_verify_cert_error_string(SSL_get_verify_result(tls)));
        }
        if (reason != SSL_ERROR_WANT_READ && reason != SSL_ERROR_WANT_WRITE)
            return ERR_peek_error() ? openssl_error(err, "TLS failed")
                                    : error_set(err, ERROR_CLOSED, "it hung up during the TLS handshake");
        if (wait_fd(fd, reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, wait, err) < 0)
            return error_wrap(err, "TLS");
    }
    return 0;
}

int tls_connect(Flow *flow, const Hello *hello, Error *err)
{
    AUTO(SSL_free) SSL *tls = new_connection(&connecting, NULL);
    const char *name = flow->attempt.name;

    SSL_set_connect_state(tls);
    SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    if (!SSL_set_fd(tls, flow->upstream.fd) ||
        (name ? !SSL_set_tlsext_host_name(tls, name) || !SSL_set1_host(tls, name)
              : !X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), address_text(&flow->address).text)) ||
        SSL_set_alpn_protos(tls, (const uint8_t *)hello->protocols.data, (unsigned)hello->protocols.size) != 0)
        return openssl_error(err, "set up TLS");
    if (shake_hands(tls, flow->upstream.fd, err) < 0)
        return error_wrap(err, "upstream");
    flow->upstream.tls = TAKE(tls);
    return 0;
}

int tls_accept(Flow *flow, Error *err)
{
    AUTO(SSL_free) SSL *tls = new_connection(&accepting, flow);
    AUTO_IDENTITY Identity leaf = {0};
    Side *guest = &flow->guest;

    if (leaf_for(flow->attempt.name ? flow->attempt.name : address_text(&flow->aim.address).text, &leaf, err) < 0)
        return -1;

    BIO *input = BIO_new(BIO_f_buffer());

    SSL_set_accept_state(tls);
    SSL_set_bio(tls, BIO_push(input, BIO_new_socket(guest->fd, BIO_NOCLOSE)), BIO_new_socket(guest->fd, BIO_NOCLOSE));
    if (BIO_set_buffer_read_data(input, guest->in.data, (long)guest->in.size) <= 0 ||
        !SSL_use_certificate(tls, leaf.certificate) || !SSL_use_PrivateKey(tls, leaf.key))
        return openssl_error(err, "set up TLS");
    guest->in.size = 0;
    if (shake_hands(tls, guest->fd, err) < 0)
        return error_wrap(err, "the client (if it pins certificates, exempt the host from tls_interception)");
    guest->tls = TAKE(tls);
    return 0;
}

void tls_deny(Flow *flow)
{
    const uint8_t alert[] = {SSL3_RT_ALERT,
                             TLS1_2_VERSION_MAJOR,
                             TLS1_2_VERSION_MINOR,
                             0,
                             2,
                             SSL3_AL_FATAL,
                             flow->verdict.is_allowed ? TLS1_AD_INTERNAL_ERROR : TLS1_AD_ACCESS_DENIED};

    buffer_append(&flow->guest.out, alert, sizeof alert);
}

bool tls_chose(const Side *side, const char *protocol)
{
    const uint8_t *chosen = NULL;
    unsigned size = 0;

    if (side->tls)
        SSL_get0_alpn_selected(side->tls, &chosen, &size);
    return chosen && size == strlen(protocol) && memcmp(chosen, protocol, size) == 0;
}
