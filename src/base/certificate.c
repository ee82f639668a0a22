#include "base/certificate.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/clock.h"
#include "base/id.h"

enum {
    SERIAL_SIZE = 16,
    BACKDATING_SECONDS = 24 * 60 * 60, /* for clients whose clocks are behind */
};

DEFINE_AUTO(BIO, BIO_free)
DEFINE_AUTO(BIGNUM, BN_free)

int openssl_error(Error *err, const char *doing)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return error_set(err, ERROR_INTERNAL, "%s: %s", doing, reason ? reason : "OpenSSL failed");
}

void identity_free(Identity *identity)
{
    X509_free(TAKE(identity->certificate));
    EVP_PKEY_free(TAKE(identity->key));
}

EVP_PKEY *private_key_generate(Error *err)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");

    if (!key)
        openssl_error(err, "make a key");
    return key;
}

static bool extend(X509 *certificate, X509 *issuer, int id, const char *value)
{
    X509V3_CTX context = {0};

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);

    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, id, value);
    bool is_added = extension && X509_add_ext(certificate, extension, -1);

    X509_EXTENSION_free(extension);
    return is_added;
}

static bool is_address(const char *name)
{
    struct in6_addr address;

    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1;
}

/* OpenSSL reads these from one text, so a name must not hold its separator. */
static bool list_names(const char *const *names, bool are_limits, Buffer *list)
{
    for (; *names; names++) {
        if (strchr(*names, ','))
            return false;
        buffer_printf(list, "%s%s%s:%s", list->size ? "," : "", are_limits ? "permitted;" : "",
                      is_address(*names) ? "IP" : "DNS", *names);
        if (are_limits && is_address(*names))
            buffer_append_text(list,
                               strchr(*names, ':') ? "/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff" : "/255.255.255.255");
    }
    return true;
}

/* With no issuer it is its own. Strict verifiers, such as Python's, want both key identifiers. */
static X509 *draft(const CertificateRequest *request, EVP_PKEY *key, X509 *issuer)
{
    AUTO(X509_free) X509 *certificate = X509_new();
    uint8_t random[SERIAL_SIZE];

    random_fill(random, sizeof random);

    AUTO(BN_free) BIGNUM *serial = BN_bin2bn(random, sizeof random, NULL);

    issuer = issuer ? issuer : certificate;
    if (!certificate || !serial || !X509_set_version(certificate, X509_VERSION_3) ||
        !BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) ||
        !X509_gmtime_adj(X509_getm_notBefore(certificate), -BACKDATING_SECONDS) ||
        !X509_gmtime_adj(X509_getm_notAfter(certificate), request->lifetime / SECONDS(1)) ||
        !X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName, MBSTRING_UTF8,
                                    (const uint8_t *)request->common_name,
                                    (int)strnlen(request->common_name, ub_common_name), -1, 0) ||
        !X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) || !X509_set_pubkey(certificate, key) ||
        !extend(certificate, issuer, NID_subject_key_identifier, "hash") ||
        !extend(certificate, issuer, NID_authority_key_identifier, "keyid:always"))
        return NULL;
    return TAKE(certificate);
}

int authority_create(const CertificateRequest *request, Identity *authority, Error *err)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = private_key_generate(err);
    AUTO(X509_free) X509 *certificate = key ? draft(request, key, NULL) : NULL;
    AUTO_BUFFER Buffer limits = {0};

    buffer_append_text(&limits, "critical");
    if (!certificate || !extend(certificate, certificate, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") ||
        !extend(certificate, certificate, NID_key_usage, "critical,keyCertSign,cRLSign") ||
        (request->names && (!list_names(request->names, true, &limits) ||
                            !extend(certificate, certificate, NID_name_constraints, buffer_text(&limits)))) ||
        !X509_sign(certificate, key, EVP_sha256()))
        return openssl_error(err, "make a certificate authority");
    *authority = (Identity){TAKE(certificate), TAKE(key)};
    return 0;
}

X509 *authority_issue(const Identity *authority, const CertificateRequest *request, EVP_PKEY *key, Error *err)
{
    X509 *issuer = authority->certificate;
    AUTO(X509_free) X509 *certificate = draft(request, key, issuer);
    AUTO_BUFFER Buffer names = {0};

    if (!certificate || !extend(certificate, issuer, NID_basic_constraints, "critical,CA:FALSE") ||
        !extend(certificate, issuer, NID_key_usage, "critical,digitalSignature") ||
        !extend(certificate, issuer, NID_ext_key_usage, "serverAuth") || !list_names(request->names, false, &names) ||
        !extend(certificate, issuer, NID_subject_alt_name, buffer_text(&names)) ||
        !X509_sign(certificate, authority->key, EVP_sha256())) {
        openssl_error(err, "issue a certificate");
        return NULL;
    }
    return TAKE(certificate);
}

static void append_written(BIO *memory, Buffer *pem)
{
    char *data;
    long size = BIO_get_mem_data(memory, &data);

    buffer_append(pem, data, (size_t)size);
}

void certificate_write_pem(X509 *certificate, Buffer *pem)
{
    AUTO(BIO_free) BIO *memory = BIO_new(BIO_s_mem());

    PEM_write_bio_X509(memory, certificate);
    append_written(memory, pem);
}

void private_key_write_pem(EVP_PKEY *key, Buffer *pem)
{
    AUTO(BIO_free) BIO *memory = BIO_new(BIO_s_secmem());

    PEM_write_bio_PrivateKey(memory, key, NULL, NULL, 0, NULL, NULL);
    append_written(memory, pem);
}

int identity_read_pem(Bytes pem, Identity *identity, Error *err)
{
    AUTO(BIO_free) BIO *input = BIO_new_mem_buf(pem.data, (int)pem.size);

    *identity = (Identity){.certificate = PEM_read_bio_X509(input, NULL, NULL, "")};
    BIO_reset(input);
    identity->key = PEM_read_bio_PrivateKey(input, NULL, NULL, "");
    if (!identity->certificate || !identity->key || !X509_check_private_key(identity->certificate, identity->key))
        return openssl_error(err, "read a certificate and its key");
    return 0;
}
