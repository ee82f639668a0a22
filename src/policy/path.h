/*
 * Whether a request's path lies under a prefix. Servers differ in how they read a path: some decode it twice, take a
 * backslash for a slash, drop ";parameters" or ignore case. So there are two questions. What grants something must hold
 * in every reading, and what denies needs only one. A prefix ends at a segment's boundary, and a query is ignored.
 */
#pragma once

#include "base/core.h"

bool path_is_surely_under(const char *path, const char *prefix);
bool path_is_maybe_under(const char *path, const char *prefix);
