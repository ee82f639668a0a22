/*
 * Root file systems from registries, archives and layers. All of these are hostile, so a jailed process reads them, and
 * what it writes is read only by guests and by other such processes. Equal input gives the same image.
 */
#pragma once

#include "control/artifacts.h"
#include "image/progress.h"

/* Starts zeroed. */
typedef struct {
    Artifact root;
    json_t *config; /* as a release's (templates.h) */
} Image;

#define AUTO_IMAGE __attribute__((cleanup(image_free)))
void image_free(Image *image);

typedef struct {
    const char *reference;           /* as Docker takes it */
    const char *username, *password; /* may be null; used for that registry only, and never stored or logged */
    int64_t keep_for;                /* how long the image stays at hand even if no release comes to use it */
} Pull;

/* Always asks the registry what the reference means now. Fetches layers unless the tenant has that image already. */
int image_pull(const Caller *caller, const Pull *pull, const Progress *progress, Image *image, Error *err);

/* From a tar of an OCI layout, of `docker save` or of a root directory. `pick` chooses among several, or is null. */
int image_from_archive(const Caller *caller, int archive, const char *pick, const Progress *progress, Image *image,
                       Error *err);

int image_of_template(const Caller *caller, const char *reference, Image *image, Error *err);

/* Gives the image that directory, unless it has it. */
int image_add_directory(const Caller *caller, Image *image, const char *path, const Progress *progress, Error *err);

/*
 * Lays layers, in order, over any image, or over nothing if `base` is null. Each is a descriptor of a whole file that
 * holds a tar, plain or in gzip or zstd, with OCI's whiteouts and PAX xattrs. A hard link may name a file further down.
 */
int image_stack(const Caller *caller, const Artifact *base, const int *layers, size_t count, const Progress *progress,
                Artifact *image, Error *err);
