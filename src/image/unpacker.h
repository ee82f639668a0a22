/*
 * The process that turns hostile archives into an image. It has no files, no network and no privilege: only a socket,
 * over which the server sends it steps with the descriptors that each needs. keeper/unpacking.h jails it.
 *
 * Each message is one packet. A step is answered by any number of counts, and then by its end.
 */
#pragma once

#include "image/flat.h"
#include "image/tree.h"

enum {
    UNPACK_ENTRIES_MAX = 2 * 1000 * 1000,
};

typedef enum {
    UNPACK_BEGIN,   /* with an empty file for scratch */
    UNPACK_BASE,    /* with an image to start from */
    UNPACK_LAYER,   /* with a tar */
    UNPACK_ARCHIVE, /* with a bundle, and an empty file for its config. The text picks an image */
    UNPACK_WRITE,   /* with the empty image. The text is a directory that it must have */
    UNPACK_FLATTEN, /* with a tar, and empty files for its index and its contents */
    UNPACK_STEPS,
} UnpackType;

typedef struct {
    uint32_t type;
    uint64_t size_max;
    FlatRequest flat;
    char name[64]; /* of a layer, for its counts; or the image's label */
    char diff_id[72];
    char text[TREE_PATH_MAX + 2];
} UnpackStep;

typedef enum {
    UNPACK_COUNT,
    UNPACK_DONE,
    UNPACK_FAILED,
} UnpackNews;

typedef struct {
    uint32_t news, error_kind;
    uint64_t done, total;
    char text[ERROR_MESSAGE_MAX];
} UnpackReply;

/* Until the server hangs up. */
void unpacker_serve(int server);
void unpacker_report(int server, const Error *failure);
