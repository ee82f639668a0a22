/* The templates that setup makes from Debian's packages. Their recipes are in templates/, built into the program. */
#pragma once

#include "base/buffer.h"
#include "base/id.h"
#include "base/json.h"

typedef struct SystemTemplate SystemTemplate;

struct SystemTemplate {
    const char *name;             /* of its recipe, its part, and on setup's command line */
    const SystemTemplate *parent; /* one with no parent, whose packages and script come first; or null */
    Bytes (*recipe)(void), (*script)(void);
    Bytes (*files)(void); /* a tar archive to unpack before the scripts run, or null */
};

extern const SystemTemplate BASE_SYSTEM_TEMPLATE;
/* A null ends them. */
extern const SystemTemplate *const SYSTEM_TEMPLATES[];

/* By its own name, or by one that it is registered under. */
const SystemTemplate *system_template_find(const char *name, Error *err);

/* Its names, description and config. */
json_t *system_template_recipe(const SystemTemplate *template);

/* With commas between. The caller frees it. */
char *system_template_packages(const SystemTemplate *template);

/* False if there is no image, or if it was made from another recipe. */
bool system_template_is_current(const SystemTemplate *template);
/* Puts the image into DIR_IMAGES, as the server's. */
int system_template_build(const SystemTemplate *template, const char *mirror, Error *err);
int system_template_image(const SystemTemplate *template, Id *image, Error *err);
