#include "image/registry.h"

#include <strings.h>

#include "base/file.h"
#include "base/text.h"
#include "image/hasher.h"

#define DOCKER_HUB_HOST "registry-1." DOCKER_HUB
#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json"

enum {
    TRIES = 4,
    FIRST_PAUSE = 250,
    PAUSE_MAX = 30 * 1000,
    TOKEN_REPLY_MAX = 64 * 1024,
};

struct Registry {
    Downloader *downloader;
    const Progress *progress;
    char *origin, *repository;
    const char *username, *password;
    char *authorization;
    Manifest *manifest;
};

/* Where a body goes: into memory, or else into a file. */
typedef struct {
    uint64_t size, limit;
    Buffer *bytes;
    int fd;
    Hasher *hasher;
    const char *name;
    const Progress *progress;
} Sink;

void registry_settings_free(RegistrySettings *settings)
{
    strings_free(&settings->mirrors);
    strings_free(&settings->origins);
    free(TAKE(settings->authorities));
}

int registry_add_mirror(RegistrySettings *settings, const char *text, Error *err)
{
    const char *equals = strchr(text, '='), *url = equals ? equals + 1 : text;
    AUTO(free) char *name = equals ? text_printf("%.*s", (int)(equals - text), text) : text_duplicate(DOCKER_HUB);
    AUTO(free) char *origin = url_origin(url);

    if (!origin || strpbrk(url, "@?#") || !registry_name_is_valid(name))
        return error_set(err, ERROR_INVALID, "give [REGISTRY=]URL, with http:// or https:// and no user");
    STRINGS_ADD(&settings->mirrors, name, url);
    strings_add(&settings->origins, origin);
    return 0;
}

static char *origin_of(const char *scheme, const char *name)
{
    AUTO(free) char *url = text_printf("%s://%s", scheme, name);

    return url_origin(url);
}

int registry_add_plain(RegistrySettings *settings, const char *text, Error *err)
{
    AUTO(free) char *origin = registry_name_is_valid(text) ? origin_of("http", text) : NULL;

    if (!origin)
        return error_set(err, ERROR_INVALID, "\"%.200s\" is not of the form HOST or HOST:PORT", text);
    strings_add(&settings->origins, origin);
    return 0;
}

char *challenge_parameter(const char *challenge, const char *name)
{
    for (const char *at = challenge + strcspn(challenge, " "); *(at += strspn(at, " \t,"));) {
        size_t length = strcspn(at, "= \t,");
        bool is_wanted = length == strlen(name) && strncasecmp(at, name, length) == 0;
        AUTO_BUFFER Buffer value = {0};

        at += length;
        at += strspn(at, " \t");
        if (*at != '=')
            continue;
        at += 1 + strspn(at + 1, " \t");

        bool is_quoted = *at == '"';

        for (at += is_quoted; *at && !strchr(is_quoted ? "\"" : ", \t", *at); at++) {
            at += is_quoted && at[0] == '\\' && at[1];
            buffer_append(&value, at, 1);
        }
        at += is_quoted && *at;
        if (is_wanted)
            return text_duplicate(buffer_text(&value));
    }
    return NULL;
}

static int take_bytes(void *context, Bytes bytes, Error *err)
{
    Sink *sink = context;

    if (sink->size + bytes.size > sink->limit)
        return error_set(err, ERROR_INVALID, "it has more than the %ju bytes that it should", (uintmax_t)sink->limit);
    if (sink->bytes) {
        buffer_append(sink->bytes, bytes.data, bytes.size);
    } else {
        if (file_write_at(sink->fd, bytes, sink->size, err) < 0)
            return -1;
        hasher_add(sink->hasher, bytes);
        sink->progress->count(sink->progress->context, sink->name, sink->size + bytes.size, sink->limit);
    }
    sink->size += bytes.size;
    return 0;
}

static int check_status(const Registry *registry, Answer *answer, Error *err)
{
    long status = answer->status;

    if (status == 200 || status == 206)
        return 0;

    AUTO(json_decref) json_t *body = json_parse_request(buffer_bytes(&answer->complaint), err);
    const char *said = json_get_text(json_array_get(json_object_get(body, "errors"), 0), "message");
    bool is_passing = status == 408 || status == 429 || status >= 500, is_denied = status == 401 || status == 403;
    const char *meaning = status == 404        ? "not found"
                          : !is_denied         ? "the registry failed"
                          : registry->username ? "the registry refused the user and password, or has no such image"
                                               : "the registry wants a user and password, or has no such image";

    /* A server that was given a password could repeat it. */
    said = registry->username && is_denied ? NULL : said;
    return error_set(err, is_passing ? ERROR_UNAVAILABLE : ERROR_INVALID, "%s (status %ld%s%.200s)", meaning, status,
                     said ? ": " : "", said ? said : "");
}

static char *basic_authorization(const Registry *registry)
{
    if (!registry->username)
        return NULL;

    AUTO(free) char *pair = text_printf("%s:%s", registry->username, registry->password ? registry->password : "");
    AUTO_BUFFER Buffer encoded = {0};

    base64_encode(bytes_of_text(pair), &encoded);
    return text_printf("Basic %s", buffer_text(&encoded));
}

static int fetch_token(Registry *registry, const char *challenge, Error *err)
{
    AUTO(free) char *realm = challenge_parameter(challenge, "realm"), *basic = basic_authorization(registry);
    AUTO(free) char *service = challenge_parameter(challenge, "service");
    AUTO(free) char *scope = text_printf("repository:%s:pull", registry->repository);
    AUTO_BUFFER Buffer url = {0}, text = {0};
    AUTO_ANSWER Answer answer = {0};
    Sink sink = {.limit = TOKEN_REPLY_MAX, .bytes = &text};

    buffer_append_text(&url, realm ? realm : "");
    if (service)
        url_add_parameter(&url, "service", service);
    url_add_parameter(&url, "scope", scope);
    if (download_run(registry->downloader, &(Download){buffer_text(&url), NULL, basic, 0, take_bytes, &sink}, &answer,
                     err) < 0 ||
        check_status(registry, &answer, err) < 0)
        return error_wrap(err, "get a token");

    AUTO(json_decref) json_t *reply = json_parse_request(buffer_bytes(&text), err);
    const char *token = json_get_text(reply, "token");

    token = token && *token ? token : json_get_text(reply, "access_token");
    if (!token || strpbrk(token, "\r\n"))
        return error_set(err, ERROR_INVALID, "the registry's token service gave no token");
    free(registry->authorization);
    registry->authorization = text_printf("Bearer %s", token);
    return 0;
}

/* Gives 1 if it has something new to show. */
static int log_in(Registry *registry, const Answer *answer, Error *err)
{
    for (size_t i = 0; i < answer->challenges.count; i++) {
        if (strncasecmp(answer->challenges.items[i], "Bearer ", strlen("Bearer ")) == 0)
            return fetch_token(registry, answer->challenges.items[i], err) < 0 ? -1 : 1;
    }
    if (registry->authorization)
        return 0;
    registry->authorization = basic_authorization(registry);
    return registry->authorization != NULL;
}

static int try_once(Registry *registry, Download *download, Sink *sink, Answer *answer, Error *err)
{
    /* Only a file is known by its digest, and so is the same on the next try. */
    if (sink->bytes)
        sink->size = sink->bytes->size = 0;
    download->offset = sink->size;
    for (bool may_log_in = true;; may_log_in = false) {
        download->authorization = registry->authorization;
        if (download_run(registry->downloader, download, answer, err) < 0)
            return -1;

        int is_new = may_log_in && answer->status == 401 && !answer->is_elsewhere ? log_in(registry, answer, err) : 0;

        if (is_new <= 0)
            return is_new < 0 ? -1 : check_status(registry, answer, err);
    }
}

static int get(Registry *registry, bool is_manifest, const char *name, Sink *sink, Error *err)
{
    AUTO(free)
    char *url = text_printf("%s/v2/%s/%s/%s", registry->origin, registry->repository,
                            is_manifest ? "manifests" : "blobs", name);
    Download download = {url, is_manifest ? MANIFEST_TYPES : NULL, .write = take_bytes, .context = sink};

    for (int tries = 1;; tries++) {
        AUTO_ANSWER Answer answer = {0};

        /* A connection may break after the last byte of a file. */
        if (try_once(registry, &download, sink, &answer, err) == 0 ||
            (!sink->bytes && sink->size == sink->limit && err->kind == ERROR_UNAVAILABLE))
            return 0;
        if (err->kind != ERROR_UNAVAILABLE || tries == TRIES || answer.retry_after > PAUSE_MAX)
            return -1;
        progress_note(registry->progress, "%s; trying again", err->message);
        if (wait_pause(MAX(answer.retry_after, FIRST_PAUSE << (tries - 1)), registry->progress->wait, err) < 0)
            return -1;
    }
}

static int fetch_small(void *registry, const Descriptor *descriptor, bool is_manifest, Buffer *bytes, Error *err)
{
    AUTO(free) char *name = text_printf("sha256:%s", descriptor->digest.text);

    return get(registry, is_manifest, name, &(Sink){.limit = descriptor->size, .bytes = bytes}, err);
}

static int find_image(Registry *registry, const ImageReference *reference, Error *err)
{
    const char *digest = reference->digest.text;
    AUTO(free) char *name = *digest ? text_printf("sha256:%s", digest) : text_duplicate(reference->tag);
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    AUTO(json_decref) json_t *top = NULL;
    AUTO_BUFFER Buffer text = {0};

    if (get(registry, true, name, &(Sink){.limit = MANIFEST_SIZE_MAX, .bytes = &text}, err) < 0)
        return -1;
    hasher_add(hasher, buffer_bytes(&text));
    if ((*digest && hasher_check(hasher, digest, err) < 0) || !(top = json_parse_request(buffer_bytes(&text), err)))
        return error_wrap(err, "the manifest");
    if (!(registry->manifest = manifest_resolve(top, fetch_small, registry, err)))
        return -1;
    progress_note(registry->progress, "found sha256:%s at %s", hasher_text(hasher).text, registry->origin);
    return 0;
}

/* Takes the origin. */
static void aim(Registry *registry, char *origin, const char *prefix, const ImageReference *reference)
{
    size_t length = strlen(prefix += strspn(prefix, "/"));

    while (length > 0 && prefix[length - 1] == '/')
        length--;
    free(registry->origin);
    free(registry->repository);
    free(TAKE(registry->authorization));
    registry->origin = origin;
    registry->repository = text_printf("%.*s%s%s", (int)length, prefix, length ? "/" : "", reference->repository);
}

static int search(Registry *registry, const ImageReference *reference, const RegistryAccess *access, Error *err)
{
    const Strings *mirrors = &access->settings->mirrors;
    const char *host = strcmp(reference->registry, DOCKER_HUB) == 0 ? DOCKER_HUB_HOST : reference->registry;
    AUTO(free) char *plain = origin_of("http", host), *secure = origin_of("https", host);

    if (!plain || !secure)
        return error_set(err, ERROR_INVALID, "\"%s\" is not the name of a host", host);
    for (size_t i = 0; i < mirrors->count; i += 2) {
        const char *url = mirrors->items[i + 1];

        if (strcasecmp(mirrors->items[i], reference->registry) != 0)
            continue;
        aim(registry, url_origin(url), strchrnul(strchr(url, ':') + strlen("://"), '/'), reference);
        if (find_image(registry, reference, err) == 0)
            return 0;
        if (progress_check(registry->progress, &(Error){0}) < 0)
            return -1;
        progress_note(registry->progress, "mirror %s: %s", registry->origin, err->message);
    }
    aim(registry, strings_contain(&access->settings->origins, plain) ? TAKE(plain) : TAKE(secure), "", reference);
    registry->username = access->username;
    registry->password = access->password;
    return find_image(registry, reference, err);
}

Registry *registry_open(const ImageReference *reference, const RegistryAccess *access, const Progress *progress,
                        Error *err)
{
    DownloadRules rules = {&access->settings->origins, access->settings->authorities, access->may_dial,
                           access->context};
    AUTO(registry_close) Registry *registry = allocate(sizeof *registry);

    registry->progress = progress;
    if (!(registry->downloader = downloader_open(&rules, progress, err)) ||
        search(registry, reference, access, err) < 0)
        return NULL;
    return TAKE(registry);
}

void registry_close(Registry *registry)
{
    if (registry->downloader)
        downloader_close(registry->downloader);
    if (registry->manifest)
        manifest_free(registry->manifest);
    free(registry->origin);
    free(registry->repository);
    free(registry->authorization);
    free(registry);
}

const Manifest *registry_manifest(const Registry *registry)
{
    return registry->manifest;
}

int registry_fetch_layer(Registry *registry, size_t index, int fd, Error *err)
{
    const Descriptor *layer = &registry->manifest->layers[index];
    AUTO(free) char *digest = text_printf("sha256:%s", layer->digest.text);
    AUTO(free) char *name = text_printf("fetching layer %zu of %zu", index + 1, registry->manifest->layer_count);
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    Sink sink = {.limit = layer->size, .fd = fd, .hasher = hasher, .name = name, .progress = registry->progress};

    if (get(registry, false, digest, &sink, err) < 0)
        return -1;
    if (sink.size < layer->size)
        return error_set(err, ERROR_INVALID, "it is truncated: it has %ju of %ju bytes", (uintmax_t)sink.size,
                         (uintmax_t)layer->size);
    return hasher_check(hasher, layer->digest.text, err);
}
