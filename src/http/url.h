/* Percent-encoding, queries and origins. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Null if an escape is malformed or stands for NUL. The caller frees the result. */
char *url_decode(const char *text, size_t size, bool plus_is_space);
/* Appends the text with all but letters, digits and "-._~" escaped. */
void url_encode(Buffer *out, const char *text);

/* Appends each decoded name and then its value. */
int url_parse_query(const char *query, Strings *pairs, Error *err);

typedef struct {
    char host[256]; /* an IPv6 address has no brackets here */
    char port[8];
} Endpoint;

/* HOST:PORT or [ADDRESS]:PORT. The port may be missing if there is a default. */
int endpoint_parse(const char *text, const char *default_port, Endpoint *endpoint, Error *err);
/* To lower case, and without the dot that may end a name. */
void endpoint_fold_name(Endpoint *endpoint);
/* The same form again. The caller frees it. */
char *endpoint_text(const Endpoint *endpoint);

typedef struct {
    Endpoint endpoint;
    bool is_tls;
} Origin;

/* An http or https URL with no path. */
int origin_parse(const char *url, Origin *origin, Error *err);
