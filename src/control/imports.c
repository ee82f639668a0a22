#include "control/imports.h"

#include "base/text.h"
#include "control/builder.h"
#include "control/uploads.h"
#include "image/reference.h"

/* An Import that owns what it refers to. It is only ever in memory, since it may have a password. */
typedef struct {
    Import import;
    Strings texts;
    json_t *config;
    int archive;
} Work;

static const char *keep(Work *work, const char *text)
{
    if (!text)
        return NULL;
    strings_add(&work->texts, text);
    return work->texts.items[work->texts.count - 1];
}

static void work_free(void *context)
{
    Work *work = context;

    for (size_t i = 0; i < work->texts.count; i++)
        explicit_bzero(work->texts.items[i], strlen(work->texts.items[i]));
    strings_free(&work->texts);
    json_decref(work->config);
    fd_close(&work->archive);
    free(work);
}

static Work *work_new(const Import *import, int archive)
{
    const Publication *publication = &import->publication;
    const Pull *pull = &import->pull;
    Work *work = allocate(sizeof *work);

    work->config = json_deep_copy(import->config);
    work->archive = archive;
    work->import = (Import){
        .publication = {keep(work, publication->target), publication->is_system, keep(work, publication->description)},
        .pull = {keep(work, pull->reference), keep(work, pull->username), keep(work, pull->password), 0},
        .pick = keep(work, import->pick),
    };
    return work;
}

static int run(Build *build, void *context, Error *err)
{
    Work *work = context;
    const Import *import = &work->import;
    const Caller *caller = build_caller(build);
    Progress progress = build_as_progress(build);
    const char *workdir = json_get_text(work->config, "workdir");
    AUTO_IMAGE Image image = {0};

    if ((import->pull.reference ? image_pull(caller, &import->pull, &progress, &image, err)
                                : image_from_archive(caller, work->archive, import->pick, &progress, &image, err)) < 0)
        return -1;
    fd_close(&work->archive);
    if (workdir && image_add_directory(caller, &image, workdir, &progress, err) < 0)
        return -1;
    json_object_update_recursive(image.config, work->config);
    return build_finish(build, &import->publication, &image.root, image.config, err);
}

static int check(const Caller *caller, const Import *import, Error *err)
{
    const Pull *pull = &import->pull;

    if (!pull->reference == !import->upload)
        return error_field(err, ERROR_INVALID, "image", "give either image or upload_id");
    if (pull->reference ? import->pick != NULL : pull->username != NULL)
        return error_set(err, ERROR_INVALID, "pick is for an archive, and registry_auth for an image in a registry");
    if (pull->reference && reference_parse(pull->reference, &(ImageReference){0}, err) < 0) {
        error_add_detail(err, "field", "image");
        return -1;
    }
    if (template_check_publication(caller, &import->publication, err) < 0)
        return -1;
    return template_check_config(caller->control, import->config, err);
}

int import_submit(const Caller *caller, const Import *import, const RequestKey *key, BuildRecord *record, Error *err)
{
    const char *target = import->publication.target;
    int archive = -1, seen = build_replay(caller, key, record, err);

    if (seen != 0)
        return MIN(seen, 0);
    if (check(caller, import, err) < 0 || (import->upload && (archive = upload_take(caller, import->upload, err)) < 0))
        return -1;
    record->request = *key;
    record->kind = BUILD_IMPORT;
    record->template = text_printf("%s%s", target, strchr(target, ':') ? "" : ":" DEFAULT_TAG);
    return build_submit(caller, record, &(BuildWork){run, work_free, work_new(import, archive)}, err);
}
