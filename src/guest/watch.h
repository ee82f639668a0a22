/* Changes below directories, from inotify. A Watcher belongs to one thread at a time. */
#pragma once

#include "guest/server.h"

typedef struct Watcher Watcher;

typedef struct {
    /* A null path says that events were lost. */
    void (*report)(void *context, const char *path, Change change);
    /* Paths to leave out, with all below them. May be null. */
    bool (*skips)(void *context, const char *path);
    void *context;
    bool recursive;
    bool arrivals_are_created; /* otherwise both names of a rename are reported as renamed */
} WatchOptions;

Watcher *watcher_create(WatchOptions options, Error *err);
void watcher_free(Watcher *watcher);
DEFINE_AUTO(Watcher, watcher_free)

int watcher_add(Watcher *watcher, const char *path, Error *err);
/* Readable when watcher_drain has something to report. */
int watcher_fd(const Watcher *watcher);
/* Reports what has happened so far, without waiting. */
void watcher_drain(Watcher *watcher);

Handler handle_watch;
