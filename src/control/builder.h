/* Builds a template from a recipe. Every step runs in a VM that is the build's own, and is no sandbox of the user's. */
#pragma once

#include "control/builds.h"
#include "control/templates.h"
#include "dockerfile/recipe.h"

/* It owns all that it points to, and any of that may be null but the template. */
typedef struct {
    char *template; /* NAME or NAME:TAG */
    Strings tags;   /* that are moved too */
    char *description;
    bool is_system;

    Recipe recipe;
    int *contexts; /* tar archives, which steps name by their place here */
    size_t context_count;
    json_t *arguments;
    char *stage; /* at which to stop; else the last */
    bool ignores_cache;
    char *username, *password; /* for the registry of the image that the last stage descends from */
    json_t *steps_policy;

    /* These go into the template. A start command of "" takes away the one that it would have. */
    MachineSize size;
    json_t *start, *network_policy;
} BuildOrder;

void build_order_free(BuildOrder *order);
DEFINE_AUTO(BuildOrder, build_order_free)
/* Takes the descriptor, and gives its place. */
size_t build_order_add_context(BuildOrder *order, int fd);

/*
 * Checks the order, which it takes, and starts it: as the build that the record is, if that has an id, else as a new
 * one with the record's request key.
 */
int builder_submit(const Caller *caller, BuildOrder *order, BuildRecord *record, Error *err);

/* The last act of any build: sees that the image starts, takes its snapshot, and only then moves the tag. */
int build_finish(Build *build, const Publication *publication, const Artifact *image, const json_t *config, Error *err);
