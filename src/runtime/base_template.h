/* The template `base`, from the recipe in templates/base, which is built into the program. */
#pragma once

#include "base/id.h"
#include "base/json.h"

/* Its names, description and config. */
json_t *base_template_recipe(void);

/* False if there is no image, or if it was made from another recipe. */
bool base_template_is_current(void);
/* Puts the image into DIR_IMAGES, as the server's. */
int base_template_build(const char *mirror, Error *err);
int base_template_image(Id *image, Error *err);
