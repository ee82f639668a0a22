/*
 * The stages of a build, and the steps that change their files.
 *
 * A stage is an image and a snapshot of a VM that runs on it. Each step that touches files makes the next snapshot, or
 * finds it in the cache; so a VM is started only when there is something to do, and a build has one at a time.
 */
#pragma once

#include "control/builder.h"
#include "control/context.h"
#include "control/source.h"
#include "dockerfile/scope.h"

/* Starts zeroed. */
typedef struct {
    Artifact image;
    Source source;      /* how the image boots */
    Id position;        /* the snapshot that its steps have come to */
    Snapshot *snapshot; /* that one, or null while it is the image's as it boots */
    Scope scope;
    bool ignores_cache;
} Stage;

#define AUTO_STAGE __attribute__((cleanup(stage_free)))

/* What the stages of one build share. */
typedef struct {
    Build *build;
    const BuildOrder *order;
    Scope global;
    Machine *machine;
    Id position;      /* of the machine */
    Context *context; /* the last that was read */
    size_t context_place;
} Workshop;

void workshop_close(Workshop *workshop);

/* Takes the image. */
int stage_open(Workshop *workshop, Stage *stage, Artifact *image, const json_t *config, Error *err);
int stage_continue(Workshop *workshop, Stage *stage, const Stage *earlier, Error *err);
void stage_free(Stage *stage);

/* For any step but FROM. `from` is the stage that a COPY --from names, else null. */
int stage_take_step(Workshop *workshop, Stage *stage, const Step *step, const Stage *from, Error *err);
/* Makes an image of it. */
int stage_save(Workshop *workshop, const Stage *stage, Artifact *image, Error *err);
