#include "runtime/system_template.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/embed.h"
#include "base/file.h"
#include "base/text.h"
#include "image/debian.h"
#include "image/ext4.h"
#include "runtime/part.h"
#include "wire/hardware.h"

#define SCRATCH_SCRIPT DIR_SCRATCH "/customize.sh"
#define SCRATCH_FILES DIR_SCRATCH "/files.tar"
#define SCRATCH_IMAGE DIR_SCRATCH "/image"

/* A template's part holds only these two digests. */
#define FILE_RECIPE "recipe"

EMBED(base_recipe, "templates/base/template.json")
EMBED(base_script, "templates/base/customize.sh")
EMBED(interpreter_recipe, "templates/code-interpreter/template.json")
EMBED(interpreter_script, "templates/code-interpreter/customize.sh")
EMBED(interpreter_files, "templates/code-interpreter.tar")

const SystemTemplate BASE_SYSTEM_TEMPLATE = {"base", NULL, base_recipe, base_script, NULL};

const SystemTemplate *const SYSTEM_TEMPLATES[] = {
    &BASE_SYSTEM_TEMPLATE,
    &(const SystemTemplate){"code-interpreter", &BASE_SYSTEM_TEMPLATE, interpreter_recipe, interpreter_script,
                            interpreter_files},
    NULL,
};

json_t *system_template_recipe(const SystemTemplate *template)
{
    Error err;
    json_t *recipe = json_parse(template->recipe(), &err);

    if (!recipe)
        abort();
    return recipe;
}

static bool is_named(const SystemTemplate *template, const char *wanted)
{
    AUTO(json_decref) json_t *recipe = system_template_recipe(template);
    const json_t *name;
    size_t i;

    json_array_foreach (json_object_get(recipe, "names"), i, name) {
        if (text_equal(json_string_value(name), wanted))
            return true;
    }
    return text_equal(template->name, wanted);
}

const SystemTemplate *system_template_find(const char *name, Error *err)
{
    AUTO_BUFFER Buffer known = {0};

    for (size_t i = 0; SYSTEM_TEMPLATES[i]; i++) {
        if (is_named(SYSTEM_TEMPLATES[i], name))
            return SYSTEM_TEMPLATES[i];
        buffer_printf(&known, "%s%s", i ? ", " : "", SYSTEM_TEMPLATES[i]->name);
    }
    error_set(err, ERROR_INVALID, "there is no system template \"%.100s\"; there are: %s", name, buffer_text(&known));
    return NULL;
}

static void list_packages(const SystemTemplate *template, Buffer *packages)
{
    AUTO(json_decref) json_t *recipe = system_template_recipe(template);
    const json_t *name;
    size_t i;

    json_array_foreach (json_object_get(recipe, "packages"), i, name)
        buffer_printf(packages, "%s%s", packages->size ? "," : "", json_string_value(name));
}

static void gather(const SystemTemplate *template, Buffer *packages, Buffer *script)
{
    const SystemTemplate *lineage[] = {template->parent, template};

    FOR_EACH (member, lineage) {
        if (!*member)
            continue;
        list_packages(*member, packages);
        buffer_append(script, (*member)->script().data, (*member)->script().size);
    }
}

char *system_template_packages(const SystemTemplate *template)
{
    AUTO_BUFFER Buffer packages = {0}, script = {0};

    gather(template, &packages, &script);
    return text_duplicate(buffer_text(&packages));
}

static DigestText recipe_digest(const SystemTemplate *template)
{
    AUTO_BUFFER Buffer inputs = {0}, script = {0};

    gather(template, &inputs, &script);
    buffer_append(&inputs, script.data, script.size);
    if (template->files)
        buffer_append(&inputs, template->files().data, template->files().size);
    return digest_text(digest_of(buffer_bytes(&inputs)));
}

static int read_digest(const SystemTemplate *template, const char *file, Id *digest, Error *err)
{
    if (!part_exists(template->name))
        return error_set(err, ERROR_PRECONDITION, "the %s template is not made yet (berth setup)", template->name);
    return file_read_text(AT_FDCWD, layout_path(DIR_PARTS, template->name, file).text, digest->text,
                          sizeof digest->text, err);
}

int system_template_image(const SystemTemplate *template, Id *image, Error *err)
{
    return read_digest(template, FILE_IMAGE, image, err);
}

bool system_template_is_current(const SystemTemplate *template)
{
    Id image, recipe;
    Error err;

    return system_template_image(template, &image, &err) == 0 &&
           file_exists(AT_FDCWD, layout_path(DIR_IMAGES, image.text, NULL).text) &&
           read_digest(template, FILE_RECIPE, &recipe, &err) == 0 &&
           text_equal(recipe.text, recipe_digest(template).text);
}

static int make_tree(const SystemTemplate *template, const char *mirror, Error *err)
{
    AUTO_BUFFER Buffer packages = {0}, script = {0};

    gather(template, &packages, &script);
    if (file_create(AT_FDCWD, SCRATCH_SCRIPT, buffer_bytes(&script), 0644, err) < 0 ||
        (template->files && file_create(AT_FDCWD, SCRATCH_FILES, template->files(), 0644, err) < 0))
        return -1;
    return debian_install(buffer_text(&packages), template->files ? SCRATCH_FILES : NULL, SCRATCH_SCRIPT, mirror,
                          SCRATCH_TREE, err);
}

static int install_image(const char *name, Error *err)
{
    AUTO_FD int images = file_open_beneath(AT_FDCWD, DIR_IMAGES, O_RDONLY | O_DIRECTORY, err);

    if (images < 0)
        return -1;
    if (chmod(SCRATCH_IMAGE, 0444) < 0 || chown(SCRATCH_IMAGE, UID_SERVER, UID_SERVER) < 0 ||
        renameat(AT_FDCWD, SCRATCH_IMAGE, images, name) < 0)
        return error_system(err, "install the image");
    return 0;
}

int system_template_build(const SystemTemplate *template, const char *mirror, Error *err)
{
    Digest digest;

    if (part_begin(err) < 0 || make_tree(template, mirror, err) < 0 ||
        ext4_from_tree(SCRATCH_TREE, LABEL_IMAGE, SCRATCH_IMAGE, err) < 0 ||
        digest_of_file(AT_FDCWD, SCRATCH_IMAGE, &digest, err) < 0)
        return -1;

    DigestText image = digest_text(digest), recipe = recipe_digest(template);

    if (install_image(image.text, err) < 0 ||
        file_create(AT_FDCWD, SCRATCH_PART "/" FILE_IMAGE, bytes_of_text(image.text), 0644, err) < 0 ||
        file_create(AT_FDCWD, SCRATCH_PART "/" FILE_RECIPE, bytes_of_text(recipe.text), 0644, err) < 0)
        return -1;
    return part_commit(template->name, err);
}
