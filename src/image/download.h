/*
 * GET requests on a tenant's behalf, by libcurl. The tenant, or a server of the tenant's choosing, supplies every URL,
 * so each hop is held to the operator's rules afresh, and its address is checked at the moment of connecting.
 *
 * An origin is "scheme://host:port". A Downloader keeps its connections, and belongs to one thread.
 */
#pragma once

#include <sys/socket.h>

#include "image/progress.h"

typedef struct Downloader Downloader;

typedef struct {
    const Strings *trusted_origins; /* any address will do for these, and only these may be plain HTTP */
    const char *authorities;        /* PEM, trusted beside the system's; or null */
    bool (*may_dial)(const void *context, const struct sockaddr *address);
    const void *context;
} DownloadRules;

Downloader *downloader_open(const DownloadRules *rules, const Progress *progress, Error *err);
void downloader_close(Downloader *downloader);
DEFINE_AUTO(Downloader, downloader_close)

typedef struct {
    const char *url;
    const char *accept;                                   /* may be null */
    const char *authorization;                            /* may be null. No redirect takes it to another origin */
    uint64_t offset;                                      /* how much of the body the caller has already */
    int (*write)(void *context, Bytes bytes, Error *err); /* gets the rest of a body whose status is 200 or 206 */
    void *context;
} Download;

typedef struct {
    long status;
    bool is_elsewhere;  /* it comes from another origin */
    Strings challenges; /* WWW-Authenticate */
    int64_t retry_after;
    Buffer complaint; /* the beginning of any other body */
} Answer;

#define AUTO_ANSWER __attribute__((cleanup(answer_free)))
void answer_free(Answer *answer);

/* Succeeds with any status. What another try could mend is ERROR_UNAVAILABLE. */
int download_run(Downloader *downloader, const Download *download, Answer *answer, Error *err);

/* Null unless it is an http or https URL. The caller frees it. */
char *url_origin(const char *url);
/* Appends NAME=VALUE, encoded, with the "?" or "&" that the URL needs. */
void url_add_parameter(Buffer *url, const char *name, const char *value);
