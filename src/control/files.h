/*
 * Files in a sandbox, with the rights of one of its users. Texts that come back are the guest's: bounded, but not
 * always UTF-8, and valid only during the callback that gets them.
 */
#pragma once

#include "control/control.h"
#include "wire/frame.h"

/* A relative path starts at the user's home. A null user is the sandbox's own, and a privileged target with no path
 * means the working directory. */
typedef struct {
    const Caller *caller;
    const char *sandbox, *path, *user;
    bool is_privileged; /* the user owns what is made or written, but nothing is refused that root may do */
} FileTarget;

typedef struct {
    const char *path, *link_target;
    int64_t mode; /* with the type */
    int64_t size, modified_at, uid, gid, links;

    /* Only for a privileged target. The real path and mode are those at the end of a link, if it leads anywhere. */
    const char *owner, *group, *real_path;
    int64_t real_mode;
    const Frame *frame;
} FileEntry;

/* False if the frame holds none. */
bool file_entry_read(const Frame *frame, FileEntry *entry);
/* An object of strings, which the caller owns. */
json_t *file_entry_metadata(const FileEntry *entry);

typedef void EachEntry(void *context, const FileEntry *entry);

int file_stat(const FileTarget *target, EachEntry *each, void *context, Error *err);
int file_list(const FileTarget *target, int64_t depth, EachEntry *each, void *context, Error *err);
int file_mkdir(const FileTarget *target, bool parents, Error *err);
int file_remove(const FileTarget *target, bool recursive, Error *err);
int file_rename(const FileTarget *target, const char *new_path, const RequestKey *key, Error *err);

/* A file on its way in or out. It belongs to one thread. */
typedef struct Transfer Transfer;

void transfer_close(Transfer *transfer);
DEFINE_AUTO(Transfer, transfer_close)

/* A negative length reads to the end. */
Transfer *download_open(const FileTarget *target, int64_t offset, int64_t length, Error *err);
/* Gives 1 and a piece that is valid until the next call, or 0 when the file is whole. */
int download_next(Transfer *transfer, Bytes *piece, Error *err);

typedef struct {
    bool append, parents;
    int64_t mode; /* or -1 */
    const RequestKey *key;
    const json_t *metadata; /* texts. A privileged upload makes them all that the file has */
} UploadOptions;

/* An upload that is closed unfinished leaves the file as it was, unless that had to be written in place. */
Transfer *upload_open(const FileTarget *target, const UploadOptions *options, Error *err);
int upload_write(Transfer *transfer, Bytes piece, Error *err);
int upload_finish(Transfer *transfer, int64_t *size, Error *err);
/* After that, the absolute path that was written, or null. */
const char *upload_path(const Transfer *transfer);

/* The arrays hold strings, and may be null. */
typedef struct {
    bool enabled, default_excludes;
    const json_t *roots, *includes, *excludes;
} TrackingSpec;

typedef struct {
    bool enabled, overflowed;
    int64_t sequence, observed_since, retained_since;
} Tracking;

typedef struct {
    const char *path, *root;
    int64_t changed_at;
    unsigned changes; /* a bit for each Change */
} TrackedFile;

/* These two take a target with no path. */
int tracking_set(const FileTarget *target, const TrackingSpec *spec, Tracking *tracking, Error *err);
int tracking_list(const FileTarget *target, int64_t since, int64_t after_sequence,
                  void (*each)(void *context, const TrackedFile *file), void *context, Tracking *tracking, Error *err);
