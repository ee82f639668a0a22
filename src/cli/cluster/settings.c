#include "cli/cluster/settings.h"

#include <unistd.h>

#include "base/text.h"
#include "control/sealing.h"
#include "store/sql.h"

const Option DATABASE_OPTION = {"database", 0, "URL", "the cluster's PostgreSQL, as libpq names one", NULL};
const Option S3_URL_OPTION = {"s3-url", 0, "URL", "the cluster's bucket: https://HOST[:PORT]/BUCKET[/PREFIX]", NULL};
const Option S3_REGION_OPTION = {"s3-region", 0, "NAME", "the bucket's region", "us-east-1"};
const Option S3_CA_OPTION = {"s3-ca", 0, "FILE", "PEM authorities to trust for S3, in place of the system's", NULL};
const Option CLUSTER_TLS_OPTION = {"cluster-tls", 0, "DIR",
                                   "has ca.crt, tls.crt and tls.key, by which the pods know each other", NULL};

void cluster_settings_free(ClusterSettings *settings)
{
    free(settings->database);
    s3_settings_free(&settings->s3);
    free(settings->tls.authority);
    free(settings->tls.certificate);
    free(settings->tls.key);
    *settings = (ClusterSettings){0};
}

/* A Secret that was made from a file often ends in a newline. Null if nothing is left. */
static char *trimmed(const char *text)
{
    Bytes bytes = bytes_trimmed(bytes_of_text(text ? text : ""));

    return bytes.size > 0 ? text_printf("%.*s", (int)bytes.size, (const char *)bytes.data) : NULL;
}

static int missing(const Option *option, Error *err)
{
    return error_set(err, ERROR_INVALID, "--%s %s is needed: %s", option->name, option->value, option->help);
}

int cluster_read_database(const Invocation *invocation, ClusterSettings *settings, Error *err)
{
    if (!(settings->database = trimmed(option_text(invocation, &DATABASE_OPTION))))
        return missing(&DATABASE_OPTION, err);
    return postgres_check_url(settings->database, err) < 0 ? error_wrap(err, "--%s", DATABASE_OPTION.name) : 0;
}

/* It goes into a header. */
static int read_credential(const char *variable, bool is_needed, char **value, Error *err)
{
    if (!(*value = trimmed(getenv(variable))))
        return is_needed ? error_set(err, ERROR_INVALID, "%s is not set", variable) : 0;
    if (strpbrk(*value, "\r\n"))
        return error_set(err, ERROR_INVALID, "%s has more than one line", variable);
    return 0;
}

int cluster_read_s3(const Invocation *invocation, ClusterSettings *settings, Error *err)
{
    S3Settings *s3 = &settings->s3;

    if (!(s3->url = trimmed(option_text(invocation, &S3_URL_OPTION))))
        return missing(&S3_URL_OPTION, err);
    if (s3_check_url(s3->url, err) < 0)
        return error_wrap(err, "--%s", S3_URL_OPTION.name);
    if (!(s3->region = trimmed(option_text(invocation, &S3_REGION_OPTION))))
        s3->region = text_duplicate(S3_REGION_OPTION.fallback);
    if (!text_consists_of(s3->region, TEXT_ALNUM "-_"))
        return error_set(err, ERROR_INVALID, "--%s must be a name such as eu-west-1", S3_REGION_OPTION.name);
    if (read_credential("AWS_ACCESS_KEY_ID", true, &s3->access_key, err) < 0 ||
        read_credential("AWS_SECRET_ACCESS_KEY", true, &s3->secret_key, err) < 0 ||
        read_credential("AWS_SESSION_TOKEN", false, &s3->session_token, err) < 0)
        return -1;
    return option_authorities(invocation, &S3_CA_OPTION, &s3->authorities, err);
}

static int find_file(const char *directory, const char *name, char **path, Error *err)
{
    *path = text_printf("%s/%s", directory, name);
    return access(*path, R_OK) < 0 ? error_system(err, "--%s: %s", CLUSTER_TLS_OPTION.name, *path) : 0;
}

int cluster_read_tls(const Invocation *invocation, ClusterSettings *settings, Error *err)
{
    AUTO(free) char *directory = NULL;

    if (option_file(invocation, &CLUSTER_TLS_OPTION, &directory, err) < 0)
        return -1;
    if (!directory)
        return missing(&CLUSTER_TLS_OPTION, err);
    if (find_file(directory, "ca.crt", &settings->tls.authority, err) < 0 ||
        find_file(directory, "tls.crt", &settings->tls.certificate, err) < 0)
        return -1;
    return find_file(directory, "tls.key", &settings->tls.key, err);
}
