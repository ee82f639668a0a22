/*
 * The files of one COPY, on their way into a guest: entries as wire/protocol.h has them, in a scratch file. Their
 * digest, which leaves out times, says whether the step has been done before. Nothing here gives their names a meaning
 * on the host.
 */
#pragma once

#include "base/digest.h"
#include "control/builds.h"
#include "node/agent.h"

typedef struct {
    Build *build;
    int fd;
    uint64_t size, room;
    Digest digest;
    size_t sources; /* the files and directories that were named */
} Parcel;

#define PARCEL_NONE ((Parcel){.fd = -1})
#define AUTO_PARCEL __attribute__((cleanup(parcel_close)))

int parcel_open(Parcel *parcel, Build *build, uint64_t room, Error *err);
void parcel_close(Parcel *parcel);

/* An entry, or a piece of one's contents. */
int parcel_add(Parcel *parcel, const Frame *frame, Error *err);
/* A file or a directory that is named alone. The name "." is the destination itself. */
int parcel_add_made(Parcel *parcel, const char *name, mode_t mode, Bytes contents, Error *err);
/* What the patterns match in a guest. */
int parcel_add_from(Parcel *parcel, Machine *machine, const Strings *patterns, Error *err);

typedef struct {
    const char *path;  /* absolute; with a slash at its end, a directory */
    const char *owner; /* or null, for each entry's own */
    int mode;          /* or -1, likewise */
} Destination;

int parcel_deliver(Parcel *parcel, Machine *machine, const Destination *destination, Error *err);
