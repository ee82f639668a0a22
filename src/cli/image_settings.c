#include "cli/image_settings.h"

#include "base/file.h"
#include "base/text.h"

const Option MAX_IMAGE_OPTION = {"max-image", 0, "SIZE", "the most that a template's image may unpack to", "32G"};
const Option REGISTRY_MIRROR_OPTION = {"registry-mirror", 0, "[REGISTRY=]URL,...",
                                       "where to look first for a registry's images, by default Docker Hub's", NULL};
const Option PLAIN_REGISTRY_OPTION = {"plain-registry", 0, "HOST[:PORT],...",
                                      "registries to pull from by plain HTTP, at any address", NULL};
const Option REGISTRY_CA_OPTION = {"registry-ca", 0, "FILE",
                                   "PEM authorities to trust for registries, beside the system's", NULL};
const Option REGISTRY_RANGE_OPTION = {"registry-allow-range", 0, "CIDR,...",
                                      "non-public addresses that pulls may reach", NULL};

static void option_list(const Invocation *invocation, const Option *option, Strings *items)
{
    AUTO_STRINGS Strings values = {0};

    option_texts(invocation, option, &values);
    for (size_t i = 0; i < values.count; i++) {
        for (char *rest = values.items[i], *item; (item = strsep(&rest, ","));) {
            if (*text_trim(item))
                strings_add(items, text_trim(item));
        }
    }
}

static int add_mirror(ImageSettings *settings, const char *text, Error *err)
{
    return registry_add_mirror(&settings->registries, text, err);
}

static int add_plain(ImageSettings *settings, const char *text, Error *err)
{
    return registry_add_plain(&settings->registries, text, err);
}

static int add_range(ImageSettings *settings, const char *text, Error *err)
{
    Perimeter *perimeter = &settings->perimeter;

    if (perimeter->opened_count == PERIMETER_RANGES_MAX)
        return error_set(err, ERROR_INVALID, "there can be at most %d ranges", PERIMETER_RANGES_MAX);
    return range_parse(text, &perimeter->opened[perimeter->opened_count++], err);
}

static const struct {
    const Option *option;
    int (*add)(ImageSettings *settings, const char *text, Error *err);
} LISTS[] = {
    {&REGISTRY_MIRROR_OPTION, add_mirror},
    {&PLAIN_REGISTRY_OPTION, add_plain},
    {&REGISTRY_RANGE_OPTION, add_range},
};

static int read_authorities(const char *path, RegistrySettings *settings, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    if (file_read(AT_FDCWD, path, MIB, &text, err) < 0)
        return error_wrap(err, "--%s", REGISTRY_CA_OPTION.name);
    if (!strstr(buffer_text(&text), "-----BEGIN CERTIFICATE-----"))
        return error_set(err, ERROR_INVALID, "--%s: %s has no PEM certificate", REGISTRY_CA_OPTION.name, path);
    settings->authorities = text_duplicate(buffer_text(&text));
    return 0;
}

int image_settings_read(const Invocation *invocation, ImageSettings *settings, Error *err)
{
    const char *authorities = option_text(invocation, &REGISTRY_CA_OPTION);
    uint32_t size_mib = 0;

    FOR_EACH (list, LISTS) {
        AUTO_STRINGS Strings items = {0};

        option_list(invocation, list->option, &items);
        for (size_t i = 0; i < items.count; i++) {
            if (list->add(settings, items.items[i], err) < 0)
                return error_wrap(err, "--%s", list->option->name);
        }
    }
    if (option_mib(invocation, &MAX_IMAGE_OPTION, &size_mib, err) < 0)
        return -1;
    settings->size_max = size_mib * MIB;
    return authorities ? read_authorities(authorities, &settings->registries, err) : 0;
}
