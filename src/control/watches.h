/*
 * Watches that stand in the guest by themselves, and queue changes until they are read. So one outlasts its client's
 * connection, a suspend and a restart of the server, and misses nothing. The guest holds a bounded number, and one that
 * nobody reads may lose its place.
 */
#pragma once

#include "control/files.h"

typedef struct {
    bool recursive, wants_entries, may_be_remote;
} WatchChoices;

typedef struct {
    const char *name;       /* relative to the watched directory */
    Change change;          /* a rename is told of its old name; the new one is created */
    const FileEntry *entry; /* if entries are wanted, and the file was still there */
} FileChange;

typedef void EachChange(void *context, const FileChange *change);

int watch_open(const FileTarget *directory, const WatchChoices *choices, Id *id, Error *err);
int watch_close(const Caller *caller, const char *sandbox, const char *id, Error *err);

/* Takes all that has changed so far. */
int watch_poll(const Caller *caller, const char *sandbox, const char *id, EachChange *each, void *context, Error *err);

/* A stream of a watch's changes, each delivered once. It belongs to one thread, and the watch ends with it. */
typedef struct WatchStream WatchStream;

WatchStream *watch_stream_open(const FileTarget *directory, const WatchChoices *choices, Error *err);
/* All that another worker needs to go on after the changes so far. */
json_t *watch_stream_mark(const WatchStream *stream);
WatchStream *watch_stream_resume(const Caller *caller, const char *sandbox_id, const json_t *mark, Error *err);
void watch_stream_close(WatchStream *stream);
DEFINE_AUTO(WatchStream, watch_stream_close)

/* Returns after some changes, when the wait is over, or when the client's descriptor is ready. */
int watch_stream_next(WatchStream *stream, struct pollfd *client, Wait wait, EachChange *each, void *context,
                      Error *err);
