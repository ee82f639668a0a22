#include "control/templates.h"

#include <sys/stat.h>

#include "base/digest.h"
#include "base/text.h"
#include "control/managed.h"
#include "control/snapshots.h"
#include "control/source.h"
#include "control/start.h"
#include "control/step_cache.h"
#include "store/templates.h"

#define NAME_CHARACTERS TEXT_ALNUM "._-"

enum {
    DIGEST_PREFIX_MIN = 12,
    DESCRIPTION_MAX = 1024,
    CONFIG_MAX = 512 * 1024,
    TEMPLATES_MAX = 10000, /* tags and untagged releases of one tenant */
};

static bool parse_suffix(const char *suffix, TemplateReference *reference)
{
    const char *tag = text_after(suffix, ":"), *digest = text_after(suffix, "@sha256:");

    if (tag)
        return text_consists_of(tag, NAME_CHARACTERS) && TEXT_COPY(reference->tag, tag);
    if (digest)
        return text_consists_of(digest, TEXT_HEX) && strlen(digest) >= DIGEST_PREFIX_MIN &&
               strlen(digest) < sizeof(DigestText) && TEXT_COPY(reference->digest.text, digest);
    return !*suffix;
}

int template_parse(const char *text, TemplateReference *reference, Error *err)
{
    size_t length = strspn(text, NAME_CHARACTERS);

    *reference = (TemplateReference){0};
    if (length > 0 && TEXT_FORMAT(reference->name, "%.*s", (int)length, text) && parse_suffix(text + length, reference))
        return 0;
    return error_set(err, ERROR_INVALID,
                     "\"%.300s\" is not of the form NAME, NAME:TAG or NAME@sha256:DIGEST, where a name or a tag has "
                     "letters, digits, \".\", \"_\" and \"-\"",
                     text);
}

bool template_matches(const TemplateRecord *record, const TemplateReference *reference)
{
    return id_is_set(&reference->digest) ? text_after(record->digest.text, reference->digest.text) != NULL
                                         : text_equal(record->tag, *reference->tag ? reference->tag : DEFAULT_TAG);
}

static int not_found(const char *reference, Error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "template \"%s\" not found (berth template ls)", reference);
}

int template_resolve(const Caller *caller, const char *text, TemplateRecord *record, Error *err)
{
    AUTO_RECORDS Records candidates = {0};
    TemplateReference reference;

    if (template_parse(text, &reference, err) < 0 || template_list(caller, reference.name, &candidates, err) < 0)
        return -1;
    for (size_t i = 0; i < candidates.count; i++) {
        const TemplateRecord *candidate = (TemplateRecord *)candidates.items + i;

        if (!template_matches(candidate, &reference))
            continue;
        record_copy(&TEMPLATES, candidate, record);
        if (id_is_set(&reference.digest))
            free(TAKE(record->tag));
        return 0;
    }
    return not_found(text, err);
}

char *template_reference(const TemplateRecord *record)
{
    return record->tag ? text_printf("%s:%s", record->name, record->tag)
                       : text_printf("%s@sha256:%s", record->name, record->digest.text);
}

int template_list(const Caller *caller, const char *name, Records *records, Error *err)
{
    AUTO_RECORDS Records all = {0};

    if (store_list_templates(caller->control->store, caller->tenant.text, name, &all, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++) {
        const TemplateRecord *last = records->count ? (TemplateRecord *)records->items + records->count - 1 : NULL;
        TemplateRecord *record = (TemplateRecord *)all.items + i;

        /* The system's release stays in reach by its digest when the tenant has a tag of the same name. */
        if (last && text_equal(last->name, record->name) && text_equal(last->tag, record->tag))
            free(TAKE(record->tag));
        records_add(records, &TEMPLATES, record);
    }
    return 0;
}

static int check_owner(const Caller *caller, bool is_system, Error *err)
{
    return is_system && !caller->is_operator
               ? error_set(err, ERROR_FORBIDDEN, "only the operator's key can change the system's templates")
               : 0;
}

static int read_publication(const Caller *caller, const Publication *publication, TemplateReference *target, Error *err)
{
    if (check_owner(caller, publication->is_system, err) < 0 || template_parse(publication->target, target, err) < 0)
        return -1;
    if (id_is_set(&target->digest))
        return error_set(err, ERROR_INVALID, "a digest comes from a release's contents: give NAME or NAME:TAG");
    if (!strchr(TEXT_ALNUM, *target->name) || text_after(target->name, SNAPSHOT_PREFIX))
        return error_set(err, ERROR_INVALID,
                         "a template's name starts with a letter or a digit, and not with \"" SNAPSHOT_PREFIX "\"");
    if (publication->description && strlen(publication->description) > DESCRIPTION_MAX)
        return error_field(err, ERROR_INVALID, "description", "description is longer than %d bytes", DESCRIPTION_MAX);
    if (!*target->tag)
        TEXT_COPY(target->tag, DEFAULT_TAG);
    return publication->is_system ? 0 : managed_check(caller, MANAGED_TEMPLATE, target->name, err);
}

int template_check_publication(const Caller *caller, const Publication *publication, Error *err)
{
    return read_publication(caller, publication, &(TemplateReference){0}, err);
}

int template_check_config(Control *control, const json_t *config, Error *err)
{
    const char *workdir = json_get_text(config, "workdir");
    AUTO(free) char *text = json_canonical(config);
    AUTO_SOURCE Source source = {0};

    if (strlen(text) > CONFIG_MAX)
        return error_set(err, ERROR_TOO_LARGE, "a template's config is larger than %d bytes", CONFIG_MAX);
    if (check_env(json_object_get(config, "env"), false, err) < 0 ||
        check_user(json_get_text(config, "user"), err) < 0 || check_path(workdir, "workdir", err) < 0 ||
        start_check(json_object_get(config, "start"), err) < 0)
        return -1;
    if (workdir && *workdir != '/')
        return error_field(err, ERROR_INVALID, "workdir", "workdir must be an absolute path");
    return source_of_image(control, &(Id){0}, &(Id){0}, config, (MachineSize){0}, &source, err);
}

Id release_digest(const Id *image, const json_t *config)
{
    AUTO(json_decref) json_t *release = json_pack("{ss sO}", "image", image->text, "config", config);
    AUTO(free) char *text = json_canonical(release);

    return id_of(digest_text(digest_of(bytes_of_text(text))).text);
}

/* For a transaction. The system has its own record of an image, since the tenant that made it may let go. */
static int put_release(Database *store, TemplateRecord *record, Error *err)
{
    record->digest = release_digest(&record->image, record->config);
    record->created_at = record->updated_at = clock_wall();
    if (!id_is_set(&record->tenant) &&
        store_add_artifact(store, &(ArtifactRecord){record->image, record->tenant, .size = record->image_size}, err) <
            0)
        return -1;
    return store_put_template(store, record, err);
}

static int commit_release(const Caller *caller, TemplateRecord *record, Error *err)
{
    Database *store = caller->control->store;
    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);
    int64_t count;

    /* The look at the quota refuses a tenant that is being erased. */
    if (!transaction || quota_storage_left(store, caller->tenant.text, &(uint64_t){0}, err) < 0 ||
        put_release(store, record, err) < 0 || store_count_templates(store, record->tenant.text, &count, err) < 0)
        return -1;
    if (count > TEMPLATES_MAX)
        return error_set(err, ERROR_QUOTA, "a tenant can have at most %d tags and releases (berth template prune)",
                         TEMPLATES_MAX);
    return sql_commit(TAKE(transaction), err) < 0 ? -1 : sql_make_durable(store, err);
}

int template_publish(const Caller *caller, const Publication *publication, const Artifact *image, const json_t *config,
                     TemplateRecord *record, Error *err)
{
    TemplateReference target;

    if (read_publication(caller, publication, &target, err) < 0 ||
        template_check_config(caller->control, config, err) < 0)
        return -1;
    *record = (TemplateRecord){
        .tenant = publication->is_system ? id_of(SYSTEM_TENANT) : caller->tenant,
        .name = text_duplicate(target.name),
        .tag = text_duplicate(target.tag),
        .description = text_duplicate(publication->description),
        .image = image->id,
        .image_size = (int64_t)image->size,
        .config = json_deep_copy(config),
    };
    if ((publication->is_system && artifact_give_to_system(image, err) < 0) || commit_release(caller, record, err) < 0)
        return -1;
    notifier_notify(&caller->control->pools_changed);
    return 0;
}

int template_tag(const Caller *caller, const char *reference, const Publication *publication, TemplateRecord *record,
                 Error *err)
{
    AUTO_RECORD(template_record) TemplateRecord source = {0};
    AUTO_ARTIFACT Artifact image = {0};
    Publication described = *publication;

    if (template_resolve(caller, reference, &source, err) < 0 || artifact_hold(caller, &source.image, &image, err) < 0)
        return -1;
    described.description = described.description ? described.description : source.description;
    return template_publish(caller, &described, &image, source.config, record, err);
}

/* Gives the number of releases that went. */
static int delete_row(Database *store, const TemplateRecord *record, bool is_tag_only, Error *err)
{
    if (!is_tag_only)
        return store_delete_release(store, record, err);
    return store_delete_tag(store, record, err) < 0 ? -1 : store_delete_untagged(store, record, err);
}

static int finish_deleting(Control *control, Error *err)
{
    notifier_notify(&control->pools_changed);
    notifier_notify(&control->untidy_changed);
    return sql_make_durable(control->store, err);
}

int template_delete(const Caller *caller, const char *text, bool is_system, Error *err)
{
    Control *control = caller->control;
    AUTO_RECORDS Records records = {0};
    TemplateReference reference;
    size_t deleted = 0, others = 0;

    if (check_owner(caller, is_system, err) < 0 || template_parse(text, &reference, err) < 0 ||
        (!is_system && managed_check(caller, MANAGED_TEMPLATE, reference.name, err) < 0) ||
        store_list_templates(control->store, caller->tenant.text, reference.name, &records, err) < 0)
        return -1;
    if (is_system && text_equal(reference.name, BASE_TEMPLATE))
        return error_set(err, ERROR_PRECONDITION, "the system's template \"" BASE_TEMPLATE "\" cannot be deleted");
    for (size_t i = 0; i < records.count; i++) {
        const TemplateRecord *record = (TemplateRecord *)records.items + i;

        if ((*reference.tag || id_is_set(&reference.digest)) && !template_matches(record, &reference))
            continue;
        if (id_is_set(&record->tenant) == is_system)
            others++;
        else if (delete_row(control->store, record, *reference.tag != '\0', err) < 0)
            return -1;
        else
            deleted++;
    }
    if (deleted > 0)
        return finish_deleting(control, err);
    return others > 0 && !is_system
               ? error_set(err, ERROR_FORBIDDEN,
                           "template \"%s\" is the system's: the operator can delete it with --system", text)
               : not_found(text, err);
}

int templates_prune(const Caller *caller, Error *err)
{
    Control *control = caller->control;
    AUTO_RECORDS Records records = {0};
    int count = 0;

    if (store_list_templates(control->store, caller->tenant.text, NULL, &records, err) < 0 ||
        step_cache_trim(control, &caller->tenant, 0, err) < 0 ||
        store_delete_artifact_keys(control->store, caller->tenant.text, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < records.count; i++) {
        const TemplateRecord *record = (TemplateRecord *)records.items + i;
        int deleted =
            record->tag || !id_is_set(&record->tenant) ? 0 : store_delete_untagged(control->store, record, err);

        if (deleted < 0)
            return -1;
        count += deleted;
    }
    return finish_deleting(control, err) < 0 ? -1 : count;
}

/* The server's limits may have become too small for it, and then it has no size. */
static bool find_source(Control *control, const TemplateRecord *record, Source *source)
{
    return source_of_image(control, &record->tenant, &record->image, record->config, (MachineSize){0}, source,
                           &(Error){0}) == 0;
}

Shape template_default_shape(Control *control, const TemplateRecord *record)
{
    AUTO_SOURCE Source source = {0};

    return find_source(control, record, &source) ? source.shape : (Shape){control->config.runtime, record->image, {0}};
}

BootSnapshot template_boot_snapshot(Control *control, const TemplateRecord *record)
{
    AUTO_SOURCE Source source = {0};

    return find_source(control, record, &source) ? source_find_boot(control, &source) : (BootSnapshot){0};
}

/* An earlier setup's release goes. One that the operator made under the same name has another description, and stays.
 */
static int register_name(Database *store, TemplateRecord *record, Error *err)
{
    AUTO(sql_rollback) Database *transaction = sql_begin(store, err);
    AUTO_RECORDS Records before = {0};

    if (!transaction || store_list_templates(store, SYSTEM_TENANT, record->name, &before, err) < 0 ||
        put_release(store, record, err) < 0)
        return -1;
    for (size_t i = 0; i < before.count; i++) {
        const TemplateRecord *old = (TemplateRecord *)before.items + i;

        if (text_equal(old->description, record->description) && store_delete_untagged(store, old, err) < 0)
            return -1;
    }
    return sql_commit(TAKE(transaction), err);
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
