/*
 * Files that a client sends ahead of a build: a context, an image's archive. They are a tenant's own, and go when they
 * have lain unused for an hour, or with the server. Nothing here looks inside them.
 */
#pragma once

#include "control/control.h"

#define UPLOAD_PREFIX "upl_"

/* Gives 1 and a piece, or 0 at the end. */
typedef int UploadReader(void *context, Bytes *piece, Error *err);

/* The upload appears, or replaces the one with that id, only once it is whole. Gives its size. */
int64_t upload_store(const Caller *caller, const Id *id, UploadReader *read, void *context, Error *err);
/* Gives a descriptor of the regular file, for reading. */
int upload_borrow(const Caller *caller, const char *id, Error *err);
/* The same, and the upload is gone when that is closed. */
int upload_take(const Caller *caller, const char *id, Error *err);

/* Lets whoever has the text store that one upload, for an hour, without a key. The caller frees it. */
char *upload_permit(const Caller *caller, const Id *id);
/* Gives whose upload it is, and which. */
int upload_check_permit(Control *control, const char *permit, Caller *owner, Id *id, Error *err);

/* A file for a build's own use that has no name, and so goes when it is closed. */
int scratch_open(Error *err);
