/* What the two directions of `berth cp` share. A local path of "-" is standard input or output. */
#pragma once

#include "cli/client/client.h"

enum {
    TREE_DEPTH_MAX = 128,
};

typedef struct {
    Client *client;
    Id sandbox;
    const char *user; /* or null */
} Remote;

int upload(const Remote *remote, const char *source, const char *destination, Error *err);
int download(const Remote *remote, const char *source, const char *destination, Error *err);

/* Calls "files:VERB" on a path. */
json_t *remote_call(const Remote *remote, const char *verb, const char *path, Error *err);
/* What is at the path, with a link to a directory taken for a directory. */
json_t *remote_stat(const Remote *remote, const char *path, Error *err);
bool entry_is(const json_t *entry, const char *file_type);

/* The target of a GET or PUT of that file. The caller frees it. */
char *remote_file_target(const Remote *remote, const char *path);

/* The name that a source gets in a directory. It is "." for a path that has none, whose contents are then copied. */
char *copy_name(const char *source);
bool path_ends_in_slash(const char *path);
