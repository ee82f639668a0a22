#include "image/content.h"

#include <sys/stat.h>

#include "base/file.h"

void content_free(Content *content)
{
    free(content->runs);
    *content = (Content){0};
}

int content_of_file(int fd, Content *content, Error *err)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_system(err, "measure a file");
    *content = (Content){.fd = fd, .size = (uint64_t)status.st_size};
    content_add(content, (Run){0, 0, howmany(content->size, CONTENT_BLOCK)});
    return 0;
}

void content_add(Content *content, Run run)
{
    size_t count = content->run_count;
    Run *last = count ? &content->runs[count - 1] : NULL;

    if (last && last->block + last->count == run.block && last->source + last->count == run.source) {
        last->count += run.count;
        return;
    }
    /* The array doubles whenever the count is a power of two. */
    if (!last || (count & (count - 1)) == 0)
        content->runs = reallocate(content->runs, MAX(2 * count, 1), sizeof run);
    content->runs[content->run_count++] = run;
}

uint64_t content_blocks(const Content *content)
{
    uint64_t blocks = 0;

    for (size_t i = 0; i < content->run_count; i++)
        blocks += content->runs[i].count;
    return blocks;
}

static size_t first_run_after(const Content *content, uint64_t offset)
{
    size_t low = 0, high = content->run_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if ((content->runs[middle].block + content->runs[middle].count) * CONTENT_BLOCK <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int content_read(const Content *content, void *data, size_t size, uint64_t offset, Error *err)
{
    memset(data, 0, size);
    for (size_t i = first_run_after(content, offset); i < content->run_count; i++) {
        const Run *run = &content->runs[i];
        uint64_t begins = run->block * CONTENT_BLOCK;
        uint64_t from = MAX(begins, offset), to = MIN(begins + run->count * CONTENT_BLOCK, offset + size);

        if (from >= to)
            break;
        if (file_read_at(content->fd, (char *)data + (from - offset), to - from,
                         run->source * CONTENT_BLOCK + (from - begins), err) < 0)
            return -1;
    }
    return 0;
}

int content_load(const Content *content, size_t limit, Buffer *bytes, Error *err)
{
    if (content->size > limit)
        return error_set(err, ERROR_TOO_LARGE, "it is larger than %zu bytes", limit);
    if (content_read(content, buffer_reserve(bytes, content->size + 1), content->size, 0, err) < 0)
        return -1;
    bytes->size += content->size;
    return 0;
}
