/* Blobs as the objects PREFIX/BELOW/FOLDER/NAME of a bucket. An outage is ERROR_UNAVAILABLE within half a minute. */
#pragma once

#include "blob/blob.h"

/* Owns its texts. */
typedef struct {
    char *url; /* http[s]://HOST[:PORT]/BUCKET[/PREFIX] */
    char *region;
    char *authorities; /* in PEM, trusted in place of the system's; or null */
    char *access_key, *secret_key;
    char *session_token; /* or null */
} S3Settings;

void s3_settings_free(S3Settings *settings);
int s3_check_url(const char *url, Error *err);

/* Copies the settings, and sends nothing yet. */
BlobStore *blob_open_s3(const S3Settings *settings, const char *below, Error *err);
