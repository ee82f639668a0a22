/* Only PutObject, GetObject, DeleteObject and ListObjectsV2 are used, with the bucket in the path. */
#include <curl/curl.h>

#include "base/id.h"
#include "base/text.h"
#include "blob/driver.h"
#include "blob/s3_client.h"

enum {
    LISTING_MAX = 8 * 1024 * 1024,
};

DEFINE_AUTO(char, curl_free)

typedef struct {
    BlobStore base;
    S3Client *client;
    char *bucket; /* its URL */
    char *prefix; /* of every key, with its last slash */
} S3Store;

static int send_about(BlobStore *base, const char *folder, const char *name, S3Request request, Error *err)
{
    S3Store *store = (S3Store *)base;
    AUTO(free) char *url = text_printf("%s/%s%s/%s", store->bucket, store->prefix, folder, name);

    request.url = url;
    return s3_client_send(store->client, &request, err);
}

static int put(BlobStore *store, const char *folder, const char *name, Bytes bytes, Error *err)
{
    return send_about(store, folder, name, (S3Request){"PUT", .body = bytes}, err);
}

static int get(BlobStore *store, const char *folder, const char *name, size_t limit, Buffer *bytes, Error *err)
{
    return send_about(store, folder, name, (S3Request){"GET", .answer = bytes, .limit = limit}, err);
}

static int remove_object(BlobStore *store, const char *folder, const char *name, Error *err)
{
    if (!name)
        return error_set(err, ERROR_INTERNAL, "a bucket's folder is emptied one blob at a time");
    return send_about(store, folder, name, (S3Request){.method = "DELETE"}, err) < 0 && err->kind != ERROR_NOT_FOUND
               ? -1
               : 0;
}

static int get_page(S3Store *store, const char *prefix, const char *token, Buffer *page, Error *err)
{
    AUTO(curl_free) char *escaped_prefix = curl_easy_escape(NULL, prefix, 0);
    AUTO(curl_free) char *escaped_token = token ? curl_easy_escape(NULL, token, 0) : NULL;
    AUTO_BUFFER Buffer url = {0};

    buffer_printf(&url, "%s?", store->bucket);
    if (token)
        buffer_printf(&url, "continuation-token=%s&", escaped_token);
    buffer_printf(&url, "list-type=2&prefix=%s", escaped_prefix);
    if (s3_client_send(store->client, &(S3Request){"GET", buffer_text(&url), {0}, page, LISTING_MAX}, err) < 0)
        return -1;
    return strstr(buffer_text(page), "</ListBucketResult>")
               ? 0
               : error_set(err, ERROR_INTERNAL, "S3's answer is not a listing: the operator should check --s3-url");
}

/* An object whose name is no id is somebody else's. */
static void read_page(char *xml, const char *prefix, EachBlob *each, void *context)
{
    for (const char *key; (key = xml_take(&xml, "Key"));) {
        const char *name = text_after(key, prefix), *digits = xml_take(&xml, "Size");
        uint64_t size;

        if (name && id_is_valid(name, "") && digits && text_to_number(digits, INT64_MAX, &size))
            each(context, name, size);
    }
}

static int list(BlobStore *base, const char *folder, EachBlob *each, void *context, Error *err)
{
    S3Store *store = (S3Store *)base;
    AUTO(free) char *prefix = text_printf("%s%s/", store->prefix, folder);
    AUTO(free) char *token = NULL;

    do {
        AUTO_BUFFER Buffer page = {0};

        if (get_page(store, prefix, token, &page, err) < 0)
            return -1;

        AUTO(free) char *copy = text_duplicate(buffer_text(&page));

        free(token);
        token = text_duplicate(xml_take(&(char *){copy}, "NextContinuationToken"));
        read_page(buffer_text(&page), prefix, each, context);
    } while (token && *token);
    return 0;
}

static void close_store(BlobStore *base)
{
    S3Store *store = (S3Store *)base;

    s3_client_close(store->client);
    free(store->bucket);
    free(store->prefix);
    free(store);
}

BlobStore *blob_open_s3(const S3Settings *settings, const char *below, Error *err)
{
    static const BlobDriver driver = {close_store, put, get, list, remove_object, NULL};

    if (s3_check_url(settings->url, err) < 0)
        return NULL;

    const char *url = settings->url, *path = strchr(strstr(url, "://") + strlen("://"), '/');
    const char *end = strchrnul(path + 1, '/'), *prefix = *end ? end + 1 : end;
    bool needs_slash = *prefix && prefix[strlen(prefix) - 1] != '/';
    S3Store *store = allocate(sizeof *store);

    *store = (S3Store){{&driver},
                       s3_client_open(settings),
                       text_printf("%.*s", (int)(end - url), url),
                       text_printf("%s%s%s/", prefix, needs_slash ? "/" : "", below)};
    return &store->base;
}
