/* Pulls from a registry that speaks OCI's distribution protocol. A Registry belongs to one thread. */
#pragma once

#include "image/download.h"
#include "image/manifest.h"
#include "image/reference.h"

/* The operator's. Starts zeroed. */
typedef struct {
    Strings mirrors;   /* a registry's name and a mirror's URL, in turn */
    Strings origins;   /* of the mirrors and of the plain registries */
    char *authorities; /* PEM */
} RegistrySettings;

void registry_settings_free(RegistrySettings *settings);
/* Takes [REGISTRY=]URL, by default for Docker Hub. A path in the URL comes before every repository's name. */
int registry_add_mirror(RegistrySettings *settings, const char *text, Error *err);
/* Takes HOST[:PORT]. */
int registry_add_plain(RegistrySettings *settings, const char *text, Error *err);

typedef struct Registry Registry;

typedef struct {
    const RegistrySettings *settings;
    bool (*may_dial)(const void *context, const struct sockaddr *address);
    const void *context;
    const char *username, *password; /* for the registry itself and its token service, never for a mirror; or null */
} RegistryAccess;

/* Finds the image at the first of the registry's mirrors that has it, or else at the registry. */
Registry *registry_open(const ImageReference *reference, const RegistryAccess *access, const Progress *progress,
                        Error *err);
void registry_close(Registry *registry);
DEFINE_AUTO(Registry, registry_close)

const Manifest *registry_manifest(const Registry *registry);

/* Writes a layer into an empty file, and checks its size and digest. */
int registry_fetch_layer(Registry *registry, size_t index, int fd, Error *err);

/* The value of a parameter in a WWW-Authenticate header, or null. The caller frees it. */
char *challenge_parameter(const char *challenge, const char *name);
