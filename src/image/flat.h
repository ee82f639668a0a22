/*
 * A tar, plain or compressed, as two files that take no parser: the contents of its files end to end, and an index.
 * The jailed unpacker writes them, so that the server can choose among the files without reading the archive.
 */
#pragma once

#include "base/error.h"

enum {
    FLAT_TEXT_MAX = 4095,
    FLAT_VALUE_MAX = 64 * 1024,
    FLAT_INDEX_MAX = 128 * 1024 * 1024,
};

typedef enum {
    FLAT_ENTRY,     /* its path, and where it leads if it is a symbolic link */
    FLAT_HARD_LINK, /* its path, and the original's */
    FLAT_ATTRIBUTE, /* of the one before: its name and value */
} FlatType;

/* One item of the index. A name and a value of those sizes follow it. */
typedef struct {
    uint32_t type, name_size, value_size;
    uint32_t mode, uid, gid;
    uint64_t time, device, size;
} FlatItem;

typedef struct {
    uint64_t offset, size; /* of the archive in its file */
    uint64_t room;         /* for the contents */
    uint64_t may_be_other; /* what is no archive then gives an empty index, and is no error */
} FlatRequest;

int flat_write(int archive, const FlatRequest *request, int index, int contents, Error *err);
