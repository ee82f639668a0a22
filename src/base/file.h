/* Whole files and directory trees. Paths are relative to a directory descriptor, which may be AT_FDCWD. */
#pragma once

#include <dirent.h>
#include <fcntl.h>

#include "base/buffer.h"
#include "base/error.h"

DEFINE_AUTO(DIR, closedir)

/* These give a close-on-exec descriptor, or -1. */
int file_open(int dir, const char *path, int flags, mode_t mode, Error *err);
int directory_open(int dir, const char *path, Error *err);
/* For a path that a less privileged process controls: follows no link, and stays below `dir`. */
int file_open_beneath(int dir, const char *path, int flags, Error *err);

bool file_exists(int dir, const char *path);

/* Appends the file to `contents`. More than `limit` bytes is an error. */
int file_read(int dir, const char *path, size_t limit, Buffer *contents, Error *err);
/* For /proc and /sys: as much as fits, without the last newline. */
int file_read_text(int dir, const char *path, char *text, size_t size, Error *err);
/* For /proc and /sys: one write to a file that exists. */
PRINTF(4) int file_write_text(int dir, const char *path, Error *err, const char *format, ...);

int file_create(int dir, const char *path, Bytes contents, mode_t mode, Error *err);
/* After a crash the file is whole, and either the old or the new one. */
int file_replace(int dir, const char *path, Bytes contents, mode_t mode, Error *err);

/* Reading past the end is an error. */
int file_read_at(int fd, void *data, size_t size, uint64_t offset, Error *err);
int file_write_at(int fd, Bytes bytes, uint64_t offset, Error *err);

/* Succeeds if it is there already. */
int directory_make(int dir, const char *path, mode_t mode, Error *err);
int directory_make_all(int dir, const char *path, mode_t mode, Error *err);
/* Makes the directories that lead to `path`. */
int directory_make_parents(int dir, const char *path, mode_t mode, Error *err);
/* Appends the names in it, sorted. */
int directory_list(int dir, const char *path, Strings *names, Error *err);

/* Removes a file or a whole tree, follows no link and enters no other mount. Succeeds if it is not there. */
int tree_remove(int dir, const char *path, Error *err);
