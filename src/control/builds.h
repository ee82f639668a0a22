/*
 * Builds: the jobs that make a template, from a Dockerfile or by importing an image. This is what they have in common:
 * a record, a log, a place in the queue, and a way to be cancelled.
 *
 * A build does not outlive its server. One that was under way at a stop or a crash has failed, and since its work moves
 * a tag only as its last act, the template is as it was.
 */
#pragma once

#include "control/control.h"
#include "image/progress.h"
#include "store/builds.h"

#define BUILD_PREFIX "bld_" /* and 32 hexadecimal digits */

enum {
    BUILD_STEP_FINISH = -1, /* all that follows the last step; what precedes the first is 0 */
};

/* A build that runs. It belongs to the thread that does its work. */
typedef struct Build Build;

typedef struct {
    int (*run)(Build *build, void *context, Error *err);
    void (*free)(void *context); /* once, whether or not it ever ran */
    void *context;
} BuildWork;

/* Records a build that waits for build_start. Of `record`, the caller fills in kind, template, and maybe arguments and
 * request. */
int build_create(const Caller *caller, BuildRecord *record, Error *err);
/* Queues it, and brings the record up to date. Takes the work, even on failure. */
int build_start(const Caller *caller, BuildRecord *record, const BuildWork *work, Error *err);
/* Gives 1 and the build if the request with that key has been seen before. */
int build_replay(const Caller *caller, const RequestKey *key, BuildRecord *record, Error *err);
/* Creates and starts: a failure leaves no record. */
int build_submit(const Caller *caller, BuildRecord *record, const BuildWork *work, Error *err);

int build_get(const Caller *caller, const char *id, BuildRecord *record, Error *err);
int build_list(const Caller *caller, const Page *page, Records *records, Error *err);
/* The newest that made the release. Empty if none is remembered. */
Id build_of_release(const Caller *caller, const Id *release);
/* Gives it a moment to end. One that has ended stays as it is. */
int build_cancel(const Caller *caller, const char *id, BuildRecord *record, Error *err);

static inline bool build_has_ended(const BuildRecord *record)
{
    return record->state >= BUILD_SUCCEEDED;
}

/*
 * The entries whose sequence, which counts from 1 with no gaps, is above `after`. If there are none it waits for one
 * or for the build's end, and the wait's running out is no error. Brings the record up to date first: so if that has
 * ended and there are no entries, there will be none.
 */
int build_read_log(const Caller *caller, BuildRecord *record, int64_t after, size_t limit, Wait wait, Records *entries,
                   Error *err);

/* The rest is for the work. */
const Caller *build_caller(const Build *build);
const BuildRecord *build_record(const Build *build);
/* Ends when the build is cancelled or out of time, or the server stops. */
Wait build_wait(const Build *build);
/* Fails if that has happened. */
int build_check(const Build *build, Error *err);

/* One entry, of one line. */
PRINTF(3) void build_log(Build *build, BuildLevel level, const char *format, ...);
/* Call it as often as you like: it makes one entry a second, and one when `done` reaches `total`, which may be 0. */
void build_progress(Build *build, const char *what, uint64_t done, uint64_t total);
Progress build_as_progress(Build *build);
/* What a command wrote, in any pieces. Once the log is full, only the end is kept, and is added if the build fails. */
void build_output(Build *build, Bytes bytes);
/* Labels the entries from here on, and the error if there is one. */
void build_set_step(Build *build, int64_t step);
/* From here to its end the build counts against its tenant's quotas as a sandbox with that memory. */
int build_reserve(Build *build, uint32_t memory_mib, Error *err);
/* The digest of the release that it made, without "sha256:". */
void build_set_release(Build *build, const Id *release);
