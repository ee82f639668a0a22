/*
 * The listener's certificate. Both calls do their work in a child, so that no private key is ever in the memory of the
 * monitor, from which every keeper is forked.
 */
#pragma once

#include "base/error.h"

/* In the data directory. All but the first are for root alone, and each has a key and its certificate. */
#define FILE_SITE_AUTHORITY "site-ca.pem"
#define FILE_SITE_AUTHORITY_KEY "site-ca.key"
#define FILE_SITE_IDENTITY "site.key"

/*
 * A new one, for the domain, the names right below it, loopback and that host. Its authority can vouch for nothing
 * else, so it is safe to trust, and it is kept for as long as it fits. It is not the one that guests trust.
 */
int site_certificate_make(const char *domain, const char *host, Error *err);

/* Gives 1 if the first certificate in the PEM file is for that name or address, and otherwise 0. */
int site_certificate_covers(const char *path, const char *host, Error *err);
