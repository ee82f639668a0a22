#include "runtime/base_template.h"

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
#define SCRATCH_IMAGE DIR_SCRATCH "/image"

/* The part holds only these two digests. */
#define FILE_RECIPE "recipe"

EMBED(recipe_text, "templates/base/template.json")
EMBED(customize_script, "templates/base/customize.sh")

json_t *base_template_recipe(void)
{
    Error err;
    json_t *recipe = json_parse(recipe_text(), &err);

    if (!recipe)
        abort();
    return recipe;
}

static void list_packages(Buffer *packages)
{
    AUTO(json_decref) json_t *recipe = base_template_recipe();
    const json_t *name;
    size_t i;

    json_array_foreach (json_object_get(recipe, "packages"), i, name)
        buffer_printf(packages, "%s%s", i ? "," : "", json_string_value(name));
}

static DigestText recipe_digest(void)
{
    AUTO_BUFFER Buffer inputs = {0};

    list_packages(&inputs);
    buffer_append(&inputs, customize_script().data, customize_script().size);
    return digest_text(digest_of(buffer_bytes(&inputs)));
}

int base_template_image(Id *image, Error *err)
{
    if (!part_exists(PART_BASE))
        return error_set(err, ERROR_PRECONDITION, "the base template is not made yet (berth setup)");
    return file_read_text(AT_FDCWD, DIR_PARTS "/" PART_BASE "/" FILE_IMAGE, image->text, sizeof image->text, err);
}

bool base_template_is_current(void)
{
    Id image, recipe;
    Error err;

    return base_template_image(&image, &err) == 0 &&
           file_exists(AT_FDCWD, layout_path(DIR_IMAGES, image.text, NULL).text) &&
           file_read_text(AT_FDCWD, DIR_PARTS "/" PART_BASE "/" FILE_RECIPE, recipe.text, sizeof recipe.text, &err) ==
               0 &&
           text_equal(recipe.text, recipe_digest().text);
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

int base_template_build(const char *mirror, Error *err)
{
    AUTO_BUFFER Buffer packages = {0};
    Digest digest;

    list_packages(&packages);
    if (part_begin(err) < 0 || file_create(AT_FDCWD, SCRATCH_SCRIPT, customize_script(), 0644, err) < 0 ||
        debian_install(buffer_text(&packages), SCRATCH_SCRIPT, mirror, SCRATCH_TREE, err) < 0 ||
        ext4_from_tree(SCRATCH_TREE, LABEL_IMAGE, SCRATCH_IMAGE, err) < 0 ||
        digest_of_file(AT_FDCWD, SCRATCH_IMAGE, &digest, err) < 0)
        return -1;

    DigestText image = digest_text(digest), recipe = recipe_digest();

    if (install_image(image.text, err) < 0 ||
        file_create(AT_FDCWD, SCRATCH_PART "/" FILE_IMAGE, bytes_of_text(image.text), 0644, err) < 0 ||
        file_create(AT_FDCWD, SCRATCH_PART "/" FILE_RECIPE, bytes_of_text(recipe.text), 0644, err) < 0)
        return -1;
    return part_commit(PART_BASE, err);
}
