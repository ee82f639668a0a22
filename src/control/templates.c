#include "control/templates.h"

#include <sys/stat.h>

#include "base/text.h"
#include "control/internal.h"

#define DEFAULT_TAG "latest"
#define NAME_CHARACTERS TEXT_ALNUM "._-"

enum {
    NAME_MAX_BYTES = 255,
    TAG_MAX_BYTES = 128,
    DIGEST_PREFIX_MIN = 12,
    DIGEST_PREFIX_MAX = 64,
};

typedef struct {
    char name[NAME_MAX_BYTES + 1];
    const char *tag, *digest; /* one of them */
} Reference;

static bool parse_reference(const char *text, Reference *reference)
{
    size_t length = strspn(text, NAME_CHARACTERS);
    const char *rest = text + length;

    reference->tag = *rest ? text_after(rest, ":") : DEFAULT_TAG;
    reference->digest = text_after(rest, "@sha256:");
    if (length == 0 || !TEXT_FORMAT(reference->name, "%.*s", (int)length, text))
        return false;
    if (reference->digest)
        return text_consists_of(reference->digest, TEXT_HEX) && strlen(reference->digest) >= DIGEST_PREFIX_MIN &&
               strlen(reference->digest) <= DIGEST_PREFIX_MAX;
    return reference->tag && text_consists_of(reference->tag, NAME_CHARACTERS) &&
           strlen(reference->tag) <= TAG_MAX_BYTES;
}

int template_resolve(const Caller *caller, const char *text, TemplateRecord *record, Error *err)
{
    AUTO_RECORDS Records candidates = {0};
    Reference reference;

    if (!parse_reference(text, &reference))
        return error_set(err, ERROR_INVALID, "\"%.300s\" is not of the form NAME, NAME:TAG or NAME@sha256:DIGEST",
                         text);
    if (template_list(caller, reference.name, &candidates, err) < 0)
        return -1;
    for (size_t i = 0; i < candidates.count; i++) {
        const TemplateRecord *candidate = (TemplateRecord *)candidates.items + i;

        if (reference.digest ? text_after(candidate->image.text, reference.digest) != NULL
                             : text_equal(candidate->tag, reference.tag)) {
            record_copy(&TEMPLATES, candidate, record);
            return 0;
        }
    }
    return error_set(err, ERROR_NOT_FOUND, "template \"%s\" not found (berth template ls)", text);
}

int template_list(const Caller *caller, const char *name, Records *records, Error *err)
{
    return store_list_templates(caller->control->store, caller->tenant.text, name, records, err);
}

Shape template_default_shape(const Control *control, const TemplateRecord *record)
{
    const ControlConfig *config = &control->config;

    return (Shape){config->runtime, record->image,
                   control_default_size(vmm_of_runtime(config->runtime.text), config->largest)};
}

BootSnapshot template_boot_snapshot(Control *control, const TemplateRecord *record)
{
    Shape shape = template_default_shape(control, record);
    WarmUp warm_up = warm_up_of(record->config);

    return node_find_boot_snapshot(control->node, &shape, &warm_up);
}

static int register_name(Database *store, TemplateRecord *record, Error *err)
{
    AUTO_RECORDS Records existing = {0};

    if (store_list_templates(store, SYSTEM_TENANT, record->name, &existing, err) < 0)
        return -1;

    const TemplateRecord *old = existing.count ? existing.items : NULL;

    record->created_at = old ? old->created_at : clock_wall();
    record->updated_at = old && text_equal(old->image.text, record->image.text) ? old->updated_at : clock_wall();
    return table_put(store, &TEMPLATES, record, err);
}

int template_register_system(Database *store, const json_t *recipe, const Id *image, Error *err)
{
    const json_t *name;
    struct stat status;
    size_t i;

    if (stat(layout_path(DIR_IMAGES, image->text, NULL).text, &status) < 0)
        return error_system(err, "image %s", image->text);
    json_array_foreach (json_object_get(recipe, "names"), i, name) {
        AUTO_RECORD(template_record)
        TemplateRecord record = {
            .name = text_duplicate(json_string_value(name)),
            .tag = text_duplicate(DEFAULT_TAG),
            .description = text_duplicate(json_get_text(recipe, "description")),
            .image = *image,
            .image_size = status.st_size,
            .config = json_incref(json_object_get(recipe, "config")),
        };

        if (register_name(store, &record, err) < 0)
            return -1;
    }
    return sql_make_durable(store, err);
}

WarmUp warm_up_of(const json_t *config)
{
    return (WarmUp){.user = json_get_text(config, "user"), .command = json_get_text(config, "warm_up")};
}
