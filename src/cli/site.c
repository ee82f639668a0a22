#include "cli/site.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/site_certificate.h"
#include "http/server.h"

const Option LISTEN_OPTION = {"listen", 0, "HOST:PORT", "where to serve; port 0 takes a free one", "127.0.0.1:8080"};
const Option DOMAIN_OPTION = {"domain", 0, "NAME[:PORT]", "serve sandboxes' ports as PORT-ID.NAME", DEFAULT_DOMAIN};
const Option TLS_CERT_OPTION = {"tls-cert", 0, "FILE", "serve HTTPS with this PEM certificate chain", NULL};
const Option TLS_KEY_OPTION = {"tls-key", 0, "FILE", "the certificate's PEM key", NULL};
const Option TLS_SELF_SIGNED_OPTION = {"tls-self-signed", 0, NULL,
                                       "serve HTTPS with a certificate that Berth makes for the domain", NULL};

enum {
    LABEL_MAX = 63,
    DOMAIN_MAX = 220, /* which leaves room for a port and an id */
};

void site_free(Site *site)
{
    fd_close(&site->listener);
    free(site->certificate_path);
    free(site->key_path);
    free(site->public_domain);
}

static bool is_domain(const char *name)
{
    struct in_addr address;

    if (strlen(name) > DOMAIN_MAX || !text_consists_of(name, TEXT_LOWER TEXT_DIGITS ".-") ||
        inet_pton(AF_INET, name, &address) == 1)
        return false;
    for (const char *label = name;; label += strcspn(label, ".") + 1) {
        size_t size = strcspn(label, ".");

        if (size == 0 || size > LABEL_MAX || label[size] == '\0')
            return size > 0 && size <= LABEL_MAX;
    }
}

/* It may be written as it is in a certificate or in a zone file. */
static int read_domain(const char *given, Endpoint *domain, Error *err)
{
    AUTO(free) char *copy = text_duplicate(given);
    const char *text = text_trim(copy);

    text += text_after(text, "*.") ? strlen("*.") : text[0] == '.';
    if (endpoint_parse(text, "0", domain, err) == 0) {
        endpoint_fold_name(domain);
        if (is_domain(domain->host))
            return 0;
    }
    return error_set(err, ERROR_INVALID,
                     "--domain must be a name in ASCII, such as sb.example.com or sb.example.com:8443, not \"%.300s\"",
                     given);
}

static int read_names(Site *site, const char *address, const char *domain, Error *err)
{
    if (endpoint_parse(address, NULL, &site->address, err) < 0)
        return error_wrap(err, "--listen");
    return read_domain(domain, &site->domain, err);
}

int site_read_plain(Site *site, const Invocation *invocation, Error *err)
{
    return read_names(site, option_text(invocation, &LISTEN_OPTION), option_text(invocation, &DOMAIN_OPTION), err);
}

int site_read(Site *site, const Invocation *invocation, bool is_private, Error *err)
{
    if (is_private)
        return read_names(site, "127.0.0.1:0", DEFAULT_DOMAIN, err);
    if (site_read_plain(site, invocation, err) < 0 ||
        option_flag(invocation, &TLS_SELF_SIGNED_OPTION, &site->is_self_signed, err) < 0 ||
        option_file(invocation, &TLS_CERT_OPTION, &site->certificate_path, err) < 0 ||
        option_file(invocation, &TLS_KEY_OPTION, &site->key_path, err) < 0)
        return -1;
    if (!site->certificate_path != !site->key_path)
        return error_set(err, ERROR_INVALID, "--tls-cert and --tls-key go together");
    if (site->certificate_path && site->is_self_signed)
        return error_set(err, ERROR_INVALID, "give either --tls-cert or --tls-self-signed");
    return 0;
}

static char *public_name(const Site *site, const char *prefix)
{
    bool is_given = !text_equal(site->domain.port, "0");
    const char *port = is_given ? site->domain.port : site->address.port;

    /* A given 443 is that of a proxy in front, which ends TLS. */
    if (text_equal(port, site->certificate_path ? "443" : "80") || (is_given && text_equal(port, "443")))
        return text_printf("%s%s", prefix, site->domain.host);
    return text_printf("%s%s:%s", prefix, site->domain.host, port);
}

/* A certificate for the domain alone is of no use to a client that asks for the listener's address. */
static char *choose_local_name(const Site *site, const Endpoint *local, Error *err)
{
    AUTO(free) char *api = text_printf("api.%s", site->domain.host);
    int covers_address = site->certificate_path ? site_certificate_covers(site->certificate_path, local->host, err) : 1;
    int covers_domain = covers_address == 0 ? site_certificate_covers(site->certificate_path, api, err) : 0;

    if (covers_address < 0 || covers_domain < 0)
        return NULL;
    return covers_domain ? public_name(site, "api.") : endpoint_text(local);
}

json_t *site_open(Site *site, Error *err)
{
    if ((site->listener = http_listen(&site->address, err)) < 0)
        return NULL;

    Endpoint local = site->address;

    /* Clients on this machine cannot connect to "any address". */
    if (text_equal(local.host, "0.0.0.0") || text_equal(local.host, "::"))
        TEXT_COPY(local.host, strchr(local.host, ':') ? "::1" : "127.0.0.1");
    if (site->is_self_signed) {
        if (site_certificate_make(site->domain.host, local.host, err) < 0)
            return NULL;
        site->certificate_path = text_duplicate(FILE_SITE_IDENTITY);
        site->key_path = text_duplicate(FILE_SITE_IDENTITY);
    }

    const char *scheme = site->certificate_path ? "https" : "http";
    AUTO(free) char *bound = endpoint_text(&site->address), *name = choose_local_name(site, &local, err);
    AUTO(free) char *authority = site->is_self_signed ? realpath(FILE_SITE_AUTHORITY, NULL) : NULL;

    if (!name)
        return NULL;
    site->public_domain = public_name(site, "");
    log_info("listening on %s://%s", scheme, bound);
    return json_pack("{so so*}", "url", json_sprintf("%s://%s", scheme, name), "ca",
                     authority ? json_text(authority) : NULL);
}
