/*
 * The files that templates are made of and from: images and layers. Each is named by its SHA-256, never
 * changes, and counts once toward the storage of each tenant that has it.
 *
 * An artifact stays while a release, a sandbox or a snapshot uses it, a key keeps it, or an Artifact in memory holds
 * it. Otherwise the collector takes it, so work that fails or crashes has nothing to clean up.
 */
#pragma once

#include "control/control.h"

/* A hold on one. Starts zeroed. */
typedef struct {
    Control *control;
    Id tenant, id;
    uint64_t size;
} Artifact;

#define AUTO_ARTIFACT __attribute__((cleanup(artifact_release)))

/* Does nothing to a zeroed one, and leaves it zeroed. */
void artifact_release(Artifact *artifact);
/* Holds one that a record of the caller's names, such as a template's image. ERROR_NOT_FOUND if it has gone. */
int artifact_hold(const Caller *caller, const Id *id, Artifact *artifact, Error *err);
/* Gives a descriptor to read it. */
int artifact_open(const Artifact *artifact, Error *err);

/* For before a release of the system's names it: in a cluster, the system needs a copy under its own key. */
int artifact_give_to_system(const Artifact *artifact, Error *err);

/* A file without a name, which vanishes unless it is kept. Starts zeroed. */
typedef struct {
    Caller caller;
    int fd;
    uint64_t size, room; /* what draft_append has written, and the most that the quota and --max-image allow */
} Draft;

#define AUTO_DRAFT __attribute__((cleanup(draft_close)))

int draft_open(const Caller *caller, Draft *draft, Error *err);
int draft_append(Draft *draft, Bytes bytes, Error *err);
/* Fails, saying which limit its room comes from. */
int draft_refuse(const Draft *draft, Error *err);
/* Makes it an artifact, durably, and charges for it. Nothing may write to it any more. */
int draft_keep(Draft *draft, Artifact *artifact, Error *err);
void draft_close(Draft *draft);

/*
 * Keys find a tenant's artifacts again: they are the cache of pulls and of build steps. A key is any text, and each
 * user starts its own with a word of its own. It keeps the artifact for `duration`, which may be 0, and after that
 * still finds it for as long as something else does. `note` may be null.
 */
int artifact_remember(const Artifact *artifact, const char *key, const json_t *note, int64_t duration, Error *err);
/* Gives 1 and a hold, or 0. `note` may be null; the caller owns what it gets. */
int artifact_recall(const Caller *caller, const char *key, Artifact *artifact, json_t **note, Error *err);
int artifact_forget(const Caller *caller, const char *key, Error *err);

/* For the collector: deletes, for every tenant, what nothing keeps. */
int artifacts_collect(Control *control, Error *err);
/* In a cluster, takes the holds that have been released out of the records. */
int artifacts_give_up_holds(Control *control, Error *err);
