/* The names of images in registries, read as Docker reads them. */
#pragma once

#include "base/digest.h"

#define DOCKER_HUB "docker.io"

enum {
    REFERENCE_PART_MAX = 255,
    REFERENCE_TAG_MAX = 128,
};

typedef struct {
    char registry[REFERENCE_PART_MAX + 1]; /* HOST or HOST:PORT, in lower case */
    char repository[REFERENCE_PART_MAX + 1];
    char tag[REFERENCE_TAG_MAX + 1];
    DigestText digest; /* if it is not empty, the tag does not count */
} ImageReference;

/* Takes [docker://][REGISTRY/]REPOSITORY[:TAG][@DIGEST]. */
int reference_parse(const char *text, ImageReference *reference, Error *err);
/* With nothing left out. The caller frees it. */
char *reference_text(const ImageReference *reference);

/* HOST or HOST:PORT, where the host is a name, an IPv4 address, or an IPv6 address in brackets. */
bool registry_name_is_valid(const char *text);
