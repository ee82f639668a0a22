/* What is known of a file besides its status: its owner's name, where it leads, and the metadata that clients gave it.
 */
#pragma once

#include <sys/stat.h>

#include "wire/frame.h"

void details_describe(const char *path, const struct stat *status, Frame *frame);

/* Makes the request's FIELD_METADATA all the metadata that the file has. */
int details_replace_metadata(int fd, const Frame *request, Error *err);
