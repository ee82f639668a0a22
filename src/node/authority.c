/*
 * Who is trusted. Guests trust the installation's own authority, whose key never leaves the server. Gateways trust the
 * host's authorities and the operator's, and never the installation's own.
 */
#include <openssl/err.h>
#include <openssl/pem.h>

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "node/egress.h"
#include "node/gateways.h"

#define AUTHORITY_LIFETIME HOURS(24 * 365 * 20)
#define LEAF_LIFETIME HOURS(24 * 30)

enum {
    BUNDLE_SIZE_MAX = 768 * 1024, /* it goes to the agent in one frame */
};

static const char *const BUNDLES[] = {
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};

/* Setup and a server may get here at once. The first file to have the name is everyone's. */
static int create_authority(Error *err)
{
    AUTO(free) char *name = text_printf("Berth gateway %.8s", id_generate("").text);
    AUTO(free) char *draft = text_printf(FILE_AUTHORITY ".%s", id_generate("").text);
    AUTO_IDENTITY Identity authority = {0};
    AUTO_BUFFER Buffer pem = {0};

    if (authority_create(&(CertificateRequest){name, AUTHORITY_LIFETIME, NULL}, &authority, err) < 0)
        return -1;
    certificate_write_pem(authority.certificate, &pem);
    private_key_write_pem(authority.key, &pem);
    if (file_replace(AT_FDCWD, draft, buffer_bytes(&pem), 0600, err) < 0)
        return -1;

    int result = link(draft, FILE_AUTHORITY) < 0 && errno != EEXIST ? error_system(err, "make " FILE_AUTHORITY) : 0;

    unlink(draft);
    return result;
}

char *authority_export(Error *err)
{
    AUTO_BUFFER Buffer pem = {0};

    if ((!file_exists(AT_FDCWD, FILE_AUTHORITY) && create_authority(err) < 0) ||
        file_read(AT_FDCWD, FILE_AUTHORITY, MIB, &pem, err) < 0)
        return NULL;
    return text_duplicate(buffer_text(&pem));
}

int authority_import(const char *pem, Error *err)
{
    return file_replace(AT_FDCWD, FILE_AUTHORITY, bytes_of_text(pem), 0600, err);
}

/* The subject is read without the rest, whose keys take OpenSSL a hundred times as long. */
static bool hash_subject(const uint8_t *der, long size, uint32_t *hash)
{
    enum {
        FIELDS_BEFORE_SUBJECT = 4, /* and a version, which has a tag of its own */
    };
    const uint8_t *end = der + size;
    long length;
    int tag, class;

    for (int depth = 0, skipped = 0; skipped < FIELDS_BEFORE_SUBJECT; depth++) {
        if (ASN1_get_object(&der, &length, &tag, &class, end - der) & 0x80)
            return false;
        if (depth >= 2) {
            der += length;
            skipped += class != V_ASN1_CONTEXT_SPECIFIC;
        }
    }

    X509_NAME *subject = d2i_X509_NAME(NULL, &der, end - der);

    *hash = subject ? (uint32_t)X509_NAME_hash_ex(subject, NULL, NULL, NULL) : 0;
    X509_NAME_free(subject);
    return subject;
}

static void add_anchors(Bytes pem, Buffer *anchors)
{
    BIO *input = BIO_new_mem_buf(pem.size ? pem.data : "", (int)pem.size);
    uint8_t *der;
    long size;

    while (PEM_bytes_read_bio(&der, &size, NULL, PEM_STRING_X509, input, NULL, "")) {
        AnchorHead head = {.size = (uint32_t)size};

        if (hash_subject(der, size, &head.subject_hash)) {
            buffer_append(anchors, &head, sizeof head);
            buffer_append(anchors, der, head.size);
        }
        OPENSSL_free(der);
    }
    ERR_clear_error();
    BIO_free(input);
}

int authority_open(Node *node, Error *err)
{
    Gateways *gateways = node->gateways;
    const char *extra = node->config.egress ? node->config.egress->upstream_ca : NULL;
    AUTO_BUFFER Buffer anchors = {0};
    AUTO(free) char *pem = authority_export(err);

    if (!pem || identity_read_pem(bytes_of_text(pem), &gateways->authority, err) < 0)
        return error_wrap(err, "cannot open the gateways' certificate authority");
    certificate_write_pem(gateways->authority.certificate, &node->authority_pem);
    FOR_EACH (path, BUNDLES) {
        if (node->public_roots.size == 0 && file_read(AT_FDCWD, *path, BUNDLE_SIZE_MAX, &node->public_roots, err) < 0)
            node->public_roots.size = 0;
    }
    add_anchors(buffer_bytes(&node->public_roots), &anchors);
    add_anchors(bytes_of_text(extra ? extra : ""), &anchors);
    return (gateways->anchors = files_seal(buffer_bytes(&anchors), err)) < 0 ? -1 : 0;
}

/*
 * A gateway may have a certificate for any name. Only guests trust it, and no gateway can reach a guest but its own.
 */
void authority_sign(const Gateways *gateways, const GatewayMessage *request, GatewayMessage *answer)
{
    size_t length = strnlen(request->body, request->size);
    const uint8_t *der = (const uint8_t *)request->body + length + 1;
    HostName name;
    Address address;
    Error err;

    *answer = (GatewayMessage){.type = GATEWAY_CERTIFICATE, .serial = request->serial};
    if (length == request->size ||
        (!host_name_parse((Bytes){request->body, length}, &name) && !address_parse(request->body, &address)))
        return;

    AUTO(EVP_PKEY_free) EVP_PKEY *key = d2i_PUBKEY(NULL, &der, (long)(request->size - length - 1));
    CertificateRequest wanted = {request->body, LEAF_LIFETIME, (const char *const[]){request->body, NULL}};
    AUTO(X509_free) X509 *leaf = key ? authority_issue(&gateways->authority, &wanted, key, &err) : NULL;

    if (leaf && (size_t)i2d_X509(leaf, NULL) <= sizeof answer->body)
        answer->size = (uint32_t)i2d_X509(leaf, &(uint8_t *){(uint8_t *)answer->body});
    ERR_clear_error();
}
