/* The JSON of OCI and Docker images: indexes, manifests and configs. The same reading serves registries and archives.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"

enum {
    MANIFEST_SIZE_MAX = 4 * 1024 * 1024, /* of a config too */
    LAYERS_MAX = 256,
};

typedef struct {
    DigestText digest;
    uint64_t size;
} Descriptor;

/* Takes "sha256:" and 64 digits. */
int digest_parse(const char *text, DigestText *digest, Error *err);

/* Appends the bytes that the descriptor names. The caller checks them. */
typedef int Fetch(void *context, const Descriptor *descriptor, bool is_manifest, Buffer *bytes, Error *err);

typedef struct {
    Descriptor layers[LAYERS_MAX];
    DigestText diff_ids[LAYERS_MAX]; /* of the plain tars */
    size_t layer_count;
    DigestText id; /* the digest of the image's config, which covers all the rest */
    json_t *run;   /* the object "config" in that: Env, User and so on */
} Manifest;

void manifest_free(Manifest *manifest);
DEFINE_AUTO(Manifest, manifest_free)

/* From a manifest, or from an index by way of its entry for this machine. Checks every digest on the way. */
Manifest *manifest_resolve(const json_t *top, Fetch *fetch, void *context, Error *err);
/* From an image's config alone, so with no `layers`. */
Manifest *manifest_of_config(Bytes text, Error *err);

/* The members of a template's config that a manifest's `run` has. */
json_t *config_translate(const json_t *run, Error *err);
