/* The options that the roles of a cluster share. Each group has its own reader, and fails if it is not given. */
#pragma once

#include "blob/s3.h"
#include "cli/command.h"

extern const Option DATABASE_OPTION, S3_URL_OPTION, S3_REGION_OPTION, S3_CA_OPTION, CLUSTER_TLS_OPTION;

#define S3_OPTIONS &S3_URL_OPTION, &S3_REGION_OPTION, &S3_CA_OPTION

/* The DNS names in the certificates of the two sides. */
#define CLUSTER_WORKER_NAME "berth-worker"
#define CLUSTER_API_NAME "berth-api"

/* Paths that hold in any directory. */
typedef struct {
    char *authority, *certificate, *key;
} ClusterTlsPaths;

/* Starts zeroed, and owns its texts. */
typedef struct {
    char *database;
    S3Settings s3;
    ClusterTlsPaths tls;
} ClusterSettings;

#define AUTO_CLUSTER_SETTINGS __attribute__((cleanup(cluster_settings_free)))

void cluster_settings_free(ClusterSettings *settings);

int cluster_read_database(const Invocation *invocation, ClusterSettings *settings, Error *err);
/* With the keys in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN. */
int cluster_read_s3(const Invocation *invocation, ClusterSettings *settings, Error *err);
int cluster_read_tls(const Invocation *invocation, ClusterSettings *settings, Error *err);
