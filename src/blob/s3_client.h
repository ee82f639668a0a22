/* Signed requests to one S3 endpoint, over connections that are kept open. Any thread may call these. */
#pragma once

#include "blob/s3.h"

typedef struct S3Client S3Client;

typedef struct {
    const char *method;
    const char *url; /* libcurl signs it as it stands, so its query must be sorted and escaped */
    Bytes body;
    Buffer *answer; /* appended to, or null */
    size_t limit;   /* of the answer */
} S3Request;

S3Client *s3_client_open(const S3Settings *settings);
void s3_client_close(S3Client *client);

/*
 * Tries again for a few seconds, and then fails with ERROR_UNAVAILABLE. Only a missing object is ERROR_NOT_FOUND.
 * Tenants read these errors, so they name neither the endpoint nor the bucket.
 */
int s3_client_send(S3Client *client, const S3Request *request, Error *err);

/* Takes the text of the next such element out of *xml, which it moves past it. Null if there is none. */
char *xml_take(char **xml, const char *element);
