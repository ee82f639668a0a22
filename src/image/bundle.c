/* The archive is first unpacked as if it were a root. If what it holds is an image, the layers are read from that tree.
 */
#include "image/bundle.h"

#include "base/text.h"
#include "image/hasher.h"
#include "image/manifest.h"

enum {
    NAMES_SHOWN = 400,
    HASHED_AT_ONCE = 1024 * 1024,
};

typedef struct {
    Tree files;
    const char *pick;
    Manifest *manifest;
    const Content *layers[LAYERS_MAX];
    bool has_digests; /* of the layers as they are stored */
} Saved;

static void saved_free(Saved *saved)
{
    tree_close(&saved->files);
    if (saved->manifest)
        manifest_free(saved->manifest);
}

static const Content *find_file(Tree *files, const char *path, Error *err)
{
    const Inode *inode = path ? tree_find(files, path, err) : NULL;

    if (inode && S_ISREG(inode->mode))
        return &inode->content;
    error_set(err, ERROR_INVALID, "the archive has no file \"%.200s\"", path ? path : "");
    return NULL;
}

static int load_file(Tree *files, const char *path, Buffer *bytes, Error *err)
{
    const Content *content = find_file(files, path, err);

    if (!content)
        return -1;
    return content_load(content, MANIFEST_SIZE_MAX, bytes, err) < 0 ? error_wrap(err, "%.200s", path) : 0;
}

static json_t *load_json(Tree *files, const char *path, Error *err)
{
    AUTO_BUFFER Buffer text = {0};
    json_t *json = NULL;

    if (load_file(files, path, &text, err) == 0 && !(json = json_parse(buffer_bytes(&text), err)))
        error_wrap(err, "%s", path);
    return json;
}

static char *blob_path(const Descriptor *descriptor)
{
    return text_printf("blobs/sha256/%s", descriptor->digest.text);
}

static int fetch_blob(void *files, const Descriptor *descriptor, bool is_manifest, Buffer *bytes, Error *err)
{
    AUTO(free) char *path = blob_path(descriptor);

    (void)is_manifest;
    return load_file(files, path, bytes, err);
}

static void list_names(const json_t *entry, Strings *names)
{
    static const char *const annotations[] = {"io.containerd.image.name", "org.opencontainers.image.ref.name"};
    const json_t *tags = json_object_get(entry, "RepoTags");

    for (size_t i = 0; i < json_array_size(tags); i++) {
        if (json_is_string(json_array_get(tags, i)))
            strings_add(names, json_string_value(json_array_get(tags, i)));
    }
    /* What was saved by its id goes by that. */
    if (names->count == 0 && json_get_text(entry, "Config"))
        strings_printf(names, "%.12s", basename(json_get_text(entry, "Config")));
    FOR_EACH (key, annotations) {
        if (json_get_text(json_object_get(entry, "annotations"), *key))
            strings_add(names, json_get_text(json_object_get(entry, "annotations"), *key));
    }
}

/* People leave out the registry and ":latest", and tools put them in. */
static bool is_named(const Strings *names, const char *pick)
{
    static const char *const prefixes[] = {"", "docker.io/", "docker.io/library/", "localhost/"};

    FOR_EACH (prefix, prefixes) {
        AUTO(free) char *name = text_printf("%s%s", *prefix, pick), *latest = text_printf("%s:latest", name);

        if (strings_contain(names, name) || strings_contain(names, latest))
            return true;
    }
    return false;
}

/* The entries of one image: several only if they are its platforms, or its names. */
static json_t *pick_entries(const json_t *entries, const char *pick, Error *err)
{
    AUTO(json_decref) json_t *picked = json_array();
    AUTO_STRINGS Strings images = {0};
    AUTO_BUFFER Buffer shown = {0};
    bool are_same = true;
    json_t *entry;
    size_t i;

    json_array_foreach (entries, i, entry) {
        const char *key = json_object_get(entry, "Config") ? "Config" : "digest";
        AUTO_STRINGS Strings names = {0};

        list_names(entry, &names);
        are_same =
            are_same && json_equal(json_object_get(entry, key), json_object_get(json_array_get(entries, 0), key));
        if (names.count > 0 && !strings_contain(&images, names.items[0]) && shown.size < NAMES_SHOWN) {
            buffer_printf(&shown, "%s%.100s", images.count ? ", " : "", names.items[0]);
            strings_add(&images, names.items[0]);
        }
        if (!pick || is_named(&names, pick))
            json_array_append(picked, entry);
    }
    if (pick && json_array_size(picked) == 0)
        error_set(err, ERROR_INVALID, "the archive has no image \"%.100s\"; it has: %s", pick, buffer_text(&shown));
    else if (!pick && images.count > 1 && !are_same)
        error_set(err, ERROR_INVALID, "the archive has several images, so pick one (--pick): %s", buffer_text(&shown));
    else
        return TAKE(picked);
    return NULL;
}

static int read_layout(Saved *saved, Error *err)
{
    AUTO(json_decref) json_t *index = load_json(&saved->files, "index.json", err);
    json_t *entries = index ? pick_entries(json_object_get(index, "manifests"), saved->pick, err) : NULL;

    if (!entries)
        return -1;
    json_set(index, "manifests", entries);
    if (!(saved->manifest = manifest_resolve(index, fetch_blob, &saved->files, err)))
        return -1;
    saved->has_digests = true;
    for (size_t i = 0; i < saved->manifest->layer_count; i++) {
        AUTO(free) char *path = blob_path(&saved->manifest->layers[i]);

        if (!(saved->layers[i] = find_file(&saved->files, path, err)))
            return error_wrap(err, "layer %zu", i + 1);
    }
    return 0;
}

static int read_docker_save(Saved *saved, const json_t *list, Error *err)
{
    AUTO(json_decref) json_t *entries = pick_entries(list, saved->pick, err);
    const json_t *layers = json_object_get(json_array_get(entries, 0), "Layers");
    const char *path = json_get_text(json_array_get(entries, 0), "Config");
    AUTO_BUFFER Buffer config = {0};

    if (!entries || load_file(&saved->files, path, &config, err) < 0 ||
        !(saved->manifest = manifest_of_config(buffer_bytes(&config), err)))
        return -1;
    if (strspn(basename(path), TEXT_HEX) == strlen(saved->manifest->id.text) &&
        !text_after(basename(path), saved->manifest->id.text))
        return error_set(err, ERROR_INVALID, "%.200s has the digest sha256:%s", path, saved->manifest->id.text);
    if (json_array_size(layers) != saved->manifest->layer_count)
        return error_set(err, ERROR_INVALID, "manifest.json has %zu layers, and the image's config %zu",
                         json_array_size(layers), saved->manifest->layer_count);
    for (size_t i = 0; i < saved->manifest->layer_count; i++) {
        if (!(saved->layers[i] = find_file(&saved->files, json_string_value(json_array_get(layers, i)), err)))
            return error_wrap(err, "layer %zu", i + 1);
    }
    return 0;
}

/* Gives 1, or 0 if it is no image. */
static int read_saved(Saved *saved, Error *err)
{
    Inode *root = saved->files.root, *only = root->entry_count == 1 ? root->entries[0]->inode : NULL;

    /* As from `tar -cf image.tar layout`. */
    if (only && tree_child(only, "oci-layout"))
        root = saved->files.root = only;

    AUTO(json_decref) json_t *list = load_json(&saved->files, "manifest.json", err);

    if (json_object_get(json_array_get(list, 0), "Layers"))
        return read_docker_save(saved, list, err) < 0 ? -1 : 1;
    if (tree_child(root, "oci-layout"))
        return read_layout(saved, err) < 0 ? -1 : 1;
    if (root->entry_count == 0)
        return error_set(err, ERROR_INVALID, "the archive has no files");
    return saved->pick ? error_set(err, ERROR_INVALID, "the archive is a root directory, with no images to pick from")
                       : 0;
}

static int check_blob(const Content *content, const Descriptor *descriptor, Error *err)
{
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    AUTO(free) void *piece = allocate(HASHED_AT_ONCE);

    if (content->size < descriptor->size)
        return error_set(err, ERROR_INVALID, "it is truncated: it has %ju of %ju bytes", (uintmax_t)content->size,
                         (uintmax_t)descriptor->size);
    for (uint64_t offset = 0; offset < content->size; offset += HASHED_AT_ONCE) {
        size_t size = MIN(content->size - offset, HASHED_AT_ONCE);

        if (content_read(content, piece, size, offset, err) < 0)
            return -1;
        hasher_add(hasher, (Bytes){piece, size});
    }
    return hasher_check(hasher, descriptor->digest.text, err);
}

json_t *bundle_unpack(Tree *tree, Spool *spool, const Bundle *bundle, const Progress *progress, Error *err)
{
    __attribute__((cleanup(saved_free))) Saved saved = {.pick = bundle->pick};
    Layer whole = {bundle->content, "reading the archive", NULL, .needs_end = true};

    tree_open(&saved.files, tree->entries_max);
    if (layer_apply(&saved.files, spool, &whole, progress, err) < 0) {
        error_wrap(err, "the archive");
        return NULL;
    }

    int is_image = read_saved(&saved, err);

    if (is_image == 0) {
        tree_close(tree);
        *tree = saved.files;
        saved.files = (Tree){0};
    }
    if (is_image <= 0)
        return is_image == 0 ? json_object() : NULL;
    spool_start_over(spool);
    for (size_t i = 0; i < saved.manifest->layer_count; i++) {
        AUTO(free) char *name = text_printf("unpacking layer %zu of %zu", i + 1, saved.manifest->layer_count);
        Layer layer = {saved.layers[i], name, saved.manifest->diff_ids[i].text, .needs_end = false};

        if ((saved.has_digests && check_blob(layer.content, &saved.manifest->layers[i], err) < 0) ||
            layer_apply(tree, spool, &layer, progress, err) < 0) {
            error_wrap(err, "layer %zu", i + 1);
            return NULL;
        }
    }
    return json_incref(saved.manifest->run);
}
