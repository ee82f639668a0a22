#include "control/images.h"

#include <ifaddrs.h>

#include "base/text.h"
#include "control/image_settings.h"
#include "control/internal.h"
#include "control/templates.h"
#include "node/unpack.h"

DEFINE_AUTO(struct ifaddrs, freeifaddrs)

/* An unpacker, and the file that it is to write. */
typedef struct {
    Draft draft;
    Unpack unpack;
} Assembly;

#define AUTO_ASSEMBLY __attribute__((cleanup(assembly_close)))

void image_free(Image *image)
{
    artifact_release(&image->root);
    json_decref(TAKE(image->config));
}

static void assembly_close(Assembly *assembly)
{
    unpack_close(&assembly->unpack);
    draft_close(&assembly->draft);
}

static int assembly_open(const Caller *caller, const Progress *progress, Assembly *assembly, Error *err)
{
    if (draft_open(caller, &assembly->draft, err) < 0)
        return -1;
    return unpack_open(caller->control->node, assembly->draft.room, progress, &assembly->unpack, err);
}

static int assembly_finish(Assembly *assembly, const char *workdir, Artifact *image, Error *err)
{
    if (unpack_finish(&assembly->unpack, assembly->draft.fd, workdir, err) < 0)
        return -1;
    return draft_keep(&assembly->draft, image, err);
}

/* The unpacker knows its limit, but not whose it is. */
static int assembly_failed(const Assembly *assembly, Error *err)
{
    if (err->kind != ERROR_TOO_LARGE || !strstr(err->message, size_text(assembly->draft.room).text))
        return -1;

    Error cause = *err;

    draft_refuse(&assembly->draft, err);
    return error_wrap(err, "%s", cause.message);
}

static bool read_address(const struct sockaddr *from, Address *address)
{
    if (from && from->sa_family == AF_INET)
        *address = address_of_ipv4(((const struct sockaddr_in *)from)->sin_addr);
    else if (from && from->sa_family == AF_INET6)
        memcpy(address->bytes, &((const struct sockaddr_in6 *)from)->sin6_addr, sizeof address->bytes);
    else
        return false;
    return true;
}

static bool may_dial(const void *perimeter, const struct sockaddr *peer)
{
    AUTO(freeifaddrs) struct ifaddrs *interfaces = NULL;
    Address address, own;
    bool is_own = false;

    if (!read_address(peer, &address) || getifaddrs(&interfaces) < 0)
        return false;
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next)
        is_own = is_own || (read_address(interface->ifa_addr, &own) && address_equal(&own, &address));
    return perimeter_scope(perimeter, &address, is_own) != SCOPE_NONE;
}

static int pull_layer(Registry *registry, size_t index, Assembly *assembly, Error *err)
{
    const Manifest *manifest = registry_manifest(registry);
    AUTO(free) char *name = text_printf("unpacking layer %zu of %zu", index + 1, manifest->layer_count);
    AUTO_DRAFT Draft layer = {0};

    if (draft_open(&assembly->draft.caller, &layer, err) < 0)
        return -1;
    if (manifest->layers[index].size > layer.room)
        return draft_refuse(&layer, err);
    if (registry_fetch_layer(registry, index, layer.fd, err) < 0)
        return -1;
    return unpack_layer(&assembly->unpack, layer.fd, name, manifest->diff_ids[index].text, err);
}

static int pull_layers(const Caller *caller, Registry *registry, const Progress *progress, Image *image, Error *err)
{
    const Manifest *manifest = registry_manifest(registry);
    AUTO_ASSEMBLY Assembly assembly = {0};

    if (assembly_open(caller, progress, &assembly, err) < 0)
        return -1;
    for (size_t i = 0; i < manifest->layer_count; i++) {
        if (pull_layer(registry, i, &assembly, err) < 0) {
            error_wrap(err, "layer %zu (%.12s)", i + 1, manifest->layers[i].digest.text);
            return assembly_failed(&assembly, err);
        }
    }
    if (assembly_finish(&assembly, json_get_text(image->config, "workdir"), &image->root, err) < 0)
        return assembly_failed(&assembly, err);
    return 0;
}

static int pull_reference(const Caller *caller, const Pull *pull, const ImageReference *reference,
                          const Progress *progress, Image *image, Error *err)
{
    const ImageSettings *settings = caller->control->config.images;
    RegistryAccess access = {&settings->registries, may_dial, &settings->perimeter, pull->username, pull->password};
    AUTO(registry_close) Registry *registry = registry_open(reference, &access, progress, err);

    if (!registry || !(image->config = config_translate(registry_manifest(registry)->run, err)) ||
        template_check_config(caller->control, image->config, err) < 0)
        return -1;

    AUTO(free) char *key = text_printf("pull %s", registry_manifest(registry)->id.text);
    int is_here = artifact_recall(caller, key, &image->root, NULL, err);

    if (is_here > 0)
        progress_note(progress, "the image is here already");
    if (is_here < 0 || (!is_here && pull_layers(caller, registry, progress, image, err) < 0))
        return -1;
    return artifact_remember(&image->root, key, NULL, pull->keep_for, err);
}

int image_pull(const Caller *caller, const Pull *pull, const Progress *progress, Image *image, Error *err)
{
    ImageReference reference;

    if (reference_parse(pull->reference, &reference, err) < 0)
        return -1;

    AUTO(free) char *name = reference_text(&reference);

    progress_note(progress, "pulling %s", name);
    return pull_reference(caller, pull, &reference, progress, image, err) < 0 ? error_wrap(err, "pull %.200s", name)
                                                                              : 0;
}

int image_from_archive(const Caller *caller, int archive, const char *pick, const Progress *progress, Image *image,
                       Error *err)
{
    AUTO_ASSEMBLY Assembly assembly = {0};

    if (assembly_open(caller, progress, &assembly, err) < 0)
        return -1;
    if (!(image->config = unpack_archive(&assembly.unpack, archive, pick, err)) ||
        template_check_config(caller->control, image->config, err) < 0 ||
        assembly_finish(&assembly, json_get_text(image->config, "workdir"), &image->root, err) < 0)
        return assembly_failed(&assembly, err);
    return 0;
}

int image_of_template(const Caller *caller, const char *reference, Image *image, Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord record = {0};

    if (template_resolve(caller, reference, &record, err) < 0)
        return -1;
    image->config = TAKE(record.config);
    return artifact_hold(caller, &record.image, &image->root, err);
}

int image_add_directory(const Caller *caller, Image *image, const char *path, const Progress *progress, Error *err)
{
    AUTO_ARTIFACT Artifact before = image->root;
    AUTO_FD int fd = artifact_open(&before, err);
    AUTO_ASSEMBLY Assembly assembly = {0};

    image->root = (Artifact){0};
    if (fd < 0 || assembly_open(caller, progress, &assembly, err) < 0)
        return -1;
    if (unpack_base(&assembly.unpack, fd, err) < 0 || assembly_finish(&assembly, path, &image->root, err) < 0)
        return assembly_failed(&assembly, err);
    return 0;
}

int image_stack(const Caller *caller, const Artifact *base, const int *layers, size_t count, const Progress *progress,
                Artifact *image, Error *err)
{
    AUTO_FD int fd = base ? artifact_open(base, err) : -1;
    AUTO_ASSEMBLY Assembly assembly = {0};

    if ((base && fd < 0) || assembly_open(caller, progress, &assembly, err) < 0 ||
        (base && unpack_base(&assembly.unpack, fd, err) < 0))
        return -1;
    for (size_t i = 0; i < count; i++) {
        AUTO(free) char *name = text_printf("unpacking layer %zu of %zu", i + 1, count);

        if (unpack_layer(&assembly.unpack, layers[i], name, NULL, err) < 0) {
            error_wrap(err, "layer %zu", i + 1);
            return assembly_failed(&assembly, err);
        }
    }
    return assembly_finish(&assembly, NULL, image, err) < 0 ? assembly_failed(&assembly, err) : 0;
}
