/*
 * A build's context: a tar archive, plain or compressed, from which COPY and ADD choose. The jailed unpacker reads it.
 * Its names then stay in memory and its contents in one scratch file, so no name or link in it can reach a file of the
 * host.
 */
#pragma once

#include "control/parcel.h"

typedef struct Context Context;

/* Reads it from the start of the file. `room` bounds the contents. */
Context *context_read(Build *build, int fd, uint64_t room, Error *err);
void context_free(Context *context);
DEFINE_AUTO(Context, context_free)

/*
 * Adds what the pattern names or matches, as root's. A name that is not there is an error, and no match is none. With
 * `unpacks`, a file that is itself such an archive stands for its contents.
 */
int context_choose(const Context *context, const char *pattern, bool unpacks, Parcel *parcel, Error *err);
