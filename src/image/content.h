/* The bytes of a file, as runs of blocks in some other file. What no run covers is a hole, and reads as zeros. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    CONTENT_BLOCK = 4096,
};

typedef struct {
    uint64_t block, source, count;
} Run;

typedef struct {
    int fd; /* borrowed */
    uint64_t size;
    Run *runs; /* in order */
    size_t run_count;
} Content;

#define AUTO_CONTENT __attribute__((cleanup(content_free)))

void content_free(Content *content);
/* All of a regular file. */
int content_of_file(int fd, Content *content, Error *err);
/* The run must lie after all that are there. */
void content_add(Content *content, Run run);
uint64_t content_blocks(const Content *content);

/* The range must be inside it. */
int content_read(const Content *content, void *data, size_t size, uint64_t offset, Error *err);
/* Appends all of it. More than `limit` bytes is an error. */
int content_load(const Content *content, size_t limit, Buffer *bytes, Error *err);
