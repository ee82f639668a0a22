#include "image/download.h"

#include <ctype.h>
#include <curl/curl.h>

#include "base/file.h"
#include "base/text.h"

enum {
    REDIRECTS_MAX = 10,
    STALL_SECONDS = 30,
    STALL_BYTES_PER_SECOND = 1024,
    COMPLAINT_MAX = 4096,
    CHALLENGES_MAX = 8,
    RECEIVE_BUFFER = 256 * 1024,
    AUTHORITIES_MAX = 4 * 1024 * 1024,
    HTTP_OK = 200,
    HTTP_PARTIAL = 206,
};

DEFINE_AUTO(CURLU, curl_url_cleanup)
DEFINE_AUTO(char, curl_free)
DEFINE_AUTO(struct curl_slist, curl_slist_free_all)

struct Downloader {
    CURL *curl;
    DownloadRules rules;
    const Progress *progress;
    char reason[CURL_ERROR_SIZE];

    /* Of the hop that is under way. */
    const Download *download;
    Answer *answer;
    bool is_trusted, was_refused, was_dialled, has_failed;
    uint64_t received;
    Error failure;
};

char *url_origin(const char *url)
{
    AUTO(curl_url_cleanup) CURLU *parsed = curl_url();
    AUTO(curl_free) char *scheme = NULL, *host = NULL, *port = NULL;

    if (curl_url_set(parsed, CURLUPART_URL, url, 0) || curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) ||
        curl_url_get(parsed, CURLUPART_HOST, &host, 0) ||
        curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) ||
        (!text_equal(scheme, "http") && !text_equal(scheme, "https")))
        return NULL;
    for (char *letter = host; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return text_printf("%s://%s:%s", scheme, host, port);
}

void url_add_parameter(Buffer *url, const char *name, const char *value)
{
    AUTO(curl_free) char *escaped = curl_easy_escape(NULL, value, 0);

    buffer_printf(url, "%c%s=%s", strchr(buffer_text(url), '?') ? '&' : '?', name, escaped ? escaped : "");
}

void answer_free(Answer *answer)
{
    strings_free(&answer->challenges);
    buffer_free(&answer->complaint);
    *answer = (Answer){0};
}

static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *peer)
{
    Downloader *downloader = context;

    (void)purpose;
    if (!downloader->is_trusted && !downloader->rules.may_dial(downloader->rules.context, &peer->addr)) {
        downloader->was_refused = true;
        return CURL_SOCKET_BAD;
    }
    downloader->was_dialled = true;
    return socket(peer->family, peer->socktype | SOCK_CLOEXEC, peer->protocol);
}

static int look_up(void *context, curl_off_t total, curl_off_t done, curl_off_t to_send, curl_off_t sent)
{
    Downloader *downloader = context;

    (void)total, (void)done, (void)to_send, (void)sent;
    downloader->has_failed = downloader->has_failed || progress_check(downloader->progress, &downloader->failure) < 0;
    return downloader->has_failed;
}

/* A server that does not know ranges sends everything again. */
static size_t take_body(const char *data, size_t one, size_t count, void *context)
{
    Downloader *downloader = context;
    const Download *download = downloader->download;
    Buffer *complaint = &downloader->answer->complaint;
    size_t size = one * count;
    long status = 0;

    curl_easy_getinfo(downloader->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != HTTP_OK && status != HTTP_PARTIAL) {
        buffer_append(complaint, data, MIN(size, COMPLAINT_MAX - complaint->size));
        return complaint->size < COMPLAINT_MAX ? size : 0;
    }

    uint64_t known = status == HTTP_OK ? download->offset : 0;
    size_t skipped = MIN(size, known - MIN(known, downloader->received));

    downloader->received += size;
    downloader->has_failed =
        download->write(download->context, (Bytes){data + skipped, size - skipped}, &downloader->failure) < 0;
    return downloader->has_failed ? 0 : size;
}

static void trust(CURL *curl, const char *authorities)
{
    AUTO_BUFFER Buffer all = {0};
    char *bundle = NULL;

    if (curl_easy_getinfo(curl, CURLINFO_CAINFO, &bundle) == CURLE_OK && bundle)
        file_read(AT_FDCWD, bundle, AUTHORITIES_MAX, &all, &(Error){0});
    buffer_printf(&all, "\n%s", authorities);
    curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, (&(struct curl_blob){all.data, all.size, CURL_BLOB_COPY}));
}

Downloader *downloader_open(const DownloadRules *rules, const Progress *progress, Error *err)
{
    CURL *curl = curl_easy_init();

    if (!curl) {
        error_set(err, ERROR_INTERNAL, "cannot start libcurl");
        return NULL;
    }

    Downloader *downloader = allocate(sizeof *downloader);

    *downloader = (Downloader){.curl = curl, .rules = *rules, .progress = progress};
    /* Behind a proxy, the address that is checked would be the proxy's. */
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_PER_SECOND);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, downloader->reason);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(curl, CURLOPT_OPENSOCKETDATA, downloader);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, downloader);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, look_up);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, downloader);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    if (rules->authorities)
        trust(curl, rules->authorities);
    return downloader;
}

void downloader_close(Downloader *downloader)
{
    curl_easy_cleanup(downloader->curl);
    free(downloader);
}

static void add_header(struct curl_slist **headers, const char *name, const char *value)
{
    AUTO(free) char *line = value ? text_printf("%s: %s", name, value) : NULL;

    if (line && !(*headers = curl_slist_append(*headers, line)))
        abort();
}

static void read_answer(CURL *curl, Answer *answer)
{
    struct curl_header *header;
    curl_off_t seconds = 0;

    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    answer->retry_after = SECONDS(MIN(MAX(seconds, 0), INT32_MAX));
    for (size_t i = 0; i < CHALLENGES_MAX && !curl_easy_header(curl, "WWW-Authenticate", i, CURLH_HEADER, -1, &header);
         i++)
        strings_add(&answer->challenges, header->value);
}

/* Errors name only the origin: the rest of a URL may be a credential. */
static int explain(const Downloader *downloader, CURLcode result, const char *origin, Error *err)
{
    const char *reason = *downloader->reason ? downloader->reason : curl_easy_strerror(result);

    if (downloader->has_failed) {
        *err = downloader->failure;
        return -1;
    }
    if (downloader->was_refused && !downloader->was_dialled)
        return error_set(err, ERROR_FORBIDDEN,
                         "%s is not at a public address (the operator can open it with --registry-allow-range)",
                         origin);
    if (result == CURLE_PEER_FAILED_VERIFICATION)
        return error_set(err, ERROR_INVALID, "%s: %s (the operator can trust its issuer with --registry-ca)", origin,
                         reason);
    if (result == CURLE_SSL_CONNECT_ERROR && strstr(reason, "wrong version number"))
        return error_set(err, ERROR_INVALID,
                         "%s does not speak TLS (the operator can allow that with --plain-registry)", origin);
    return error_set(err, ERROR_UNAVAILABLE, "%s: %s", origin, reason);
}

static int request(Downloader *downloader, const char *url, const char *first_origin, Error *err)
{
    const Download *download = downloader->download;
    AUTO(free) char *origin = url_origin(url);
    AUTO(free) char *range = download->offset ? text_printf("bytes=%ju-", (uintmax_t)download->offset) : NULL;
    AUTO(curl_slist_free_all) struct curl_slist *headers = NULL;

    if (!origin)
        return error_set(err, ERROR_INVALID, "the registry refers to something that is not an HTTP URL");
    downloader->is_trusted = strings_contain(downloader->rules.trusted_origins, origin);
    if (!downloader->is_trusted && text_after(origin, "http:"))
        return error_set(err, ERROR_FORBIDDEN, "%s is plain HTTP (the operator can allow it with --plain-registry)",
                         origin);
    answer_free(downloader->answer);
    downloader->answer->is_elsewhere = !text_equal(origin, first_origin);
    downloader->was_refused = downloader->was_dialled = downloader->has_failed = false;
    downloader->received = 0;
    add_header(&headers, "Accept", download->accept);
    add_header(&headers, "Range", range);
    add_header(&headers, "Authorization", downloader->answer->is_elsewhere ? NULL : download->authorization);
    curl_easy_setopt(downloader->curl, CURLOPT_URL, url);
    curl_easy_setopt(downloader->curl, CURLOPT_HTTPHEADER, headers);

    CURLcode result = curl_easy_perform(downloader->curl);

    curl_easy_setopt(downloader->curl, CURLOPT_HTTPHEADER, NULL);
    read_answer(downloader->curl, downloader->answer);
    return result == CURLE_OK || downloader->answer->complaint.size == COMPLAINT_MAX
               ? 0
               : explain(downloader, result, origin, err);
}

int download_run(Downloader *downloader, const Download *download, Answer *answer, Error *err)
{
    AUTO(free) char *url = text_duplicate(download->url), *origin = url_origin(url);

    downloader->download = download;
    downloader->answer = answer;
    for (int hops = 0; hops <= REDIRECTS_MAX; hops++) {
        char *next = NULL;

        if (request(downloader, url, origin, err) < 0)
            return -1;
        if (curl_easy_getinfo(downloader->curl, CURLINFO_REDIRECT_URL, &next) != CURLE_OK || !next)
            return 0;
        free(url);
        url = text_duplicate(next);
    }
    return error_set(err, ERROR_INVALID, "%s redirects more than %d times", origin, REDIRECTS_MAX);
}
