/* The build that makes a template of an image. */
#pragma once

#include "control/builds.h"
#include "control/images.h"
#include "control/templates.h"

typedef struct {
    Publication publication;
    Pull pull;            /* if it has a reference */
    const char *upload;   /* or else an archive, which this uses up */
    const char *pick;     /* may be null */
    const json_t *config; /* laid over the image's */
} Import;

/* Checks what it can, and queues the rest. */
int import_submit(const Caller *caller, const Import *import, const RequestKey *key, BuildRecord *record, Error *err);
