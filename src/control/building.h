/* What the files that keep builds share, and what the rest of this folder asks of them. */
#pragma once

#include "control/builds.h"
#include "control/internal.h"

typedef struct {
    int64_t sequence;
    size_t output_entries, output_bytes;
    bool is_full;
    Buffer line; /* that a command has begun */
    Buffer tail; /* the last of what did not fit */
    Wait until_progress;
} BuildLog;

struct Build {
    TAILQ_ENTRY(Build) link; /* these two are under the lock of the control's Builds */
    bool has_turn;

    atomic_bool is_cancelled;
    int cancel_fd;
    int64_t deadline;
    Caller caller;
    BuildRecord record;
    BuildWork work;
    BuildLog log;
};

typedef struct Upload Upload;

struct Builds {
    pthread_mutex_t lock; /* taken before the store's */
    Notifier changed;     /* a turn, a record or a log */
    TAILQ_HEAD(, Build) all;

    pthread_mutex_t uploads_lock;
    TAILQ_HEAD(, Upload) uploads; /* the longest unused first */
};

/* builds.c. Opening fails the builds that an earlier server left, and adds the snapshots of cached steps to the list.
 */
int builds_open(Control *control, Strings *in_use, Error *err);
/* Cancels those of a tenant, or all if that is null. True if there are any. */
bool builds_interrupt(Control *control, const Id *tenant);
void builds_close(Control *control);
int builds_prune(Control *control, Error *err);

/* build_log.c */
void build_log_close(Build *build, bool has_failed);

/* uploads.c. Drops those that were last used before that time, and frees what no reader has any more. */
void uploads_drop(Builds *builds, int64_t before);
