/* Where `berth serve` is found: its listener, its domain and its certificate. It runs as root in the data directory. */
#pragma once

#include "base/json.h"
#include "cli/command.h"
#include "http/url.h"

#define DEFAULT_DOMAIN "sb.localhost"

extern const Option LISTEN_OPTION, DOMAIN_OPTION, TLS_CERT_OPTION, TLS_KEY_OPTION, TLS_SELF_SIGNED_OPTION;

#define SITE_OPTIONS &LISTEN_OPTION, &DOMAIN_OPTION, &TLS_CERT_OPTION, &TLS_KEY_OPTION, &TLS_SELF_SIGNED_OPTION

typedef struct {
    Endpoint address;
    Endpoint domain; /* its port is 0 unless clients use another than the listener's */
    bool is_self_signed;
    char *certificate_path, *key_path; /* or null */

    int listener;
    char *public_domain; /* as it stands in a URL */
} Site;

#define SITE_NONE ((Site){.listener = -1})

void site_free(Site *site);

/* Before the working directory changes. A private server is plain HTTP on a free port, whatever the options say. */
int site_read(Site *site, const Invocation *invocation, bool is_private, Error *err);
/* Only the address and the domain. */
int site_read_plain(Site *site, const Invocation *invocation, Error *err);
/* Listens, and gives what clients on this machine need to know (FILE_SERVER). */
json_t *site_open(Site *site, Error *err);
