/* The server's side of a jailed unpacker (image/unpacker.h), whose every word is checked. It belongs to one thread. */
#pragma once

#include "base/json.h"
#include "image/flat.h"
#include "image/progress.h"
#include "node/node.h"

/* Starts zeroed. */
typedef struct {
    const Progress *progress;
    int fd;
    uint64_t size_max;
} Unpack;

#define AUTO_UNPACK __attribute__((cleanup(unpack_close)))

/* `size_max` bounds what the layers unpack to, and the image. */
int unpack_open(Node *node, uint64_t size_max, const Progress *progress, Unpack *unpack, Error *err);
void unpack_close(Unpack *unpack);

/* Either of these two may come first. The second gives the image's config. `pick` and `diff_id` may be null. */
int unpack_base(Unpack *unpack, int image, Error *err);
json_t *unpack_archive(Unpack *unpack, int archive, const char *pick, Error *err);
int unpack_layer(Unpack *unpack, int layer, const char *name, const char *diff_id, Error *err);
/* Writes the image, with `directory` in it unless that is null. On success the unpacker is dead. */
int unpack_finish(Unpack *unpack, int image, const char *directory, Error *err);

/* This makes no image. What it writes to the two empty files is unchecked. */
int unpack_flat(Unpack *unpack, int archive, const FlatRequest *request, int index, int contents, Error *err);
