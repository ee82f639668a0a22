#include "image/manifest.h"

#include "base/arch.h"
#include "base/text.h"
#include "image/hasher.h"

enum {
    INDEXES_MAX = 4, /* within each other */
    PLATFORMS_SHOWN = 400,
};

void manifest_free(Manifest *manifest)
{
    json_decref(manifest->run);
    free(manifest);
}

int digest_parse(const char *text, DigestText *digest, Error *err)
{
    const char *digits = text ? text_after(text, "sha256:") : NULL;

    if (!digits || !text_consists_of(digits, TEXT_HEX) || strlen(digits) != sizeof digest->text - 1)
        return error_set(err, ERROR_INVALID, "\"%.200s\" is not a digest of the form sha256:<64 hexadecimal digits>",
                         text ? text : "");
    TEXT_COPY(digest->text, digits);
    return 0;
}

static int read_descriptor(const json_t *object, Descriptor *descriptor, Error *err)
{
    const json_t *size = json_object_get(object, "size");

    if (digest_parse(json_get_text(object, "digest"), &descriptor->digest, err) < 0)
        return -1;
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return error_set(err, ERROR_INVALID, "sha256:%s has no size", descriptor->digest.text);
    descriptor->size = (uint64_t)json_integer_value(size);
    return 0;
}

static int fetch_checked(const json_t *object, bool is_manifest, Fetch *fetch, void *context, Buffer *bytes, Error *err)
{
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    const char *what = is_manifest ? "manifest" : "config";
    Descriptor descriptor;

    if (read_descriptor(object, &descriptor, err) < 0)
        return error_wrap(err, "the image's %s", what);
    if (descriptor.size > MANIFEST_SIZE_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the image's %s is larger than %d bytes", what, MANIFEST_SIZE_MAX);
    if (fetch(context, &descriptor, is_manifest, bytes, err) == 0) {
        hasher_add(hasher, buffer_bytes(bytes));
        if (hasher_check(hasher, descriptor.digest.text, err) == 0)
            return 0;
    }
    return error_wrap(err, "%s %.12s", what, descriptor.digest.text);
}

/* What is not said does not stand in the way. */
static bool is_this_machine(const json_t *platform)
{
    const char *os = json_get_text(platform, "os"), *architecture = json_get_text(platform, "architecture");

    return (!os || !*os || text_equal(os, "linux")) &&
           (!architecture || !*architecture || text_equal(architecture, ARCH.debian_name));
}

static void describe_platform(const json_t *platform, Buffer *text)
{
    const char *os = json_get_text(platform, "os"), *architecture = json_get_text(platform, "architecture");

    if (text->size < PLATFORMS_SHOWN && !text_equal(os, "unknown"))
        buffer_printf(text, "%s%.30s/%.30s", text->size ? ", " : "", os ? os : "linux",
                      architecture ? architecture : ARCH.debian_name);
}

static int wrong_platform(Buffer *others, Error *err)
{
    return error_set(err, ERROR_INVALID, "there is no image for linux/%s%s%s", ARCH.debian_name,
                     others->size ? ", only for " : "", buffer_text(others));
}

/* A variant asks for more of the processor, and an entry with no platform may be no image, so those come after. */
static const json_t *choose_platform(const json_t *entries, Error *err)
{
    AUTO_BUFFER Buffer others = {0};
    const json_t *entry, *best = NULL;
    int best_rank = 0;
    size_t i;

    json_array_foreach (entries, i, entry) {
        const json_t *platform = json_object_get(entry, "platform");
        int rank = !is_this_machine(platform) ? 0 : !platform ? 1 : json_get_text(platform, "variant") ? 2 : 3;

        describe_platform(platform, &others);
        if (rank > best_rank) {
            best = entry;
            best_rank = rank;
        }
    }
    if (!best)
        wrong_platform(&others, err);
    return best;
}

static int translate_env(const json_t *assignments, json_t *config, Error *err)
{
    AUTO(json_decref) json_t *env = json_object();
    const json_t *item;
    size_t i;

    json_array_foreach (assignments, i, item) {
        const char *text = json_string_value(item), *equals = text ? strchr(text, '=') : NULL;

        if (!text)
            return error_set(err, ERROR_INVALID, "the image's Env must be a list of strings");
        if (equals && equals != text)
            json_object_setn_new(env, text, (size_t)(equals - text), json_string(equals + 1));
    }
    if (json_object_size(env) > 0)
        json_object_set(config, "env", env);
    return 0;
}

static bool is_list_of_texts(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_string(json_array_get(list, i)))
            return false;
    }
    return json_array_size(list) > 0;
}

json_t *config_translate(const json_t *run, Error *err)
{
    static const struct {
        const char *theirs, *ours;
    } lists[] = {{"Entrypoint", "entrypoint"}, {"Cmd", "cmd"}, {"Shell", "shell"}};
    const char *user = json_get_text(run, "User"), *workdir = json_get_text(run, "WorkingDir");
    AUTO(json_decref) json_t *config = json_object();

    if (user && *user)
        json_set(config, "user", json_string(user));
    if (workdir && *workdir)
        json_set(config, "workdir", json_sprintf("%s%s", *workdir == '/' ? "" : "/", workdir));
    FOR_EACH (list, lists) {
        if (is_list_of_texts(json_object_get(run, list->theirs)))
            json_object_set(config, list->ours, json_object_get(run, list->theirs));
    }
    return translate_env(json_object_get(run, "Env"), config, err) < 0 ? NULL : TAKE(config);
}

static int read_config(const json_t *json, Manifest *manifest, Error *err)
{
    const json_t *rootfs = json_object_get(json, "rootfs"), *diff_ids = json_object_get(rootfs, "diff_ids");
    AUTO_BUFFER Buffer platform = {0};

    if (!json_is_object(rootfs))
        return error_set(err, ERROR_INVALID, "it is not a container image: its config names no root file system");
    if (!is_this_machine(json)) {
        describe_platform(json, &platform);
        return wrong_platform(&platform, err);
    }
    if (json_array_size(diff_ids) > LAYERS_MAX)
        return error_set(err, ERROR_TOO_LARGE, "the image has more than %d layers", LAYERS_MAX);
    for (size_t i = 0; i < json_array_size(diff_ids); i++) {
        if (digest_parse(json_string_value(json_array_get(diff_ids, i)), &manifest->diff_ids[i], err) < 0)
            return error_wrap(err, "the image's config");
    }
    manifest->layer_count = json_array_size(diff_ids);
    manifest->run =
        json_is_object(json_object_get(json, "config")) ? json_incref(json_object_get(json, "config")) : json_object();
    return 0;
}

Manifest *manifest_of_config(Bytes text, Error *err)
{
    AUTO(manifest_free) Manifest *manifest = allocate(sizeof *manifest);
    AUTO(json_decref) json_t *json = json_parse_request(text, err);

    if (!json) {
        error_wrap(err, "the image's config");
        return NULL;
    }
    manifest->id = digest_text(digest_of(text));
    return read_config(json, manifest, err) < 0 ? NULL : TAKE(manifest);
}

static int read_layers(const json_t *layers, Manifest *manifest, Error *err)
{
    if (json_array_size(layers) != manifest->layer_count)
        return error_set(err, ERROR_INVALID, "the image's manifest has %zu layers, and its config %zu",
                         json_array_size(layers), manifest->layer_count);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        const char *type = json_get_text(json_array_get(layers, i), "mediaType");

        if (type && (!strstr(type, ".tar") || strstr(type, "+encrypted")))
            return error_set(err, ERROR_INVALID, "layer %zu is of the type %.200s, which is not a tar archive", i + 1,
                             type);
        if (read_descriptor(json_array_get(layers, i), &manifest->layers[i], err) < 0)
            return error_wrap(err, "layer %zu", i + 1);
    }
    return 0;
}

static json_t *leave_indexes(const json_t *top, Fetch *fetch, void *context, Error *err)
{
    AUTO(json_decref) json_t *json = json_incref((json_t *)top);

    for (int depth = 0; json && json_object_get(json, "manifests"); depth++) {
        const json_t *entry = choose_platform(json_object_get(json, "manifests"), err);
        AUTO_BUFFER Buffer text = {0};

        if (depth == INDEXES_MAX)
            error_set(err, ERROR_INVALID, "the image's indexes are nested more than %d deep", INDEXES_MAX);
        if (depth == INDEXES_MAX || !entry || fetch_checked(entry, true, fetch, context, &text, err) < 0)
            return NULL;
        json_decref(json);
        if (!(json = json_parse_request(buffer_bytes(&text), err)))
            error_wrap(err, "the image's manifest");
    }
    return TAKE(json);
}

Manifest *manifest_resolve(const json_t *top, Fetch *fetch, void *context, Error *err)
{
    AUTO(json_decref) json_t *json = leave_indexes(top, fetch, context, err);
    AUTO(manifest_free) Manifest *manifest = NULL;
    AUTO_BUFFER Buffer config = {0};

    if (json && json_get_number(json, "schemaVersion") != 2) {
        error_set(err, ERROR_INVALID, "the image's manifest is not of version 2: push it again with a current tool");
        return NULL;
    }
    if (!json || fetch_checked(json_object_get(json, "config"), false, fetch, context, &config, err) < 0 ||
        !(manifest = manifest_of_config(buffer_bytes(&config), err)) ||
        read_layers(json_object_get(json, "layers"), manifest, err) < 0)
        return NULL;
    return TAKE(manifest);
}
