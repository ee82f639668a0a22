#include "kube/client.h"

#include <curl/curl.h>

#include "base/file.h"
#include "base/text.h"

enum {
    CALL_TIMEOUT = 15 * 1000,
    CONNECT_TIMEOUT = 5 * 1000,
    KEEP_ALIVE_SECONDS = 5, /* a watch is silent for long, so only probes show that its server is gone */
    POLL_MAX = 1000,
    TOKEN_MAX = 64 * 1024,
    REPLY_MAX = 64 * 1024 * 1024, /* also of one event */
    HTTP_FAILURES = 300,
};

DEFINE_AUTO(struct curl_slist, curl_slist_free_all)

struct KubeClient {
    const KubeAccess *access;
    CURLM *multi;
    CURL *curl;
    char reason[CURL_ERROR_SIZE];
};

typedef struct {
    KubeClient *client;
    KubeEvent *handle; /* null unless this is a watch */
    void *context;
    Buffer input;
    bool has_failed;
    Error failure;
} Transfer;

static void transfer_free(Transfer *transfer)
{
    buffer_free(&transfer->input);
}

#define AUTO_TRANSFER __attribute__((cleanup(transfer_free)))

static ErrorKind kind_of(int64_t status)
{
    static const struct {
        int status;
        ErrorKind kind;
    } kinds[] = {{400, ERROR_INVALID},  {401, ERROR_UNAUTHORIZED}, {403, ERROR_FORBIDDEN}, {404, ERROR_NOT_FOUND},
                 {409, ERROR_CONFLICT}, {410, ERROR_PRECONDITION}, {422, ERROR_INVALID}};

    FOR_EACH (each, kinds) {
        if (each->status == status)
            return each->kind;
    }
    return ERROR_UNAVAILABLE;
}

static int refusal(int64_t status, const json_t *body, Error *err)
{
    const char *message = json_get_text(body, "message");

    return error_set(err, kind_of(status), "Kubernetes answers %d: %.600s", (int)status, message ? message : "");
}

static long status_of(const KubeClient *client)
{
    long status = 0;

    curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/*
 * Kubernetes stores two things that json_parse refuses, and one object with either must not hide all the others. So a
 * NUL becomes U+FFFD, and what is nested too deep becomes null. Neither makes a valid request of an invalid one.
 */
static json_t *parse(char *text, size_t size, Error *err)
{
    AUTO_BUFFER Buffer tame = {0};
    bool in_string = false, is_escaped = false;
    int depth = 0;

    for (size_t i = 0; i < size; i++) {
        bool opens = !in_string && (text[i] == '[' || text[i] == '{');

        if (is_escaped && size - i > 4 && memcmp(text + i, "u0000", 5) == 0)
            memcpy(text + i, (char[]){'u', 'f', 'f', 'f', 'd'}, 5);
        depth += opens;
        if (depth <= JSON_DEPTH_MAX)
            buffer_append(&tame, text + i, 1);
        else if (opens && depth == JSON_DEPTH_MAX + 1)
            buffer_append_text(&tame, "null");
        depth -= !in_string && (text[i] == ']' || text[i] == '}');
        in_string ^= text[i] == '"' && !is_escaped;
        is_escaped = text[i] == '\\' && !is_escaped;
    }

    json_t *value = json_parse(buffer_bytes(&tame), err);

    if (!value)
        error_as(err, ERROR_PROTOCOL);
    return value;
}

static int deliver_events(Transfer *transfer, Error *err)
{
    Buffer *input = &transfer->input;

    for (const char *end; input->size > 0 && (end = memchr(input->data, '\n', input->size));) {
        size_t size = (size_t)(end + 1 - input->data);
        AUTO(json_decref) json_t *event = parse(input->data, size, err);
        json_t *object = json_object_get(event, "object");
        const char *type = json_get_text(event, "type");

        if (!type || !json_is_object(object))
            return error_set(err, ERROR_PROTOCOL, "Kubernetes sent a line that is not an event");
        if (text_equal(type, "ERROR"))
            return refusal(json_get_number(object, "code"), object, err);
        transfer->handle(transfer->context, type, object);
        buffer_drop(input, size);
    }
    return 0;
}

static int take(Transfer *transfer, Bytes piece, Error *err)
{
    if (transfer->input.size + piece.size > REPLY_MAX)
        return error_set(err, ERROR_PROTOCOL, "Kubernetes sent more than %d bytes at once", REPLY_MAX);
    buffer_append(&transfer->input, piece.data, piece.size);
    return transfer->handle && status_of(transfer->client) < HTTP_FAILURES ? deliver_events(transfer, err) : 0;
}

static size_t take_body(const char *data, size_t one, size_t count, void *context)
{
    Transfer *transfer = context;

    transfer->has_failed = take(transfer, (Bytes){data, one * count}, &transfer->failure) < 0;
    return transfer->has_failed ? 0 : one * count;
}

KubeClient *kube_open(const KubeAccess *access)
{
    KubeClient *client = allocate(sizeof *client);
    CURL *curl = curl_easy_init();

    *client = (KubeClient){.access = access, .multi = curl_multi_init(), .curl = curl};
    if (!curl || !client->multi)
        abort();
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "https");
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "berth/" BERTH_VERSION);
    /* So a call that times out takes its connection with it, and the next does not wait on a dead one. */
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CAINFO, access->authority_path);
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, (long)KEEP_ALIVE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, (long)KEEP_ALIVE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->reason);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    return client;
}

void kube_close(KubeClient *client)
{
    curl_easy_cleanup(client->curl);
    curl_multi_cleanup(client->multi);
    free(client);
}

static struct curl_slist *make_headers(const KubeClient *client, const char *method, Error *err)
{
    AUTO_BUFFER Buffer token = {0};
    struct curl_slist *headers = NULL;

    if (file_read(AT_FDCWD, client->access->token_path, TOKEN_MAX, &token, err) < 0)
        return NULL;

    AUTO(free) char *authorization = text_printf("Authorization: Bearer %s", text_trim(buffer_text(&token)));
    const char *lines[] = {authorization, "Accept: application/json", "Expect:",
                           text_equal(method, KUBE_APPLY) ? "Content-Type: application/apply-patch+yaml"
                                                          : "Content-Type: application/json"};

    text_flatten(authorization);
    FOR_EACH (line, lines) {
        if (!(headers = curl_slist_append(headers, *line)))
            abort();
    }
    return headers;
}

static int drive(KubeClient *client, Wait wait, Error *err)
{
    struct curl_waitfd cancel = {wait.cancel_fd, CURL_WAIT_POLLIN, 0};
    int running = 0;

    while (curl_multi_perform(client->multi, &running) == CURLM_OK && running) {
        int64_t left = wait.deadline - clock_monotonic();

        if (left <= 0)
            return error_set(err, ERROR_UNAVAILABLE, "Kubernetes does not answer");
        curl_multi_poll(client->multi, &cancel, wait.cancel_fd >= 0, (int)MIN(left, POLL_MAX), NULL);
        if (cancel.revents)
            return error_set(err, ERROR_CLOSED, "the call to Kubernetes was cancelled");
    }

    const CURLMsg *end = curl_multi_info_read(client->multi, &(int){0});

    if (end && end->data.result == CURLE_OK)
        return 0;
    return error_set(err, ERROR_UNAVAILABLE, "cannot reach Kubernetes: %s",
                     *client->reason || !end ? client->reason : curl_easy_strerror(end->data.result));
}

static int check_status(Transfer *transfer, Error *err)
{
    long status = status_of(transfer->client);

    if (status < HTTP_FAILURES)
        return 0;

    AUTO(json_decref) json_t *body = json_parse(buffer_bytes(&transfer->input), err);

    return refusal(status, body, err);
}

static int perform(Transfer *transfer, const char *method, const char *path, const json_t *body, Wait wait, Error *err)
{
    KubeClient *client = transfer->client;
    AUTO(curl_slist_free_all) struct curl_slist *headers = make_headers(client, method, err);
    AUTO(free) char *url = text_printf("%s%s", client->access->url, path), *text = body ? json_canonical(body) : NULL;

    if (!headers)
        return -1;
    if (text)
        curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, text);
    else
        curl_easy_setopt(client->curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(client->curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(client->curl, CURLOPT_URL, url);
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(client->curl, CURLOPT_WRITEDATA, transfer);
    curl_multi_add_handle(client->multi, client->curl);

    int result = drive(client, wait, err);

    curl_multi_remove_handle(client->multi, client->curl);
    if (transfer->has_failed)
        *err = transfer->failure;
    return result < 0 ? -1 : check_status(transfer, err);
}

json_t *kube_call(KubeClient *client, const char *method, const char *path, const json_t *body, Wait wait, Error *err)
{
    AUTO_TRANSFER Transfer transfer = {.client = client};

    if (perform(&transfer, method, path, body, wait_at_most(wait, CALL_TIMEOUT), err) < 0)
        return NULL;
    return parse(transfer.input.data, transfer.input.size, err);
}

int kube_watch(KubeClient *client, const char *path, KubeEvent *handle, void *context, Wait wait, Error *err)
{
    AUTO_TRANSFER Transfer transfer = {.client = client, .handle = handle, .context = context};

    return perform(&transfer, "GET", path, NULL, wait, err);
}

json_t *kube_get(const json_t *object, const char *path)
{
    size_t length = strcspn(path, ".");
    json_t *member = json_object_getn(object, path, length);

    return path[length] ? kube_get(member, path + length + 1) : member;
}

const char *kube_text(const json_t *object, const char *path)
{
    return json_string_value(kube_get(object, path));
}

int64_t kube_number(const json_t *object, const char *path)
{
    return json_integer_value(kube_get(object, path));
}
