#include "cli/image_settings.h"

const Option MAX_IMAGE_OPTION = {"max-image", 0, "SIZE", "the most that a template's image may unpack to", "32G"};
const Option REGISTRY_MIRROR_OPTION = {"registry-mirror", 0, "[REGISTRY=]URL,...",
                                       "where to look first for a registry's images, by default Docker Hub's", NULL};
const Option PLAIN_REGISTRY_OPTION = {"plain-registry", 0, "HOST[:PORT],...",
                                      "registries to pull from by plain HTTP, at any address", NULL};
const Option REGISTRY_CA_OPTION = {"registry-ca", 0, "FILE",
                                   "PEM authorities to trust for registries, beside the system's", NULL};
const Option REGISTRY_RANGE_OPTION = {"registry-allow-range", 0, "CIDR,...",
                                      "non-public addresses that pulls may reach", NULL};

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

int image_settings_read(const Invocation *invocation, ImageSettings *settings, Error *err)
{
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
    return option_authorities(invocation, &REGISTRY_CA_OPTION, &settings->registries.authorities, err);
}
