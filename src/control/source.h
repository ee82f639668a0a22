/* The snapshot of a template, which sandboxes start from. The rest of source.c is in internal.h. */
#pragma once

#include "control/builds.h"
#include "control/internal.h"

/* For an image and a template's config. What is 0 in the size is the config's, else the default. */
int source_of_image(Control *control, const Id *owner, const Id *image, const json_t *config, MachineSize size,
                    Source *source, Error *err);
BootSnapshot source_find_boot(Control *control, const Source *source);
/* Boots it, runs its start command and waits until it is ready, unless that has been done. `build` may be null. */
Snapshot *source_boot(Control *control, const Source *source, Build *build, Error *err);
