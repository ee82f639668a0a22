/* Files as a build moves them (wire/protocol.h): what the requests that send and take them share. */
#pragma once

#include <sys/stat.h>

#include "guest/server.h"

/*
 * From here on the calling thread sees the root file system alone, as an image would have it, without what is mounted
 * on it. Gives a descriptor that must stay open meanwhile.
 */
int entries_enter_root(Error *err);

/* Starts zeroed, but for the request. */
typedef struct {
    const Request *request;
    Frame frame;
    Buffer batch;
    void *linked; /* the files sent so far that have other names */
} Sender;

#define AUTO_SENDER __attribute__((cleanup(sender_free)))

void sender_free(Sender *sender);

/* Sends the file at `path` under `name`, with the flag set unless that is 0. A socket is left out. */
int sender_add(Sender *sender, const char *path, const char *name, const struct stat *status, Field flag, Error *err);
int sender_add_removal(Sender *sender, const char *name, Error *err);
/* All that is below the directory, under `name`, which may be empty. */
int sender_add_contents(Sender *sender, const char *path, const char *name, Error *err);
int sender_flush(Sender *sender, Error *err);

Handler handle_pack;
