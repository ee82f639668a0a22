/* Reads a multipart/form-data body as it arrives, however it is cut into pieces. This does no I/O. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    MULTIPART_HEAD_MAX = 16 * 1024, /* of one part */
};

typedef enum {
    MULTIPART_NEEDS_INPUT,
    MULTIPART_BEGIN, /* of a part, whose name and file name are now set */
    MULTIPART_DATA,
    MULTIPART_END, /* of the part */
    MULTIPART_DONE,
} MultipartEvent;

typedef struct {
    char *name, *file_name; /* either may be null */

    enum {
        MULTIPART_IN_PREAMBLE,
        MULTIPART_AFTER_DELIMITER,
        MULTIPART_IN_PART,
        MULTIPART_IN_EPILOGUE,
    } state;
    char *delimiter;
    Buffer input;
    size_t taken;
} Multipart;

#define AUTO_MULTIPART __attribute__((cleanup(multipart_free)))

/* For a zeroed reader. */
int multipart_open(Multipart *reader, const char *content_type, Error *err);
void multipart_free(Multipart *reader);

/* Feed it only when it needs input: then it never holds more than a head and one piece. */
void multipart_feed(Multipart *reader, Bytes piece);
/* Gives a MultipartEvent, or -1. Data is valid until the next feed. */
int multipart_next(Multipart *reader, Bytes *data, Error *err);
