#include "blob/likeness.h"

#include <sys/stat.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/layout.h"
#include "base/sparse.h"
#include "base/text.h"
#include "base/thread.h"
#include "blob/manifest.h"

typedef struct LikeFile {
    struct LikeFile *next;
    ino_t inode;
    uint64_t size;

    pthread_mutex_t lock;
    Digest digests[]; /* of each chunk; zeros until it is first asked for */
} LikeFile;

struct Likeness {
    char *directory;

    pthread_mutex_t lock;
    LikeFile *files;
};

Likeness *likeness_create(const char *directory)
{
    Likeness *likeness = allocate(sizeof *likeness);

    *likeness = (Likeness){text_duplicate(directory), .lock = PTHREAD_MUTEX_INITIALIZER};
    return likeness;
}

void likeness_free(Likeness *likeness)
{
    while (likeness->files) {
        LikeFile *file = likeness->files;

        likeness->files = file->next;
        free(file);
    }
    free(likeness->directory);
    free(likeness);
}

static LikeFile *find_file(Likeness *likeness, ino_t inode, uint64_t size)
{
    LOCK(&likeness->lock);
    LikeFile *file = likeness->files;

    while (file && (file->inode != inode || file->size != size))
        file = file->next;
    if (file)
        return file;
    file = allocate(sizeof *file + howmany(size, CHUNK_SIZE) * sizeof(Digest));
    *file = (LikeFile){likeness->files, inode, size, .lock = PTHREAD_MUTEX_INITIALIZER};
    return likeness->files = file;
}

Lender lender_open(Likeness *likeness, const char *name, uint64_t size)
{
    Error has_none;
    AUTO_FD int fd =
        likeness ? file_open(AT_FDCWD, layout_path(likeness->directory, name, NULL).text, O_RDONLY, 0, &has_none) : -1;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || (uint64_t)status.st_size != size)
        return (Lender){.fd = -1};
    return (Lender){find_file(likeness, status.st_ino, size), fd_take(&fd)};
}

void lender_close(Lender *lender)
{
    fd_close(&lender->fd);
}

static int find_digest(const Lender *lender, Extent place, Digest *digest, Error *err)
{
    LOCK(&lender->file->lock);
    Digest *known = &lender->file->digests[place.start / CHUNK_SIZE];

    if (bytes_are_zero(known, sizeof *known)) {
        AUTO(free) void *block = allocate(CHUNK_SIZE);

        if (file_read_at(lender->fd, block, place.end - place.start, place.start, err) < 0)
            return -1;
        *known = digest_of((Bytes){block, place.end - place.start});
    }
    *digest = *known;
    return 0;
}

bool lender_copy(const Lender *lender, const char *chunk, uint64_t offset, int to)
{
    if (!lender->file || offset % CHUNK_SIZE != 0 || offset >= lender->file->size)
        return false;

    Extent place = {offset, MIN(offset + CHUNK_SIZE, lender->file->size)};
    Error left_to_the_vault;
    Digest digest;

    return find_digest(lender, place, &digest, &left_to_the_vault) == 0 &&
           text_equal(digest_text(digest).text, chunk) && sparse_copy(lender->fd, to, place, &left_to_the_vault) == 0;
}
