#include "blob/s3_client.h"

#include <curl/curl.h>

#include "base/digest.h"
#include "base/id.h"
#include "base/text.h"
#include "base/thread.h"

enum {
    IDLE_CONNECTIONS_MAX = 32,
    CONNECT_SECONDS = 5,
    STALL_SECONDS = 8,
    STALL_BYTES_PER_SECOND = 1024,
    PATIENCE = 3000,  /* after which no further attempt begins */
    ATTEMPTS_MIN = 2, /* one stalled connection says little about the next */
    FIRST_PAUSE = 50,
    COMPLAINT_MAX = 4096,
    TRANSFER_BUFFER = 256 * 1024,
    HTTP_REDIRECTION = 300,
    HTTP_TIMEOUT = 408,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
};

DEFINE_AUTO(struct curl_slist, curl_slist_free_all)

struct S3Client {
    S3Settings settings;
    pthread_mutex_t lock;
    CURL *idle[IDLE_CONNECTIONS_MAX];
    size_t idle_count;
};

typedef struct {
    const S3Request *request;
    CURL *curl;
    size_t received;
    Buffer complaint;
} Attempt;

char *xml_take(char **xml, const char *element)
{
    AUTO(free) char *opening = text_printf("<%s>", element);
    char *start = strstr(*xml, opening), *end = start ? strchr(start + 1, '<') : NULL;

    if (!end)
        return NULL;
    *end = '\0';
    *xml = end + 1;
    return start + strlen(opening);
}

static long status_of(CURL *curl)
{
    long status = 0;

    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t take_body(const char *data, size_t one, size_t count, void *context)
{
    Attempt *attempt = context;
    const S3Request *request = attempt->request;
    size_t size = one * count;

    if (status_of(attempt->curl) >= HTTP_REDIRECTION) {
        buffer_append(&attempt->complaint, data, MIN(size, COMPLAINT_MAX - attempt->complaint.size));
    } else if (request->answer) {
        if ((attempt->received += size) > request->limit)
            return 0;
        buffer_append(request->answer, data, size);
    }
    return size;
}

static void configure(CURL *curl, const S3Settings *settings)
{
    AUTO(free) char *signing = text_printf("aws:amz:%s:s3", settings->region);

    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, signing);
    curl_easy_setopt(curl, CURLOPT_USERNAME, settings->access_key);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, settings->secret_key);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_SECOND);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)TRANSFER_BUFFER);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    if (!settings->authorities)
        return;
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB,
                     (&(struct curl_blob){settings->authorities, strlen(settings->authorities), CURL_BLOB_NOCOPY}));
}

static CURL *take_connection(S3Client *client)
{
    LOCK(&client->lock);

    if (client->idle_count > 0)
        return client->idle[--client->idle_count];

    CURL *curl = curl_easy_init();

    if (!curl)
        abort();
    configure(curl, &client->settings);
    return curl;
}

static bool keep_connection(S3Client *client, CURL *curl)
{
    LOCK(&client->lock);

    if (client->idle_count == IDLE_CONNECTIONS_MAX)
        return false;
    client->idle[client->idle_count++] = curl;
    return true;
}

static void add_header(struct curl_slist **headers, const char *name, const char *value)
{
    AUTO(free) char *line = value ? text_printf("%s: %s", name, value) : NULL;

    if (line && !(*headers = curl_slist_append(*headers, line)))
        abort();
}

/* The server checks the body against its digest, so what it acknowledges is what was sent. */
static CURLcode perform(const S3Client *client, Attempt *attempt)
{
    const S3Request *request = attempt->request;
    AUTO(curl_slist_free_all) struct curl_slist *headers = NULL;
    CURL *curl = attempt->curl;

    add_header(&headers, "x-amz-content-sha256", digest_text(digest_of(request->body)).text);
    add_header(&headers, "x-amz-security-token", client->settings.session_token);
    curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
    if (request->body.size > 0) {
        add_header(&headers, "Content-Type", "application/octet-stream");
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body.data);
    }
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, attempt);

    CURLcode result = curl_easy_perform(curl);

    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, NULL);
    return result;
}

static int explain_refusal(Attempt *attempt, long status, Error *err)
{
    char *xml = buffer_text(&attempt->complaint);
    const char *code = xml_take(&xml, "Code");

    code = code && text_consists_of(code, TEXT_ALNUM) ? code : "no reason";
    if (text_equal(code, "NoSuchKey"))
        return error_set(err, ERROR_NOT_FOUND, "S3 has no such object");
    if (status >= HTTP_SERVER_ERROR || status == HTTP_TIMEOUT || status == HTTP_TOO_MANY ||
        text_equal(code, "RequestTimeout"))
        return error_set(err, ERROR_UNAVAILABLE, "S3 is not available: it answers %ld (%.60s)", status, code);
    return error_set(err, ERROR_INTERNAL,
                     "S3 refuses with %ld (%.60s): the operator should check --s3-url, --s3-region and the keys",
                     status, code);
}

static int explain(Attempt *attempt, CURLcode result, Error *err)
{
    long status = status_of(attempt->curl);

    if (attempt->received > attempt->request->limit)
        return error_set(err, ERROR_TOO_LARGE, "S3's answer has more than %zu bytes", attempt->request->limit);
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return error_set(err, ERROR_INTERNAL, "S3's certificate is not trusted: the operator should check --s3-ca");
    if (result != CURLE_OK)
        return error_set(err, ERROR_UNAVAILABLE, "S3 cannot be reached: %s", curl_easy_strerror(result));
    return status < HTTP_REDIRECTION ? 0 : explain_refusal(attempt, status, err);
}

static int try_once(S3Client *client, const S3Request *request, Error *err)
{
    Attempt attempt = {request, .curl = take_connection(client)};
    size_t before = request->answer ? request->answer->size : 0;
    int result = explain(&attempt, perform(client, &attempt), err);

    if (result < 0 && request->answer)
        request->answer->size = before;
    if (!keep_connection(client, attempt.curl))
        curl_easy_cleanup(attempt.curl);
    buffer_free(&attempt.complaint);
    return result;
}

/* Pauses are random, so that the workers of a cluster do not all come back at once. */
int s3_client_send(S3Client *client, const S3Request *request, Error *err)
{
    Wait patience = wait_for(PATIENCE);
    int64_t pause = FIRST_PAUSE;
    uint16_t random;

    for (int attempts = 1; try_once(client, request, err) < 0; attempts++, pause *= 2) {
        if (err->kind != ERROR_UNAVAILABLE || (attempts >= ATTEMPTS_MIN && wait_is_over(patience)))
            return -1;
        random_fill(&random, sizeof random);
        wait_pause(pause / 2 + random % pause, patience, &(Error){0});
    }
    return 0;
}

S3Client *s3_client_open(const S3Settings *settings)
{
    S3Client *client = allocate(sizeof *client);

    client->settings = (S3Settings){
        .region = text_duplicate(settings->region),
        .authorities = text_duplicate(settings->authorities),
        .access_key = text_duplicate(settings->access_key),
        .secret_key = text_duplicate(settings->secret_key),
        .session_token = text_duplicate(settings->session_token),
    };
    return client;
}

void s3_client_close(S3Client *client)
{
    while (client->idle_count > 0)
        curl_easy_cleanup(client->idle[--client->idle_count]);
    s3_settings_free(&client->settings);
    free(client);
}
