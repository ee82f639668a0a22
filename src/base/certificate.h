/* Making X.509 certificates, with P-256 keys, and reading and writing them as PEM. */
#pragma once

#include <openssl/x509v3.h>

#include "base/buffer.h"
#include "base/error.h"

DEFINE_AUTO(X509, X509_free)
DEFINE_AUTO(EVP_PKEY, EVP_PKEY_free)

/* A certificate and its key. */
typedef struct {
    X509 *certificate;
    EVP_PKEY *key;
} Identity;

#define AUTO_IDENTITY __attribute__((cleanup(identity_free)))

void identity_free(Identity *identity);

EVP_PKEY *private_key_generate(Error *err);

typedef struct {
    const char *common_name;
    int64_t lifetime;
    /*
     * A leaf is for these names and addresses. An authority is limited to these domains and addresses, if any.
     * A null ends them.
     */
    const char *const *names;
} CertificateRequest;

/* A new self-signed authority. */
int authority_create(const CertificateRequest *request, Identity *authority, Error *err);
/* A TLS server's certificate for that public key. */
X509 *authority_issue(const Identity *authority, const CertificateRequest *request, EVP_PKEY *key, Error *err);

/* These append. */
void certificate_write_pem(X509 *certificate, Buffer *pem);
void private_key_write_pem(EVP_PKEY *key, Buffer *pem);
/* From a text that holds both. */
int identity_read_pem(Bytes pem, Identity *identity, Error *err);

/* Fails with what OpenSSL last reported on this thread, after `doing`. */
int openssl_error(Error *err, const char *doing);
