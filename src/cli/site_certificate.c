#include "cli/site_certificate.h"

#include <openssl/pem.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/certificate.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/id.h"
#include "base/log.h"
#include "base/text.h"

#define LEAF_LIFETIME HOURS(24 * 397) /* browsers refuse more */
#define AUTHORITY_LIFETIME HOURS(24 * 3650)

enum {
    PEM_MAX = 64 * 1024,
};

DEFINE_AUTO(BIO, BIO_free)
DEFINE_AUTO(X509_STORE, X509_STORE_free)
DEFINE_AUTO(X509_STORE_CTX, X509_STORE_CTX_free)

typedef int Task(const char *subject, const char *host, Error *err);

static int run_in_child(Task *task, const char *subject, const char *host, Error *err)
{
    struct {
        int result;
        Error err;
    } *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (shared == MAP_FAILED)
        return error_system(err, "map memory");
    shared->result = error_set(&shared->err, ERROR_INTERNAL, "the process that handles the certificate did not finish");

    pid_t child = fork();

    if (child == 0) {
        shared->result = task(subject, host, &shared->err);
        _exit(EXIT_SUCCESS);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;

    int result = shared->result;

    *err = shared->err;
    munmap(shared, sizeof *shared);
    return result;
}

static int write_identity(const char *path, const Identity *identity, Error *err)
{
    AUTO_BUFFER Buffer pem = {0};

    certificate_write_pem(identity->certificate, &pem);
    private_key_write_pem(identity->key, &pem);
    return file_replace(AT_FDCWD, path, buffer_bytes(&pem), 0600, err);
}

/* As a client would judge it on its last day. */
static bool will_be_trusted(X509 *certificate, X509 *authority)
{
    AUTO(X509_STORE_free) X509_STORE *store = X509_STORE_new();
    AUTO(X509_STORE_CTX_free) X509_STORE_CTX *check = X509_STORE_CTX_new();

    if (!store || !check || !X509_STORE_add_cert(store, authority) ||
        !X509_STORE_CTX_init(check, store, certificate, NULL))
        return false;
    X509_STORE_CTX_set_time(check, 0, (clock_wall() + LEAF_LIFETIME - HOURS(24)) / SECONDS(1));
    return X509_verify_cert(check) == 1;
}

/* Gives 1 if the stored authority could issue it. */
static int issue_by_stored(const CertificateRequest *request, Identity *authority, Identity *leaf, Error *err)
{
    AUTO_BUFFER Buffer pem = {0};

    if (!file_exists(AT_FDCWD, FILE_SITE_AUTHORITY_KEY))
        return 0;
    if (file_read(AT_FDCWD, FILE_SITE_AUTHORITY_KEY, PEM_MAX, &pem, err) < 0 ||
        identity_read_pem(buffer_bytes(&pem), authority, err) < 0 ||
        !(leaf->certificate = authority_issue(authority, request, leaf->key, err)))
        return error_wrap(err, "use " FILE_SITE_AUTHORITY_KEY " (remove it to get a new one)");
    if (will_be_trusted(leaf->certificate, authority->certificate))
        return 1;
    log_warning("the certificate authority is for other names, or too old: clients must trust the new one");
    X509_free(TAKE(leaf->certificate));
    identity_free(authority);
    return 0;
}

static int make(const char *domain, const char *host, Error *err)
{
    AUTO(free) char *wildcard = text_printf("*.%s", domain);
    AUTO(free) char *title = text_printf("Berth %.8s for %s", id_generate("").text, domain);
    const char *names[] = {wildcard, domain, "localhost", "127.0.0.1", "::1", NULL, NULL};
    CertificateRequest request = {"Berth server", LEAF_LIFETIME, names};
    AUTO_IDENTITY Identity authority = {0}, leaf = {.key = private_key_generate(err)};
    AUTO_BUFFER Buffer pem = {0};

    if (text_index(names, host) < 0)
        names[ARRAY_LEN(names) - 2] = host;

    int issued = leaf.key ? issue_by_stored(&request, &authority, &leaf, err) : -1;

    if (issued < 0 || (!issued && (authority_create(&(CertificateRequest){title, AUTHORITY_LIFETIME, names + 1},
                                                    &authority, err) < 0 ||
                                   write_identity(FILE_SITE_AUTHORITY_KEY, &authority, err) < 0 ||
                                   !(leaf.certificate = authority_issue(&authority, &request, leaf.key, err)))))
        return -1;
    certificate_write_pem(authority.certificate, &pem);
    if (file_replace(AT_FDCWD, FILE_SITE_AUTHORITY, buffer_bytes(&pem), 0644, err) < 0)
        return -1;
    return write_identity(FILE_SITE_IDENTITY, &leaf, err);
}

int site_certificate_make(const char *domain, const char *host, Error *err)
{
    return run_in_child(make, domain, host, err) < 0 ? error_wrap(err, "--tls-self-signed") : 0;
}

static int covers(const char *path, const char *host, Error *err)
{
    AUTO(BIO_free) BIO *file = BIO_new_file(path, "r");
    AUTO(X509_free) X509 *certificate = file ? PEM_read_bio_X509_AUX(file, NULL, NULL, "") : NULL;

    if (!certificate)
        return error_set(err, ERROR_INVALID, "cannot load the PEM certificate %s", path);
    return X509_check_ip_asc(certificate, host, 0) == 1 || X509_check_host(certificate, host, 0, 0, NULL) == 1;
}

int site_certificate_covers(const char *path, const char *host, Error *err)
{
    return run_in_child(covers, path, host, err);
}
