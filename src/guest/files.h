/* The requests about names in the file system. Each runs with the rights of its user. */
#pragma once

#include <sys/stat.h>

#include "guest/server.h"

Handler handle_stat, handle_list, handle_mkdir, handle_remove, handle_rename;

void entry_describe(const char *path, const struct stat *status, Frame *frame);

/* The caller frees it. */
char *path_join(const char *directory, const char *name);
/* These two take an absolute path. A plain file is a regular one that is neither linked to nor mounted there. */
char *path_parent(const char *path);
bool path_is_plain_file(const char *path);
