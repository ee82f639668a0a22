#include "base/text.h"
#include "blob/s3.h"

void s3_settings_free(S3Settings *settings)
{
    free(settings->url);
    free(settings->region);
    free(settings->authorities);
    free(settings->access_key);
    free(settings->secret_key);
    free(settings->session_token);
    *settings = (S3Settings){0};
}

/* Nothing in such a path needs escaping, so it is signed as it is written. */
int s3_check_url(const char *url, Error *err)
{
    const char *host = text_after(url, "https://") ?: text_after(url, "http://");
    const char *path = host ? host + strspn(host, TEXT_ALNUM ".-_:[]") : NULL;

    if (!path || path == host || path[0] != '/' || !path[1] || !text_consists_of(path, TEXT_ALNUM "/.-_") ||
        strstr(path, "//") || strstr(path, "/."))
        return error_set(err, ERROR_INVALID,
                         "a bucket is named as https://HOST[:PORT]/BUCKET[/PREFIX], with letters, digits and .-_");
    return 0;
}
