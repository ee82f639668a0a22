/* An image that comes as one file: a tar of an OCI layout, of what `docker save` writes, or of a root directory. */
#pragma once

#include "base/json.h"
#include "image/layer.h"

typedef struct {
    const Content *content;
    const char *pick; /* the name of one of several images in it, or null */
} Bundle;

/* Fills an empty tree, and gives what a Manifest calls `run`. */
json_t *bundle_unpack(Tree *tree, Spool *spool, const Bundle *bundle, const Progress *progress, Error *err);
