/* Two readers in a row: one only decompresses, so that the plain tar can be counted and hashed on its way to the other.
 */
#include "image/layer.h"

#include <archive.h>
#include <archive_entry.h>
#include <endian.h>
#include <zlib.h>

#include "base/file.h"
#include "base/sparse.h"
#include "base/text.h"
#include "image/hasher.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"
#define FILE_SIZE_MAX ((int64_t)1 << 40)

enum {
    PIECE = 256 * 1024,
    TAR_BLOCK = 512,
};

DEFINE_AUTO(struct archive, archive_free)

typedef struct {
    Tree *tree;
    Spool *spool;
    const Layer *layer;
    const Progress *progress;
    struct archive *plain, *tar;
    uint64_t packed_offset, plain_size;
    Hasher *hasher;
    uint32_t crc;
    Error failure; /* of a callback, which libarchive cannot carry */
    char packed_piece[PIECE], plain_piece[PIECE], file_piece[PIECE];
} Reader;

static int reader_failed(const Reader *reader, struct archive *archive, Error *err)
{
    const char *reason = archive_error_string(archive);

    if (!*reader->failure.message)
        return error_set(err, ERROR_INVALID, "it is truncated, damaged or not a tar archive (%s)",
                         reason ? reason : "it ends too soon");
    *err = reader->failure;
    return -1;
}

static la_ssize_t read_packed(struct archive *unused, void *context, const void **piece)
{
    Reader *reader = context;
    const Content *content = reader->layer->content;
    size_t size = MIN(PIECE, content->size - reader->packed_offset);

    (void)unused;
    if (size == 0)
        return 0;
    if (content_read(content, reader->packed_piece, size, reader->packed_offset, &reader->failure) < 0)
        return -1;
    reader->packed_offset += size;
    reader->progress->count(reader->progress->context, reader->layer->name, reader->packed_offset, content->size);
    *piece = reader->packed_piece;
    return (la_ssize_t)size;
}

static int check_room(const Spool *spool, Error *err)
{
    if (MAX(spool->streamed, spool->stored) <= spool->limit)
        return 0;
    return error_set(err, ERROR_TOO_LARGE, "the image unpacks to more than %s", size_text(spool->limit).text);
}

static la_ssize_t read_plain(struct archive *unused, void *context, const void **piece)
{
    Reader *reader = context;
    la_ssize_t size = archive_read_data(reader->plain, reader->plain_piece, PIECE);

    (void)unused;
    if (size < 0)
        return reader_failed(reader, reader->plain, &reader->failure);
    if (reader->layer->diff_id)
        hasher_add(reader->hasher, (Bytes){reader->plain_piece, (size_t)size});
    else
        reader->crc = (uint32_t)crc32(reader->crc, (const Bytef *)reader->plain_piece, (uInt)size);
    reader->plain_size += (uint64_t)size;
    reader->spool->streamed += (uint64_t)size;
    *piece = reader->plain_piece;
    return check_room(reader->spool, &reader->failure) < 0 ? -1 : size;
}

/* Spools the blocks of a piece that are not all zeros. */
static int spool_piece(Reader *reader, Content *content, uint64_t offset, size_t size, Error *err)
{
    size_t blocks = howmany(size, CONTENT_BLOCK);
    Spool *spool = reader->spool;

    memset(reader->file_piece + size, 0, blocks * CONTENT_BLOCK - size);
    for (size_t first = 0, end = 0; first < blocks; first = ++end) {
        while (end < blocks && !bytes_are_zero(reader->file_piece + end * CONTENT_BLOCK, CONTENT_BLOCK))
            end++;
        if (end == first)
            continue;

        Run run = {offset / CONTENT_BLOCK + first, spool->next_block, end - first};

        spool->next_block += run.count;
        spool->stored += run.count * CONTENT_BLOCK;
        content_add(content, run);
        if (check_room(spool, err) < 0 ||
            file_write_at(spool->fd, (Bytes){reader->file_piece + first * CONTENT_BLOCK, run.count * CONTENT_BLOCK},
                          run.source * CONTENT_BLOCK, err) < 0)
            return -1;
    }
    return 0;
}

/* A piece is a window on the file that moves only forward, so the holes of a sparse entry cost nothing. */
static int spool_file(Reader *reader, Content *content, Error *err)
{
    uint64_t window = 0;
    size_t filled = 0, size;
    const void *data;
    la_int64_t at;
    int result;

    while ((result = archive_read_data_block(reader->tar, &data, &size, &at)) == ARCHIVE_OK) {
        if (size > 0 && (at < (la_int64_t)(window + filled) || (uint64_t)at + size > content->size))
            return error_set(err, ERROR_INVALID, "its map of holes is damaged");
        for (uint64_t offset = (uint64_t)at, end = offset + size; offset < end; offset = window + filled) {
            if (offset >= window + PIECE) {
                if (spool_piece(reader, content, window, filled, err) < 0)
                    return -1;
                window = offset - offset % CONTENT_BLOCK;
                filled = 0;
            }

            size_t place = offset - window, part = MIN(end - offset, PIECE - place);

            memset(reader->file_piece + filled, 0, place - filled);
            memcpy(reader->file_piece + place, (const char *)data + (offset - (uint64_t)at), part);
            filled = place + part;
        }
    }
    return result == ARCHIVE_EOF ? spool_piece(reader, content, window, filled, err)
                                 : reader_failed(reader, reader->tar, err);
}

/* The guest's own overlay would obey trusted.overlay, and labels belong to the machine that made the tar. */
static bool is_kept_attribute(const char *name)
{
    return text_after(name, "user.") || text_equal(name, "system.posix_acl_access") ||
           text_equal(name, "system.posix_acl_default") ||
           (text_after(name, "security.") && !text_equal(name, "security.selinux")) ||
           (text_after(name, "trusted.") && !text_after(name, "trusted.overlay."));
}

static int describe(Inode *inode, struct archive_entry *entry, Error *err)
{
    la_int64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
    const char *name;
    Bytes value;

    if (uid < 0 || uid >= UINT32_MAX || gid < 0 || gid >= UINT32_MAX)
        return error_set(err, ERROR_INVALID, "its owner is out of range");
    inode->mode = (inode->mode & S_IFMT) | (archive_entry_mode(entry) & ALLPERMS);
    inode->uid = (uid_t)uid;
    inode->gid = (gid_t)gid;
    inode->modified = (struct timespec){archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    inode_clear_attributes(inode);
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &value.data, &value.size) == ARCHIVE_OK) {
        if (is_kept_attribute(name))
            inode_add_attribute(inode, name, value);
    }
    return 0;
}

static int fill(Reader *reader, Inode *inode, struct archive_entry *entry, Error *err)
{
    const char *target = archive_entry_symlink(entry);

    switch (inode->mode & S_IFMT) {
    case S_IFREG:
        if (archive_entry_size(entry) < 0 || archive_entry_size(entry) > FILE_SIZE_MAX)
            return error_set(err, ERROR_TOO_LARGE, "it is larger than %s", size_text(FILE_SIZE_MAX).text);
        inode->content = (Content){.fd = reader->spool->fd, .size = (uint64_t)archive_entry_size(entry)};
        return spool_file(reader, &inode->content, err);
    case S_IFLNK:
        if (!target || !*target || strlen(target) > TREE_PATH_MAX)
            return error_set(err, ERROR_INVALID, "a link's target must have 1 to %d bytes", TREE_PATH_MAX);
        inode->target = text_duplicate(target);
        inode->mode |= ACCESSPERMS;
        return 0;
    case S_IFCHR:
    case S_IFBLK:
        inode->device = archive_entry_rdev(entry);
        return 0;
    case S_IFDIR:
    case S_IFIFO:
        return 0;
    default:
        return error_set(err, ERROR_INVALID, "it is of an unknown type");
    }
}

/* Leaves the directory's path in `parent`, and the last name in `name`, which is empty for the root itself. */
static int split_path(const char *path, Buffer *parent, Buffer *name, Error *err)
{
    AUTO(free) char *copy = text_duplicate(path);

    if (!path || strlen(path) > TREE_PATH_MAX)
        return error_set(err, ERROR_INVALID, "a path must have 1 to %d bytes", TREE_PATH_MAX);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (text_equal(part, ".."))
            return error_set(err, ERROR_INVALID, "a path with \"..\" could lead outside the image");
        if (!*part || text_equal(part, "."))
            continue;
        buffer_printf(parent, "%s/", buffer_text(name));
        name->size = 0;
        buffer_append_text(name, part);
    }
    return 0;
}

static Inode *find_linked(Tree *tree, const char *path, Error *err)
{
    AUTO_BUFFER Buffer parent = {0}, name = {0};

    if (split_path(path, &parent, &name, err) < 0)
        return NULL;

    const Inode *directory = tree_find(tree, buffer_text(&parent), err);
    Inode *inode = directory ? tree_child(directory, buffer_text(&name)) : NULL;

    if (inode && !S_ISDIR(inode->mode))
        return inode;
    error_set(err, ERROR_INVALID, "it is a hard link to \"%.200s\", which is not a file in the image", path);
    return NULL;
}

static void apply_whiteout(Tree *tree, const char *parent, const char *name)
{
    Inode *directory = tree_find(tree, parent, &(Error){0});

    if (directory)
        tree_hide(tree, directory, text_equal(name, OPAQUE) ? NULL : text_after(name, WHITEOUT));
}

static int apply_entry(Reader *reader, struct archive_entry *entry, Error *err)
{
    AUTO_BUFFER Buffer parent = {0}, last = {0};
    mode_t type = archive_entry_filetype(entry);
    Tree *tree = reader->tree;

    if (split_path(archive_entry_pathname(entry), &parent, &last, err) < 0)
        return -1;

    const char *name = buffer_text(&last), *linked = archive_entry_hardlink(entry);

    if (!*name)
        return type == S_IFDIR ? describe(tree->root, entry, err)
                               : error_set(err, ERROR_INVALID, "the root must be a directory");
    if (text_after(name, WHITEOUT)) {
        apply_whiteout(tree, buffer_text(&parent), name);
        return 0;
    }

    Inode *directory = tree_make_directory(tree, buffer_text(&parent), err);

    if (!directory)
        return -1;

    Inode *inode = linked ? find_linked(tree, linked, err) : tree_child(directory, name);

    if (linked)
        return inode ? tree_link(tree, directory, name, inode, err) : -1;
    /* Only a directory over a directory keeps what was there. */
    if (!inode || !S_ISDIR(inode->mode) || type != S_IFDIR)
        inode = tree_new_inode(tree, type);
    if (describe(inode, entry, err) < 0 || fill(reader, inode, entry, err) < 0)
        return -1;
    return tree_link(tree, directory, name, inode, err);
}

/* A warning says that a name is not ASCII, which is all that the locale has. Its bytes are then passed on as they are.
 */
static int apply_entries(Reader *reader, Error *err)
{
    struct archive_entry *entry;
    int result;

    while ((result = archive_read_next_header(reader->tar, &entry)) == ARCHIVE_OK || result == ARCHIVE_WARN) {
        const char *path = archive_entry_pathname(entry);

        if (apply_entry(reader, entry, err) < 0)
            return error_wrap(err, "entry \"%.200s\"", path ? path : "");
    }
    if (result != ARCHIVE_EOF)
        return reader_failed(reader, reader->tar, err);
    if (reader->layer->needs_end &&
        archive_filter_bytes(reader->tar, 0) < archive_read_header_position(reader->tar) + TAR_BLOCK)
        return error_set(err, ERROR_INVALID, "it is truncated: the tar archive has no end");
    return 0;
}

/* libarchive skips gzip's checksum. The trailer covers everything if it has the whole length, as it nearly always does.
 */
static int check_gzip(const Reader *reader, Error *err)
{
    const Content *content = reader->layer->content;
    uint32_t trailer[2];

    if (archive_filter_code(reader->plain, 0) != ARCHIVE_FILTER_GZIP)
        return 0;
    if (content_read(content, trailer, sizeof trailer, content->size - sizeof trailer, err) < 0)
        return -1;
    if (le32toh(trailer[1]) == (uint32_t)reader->plain_size && le32toh(trailer[0]) != reader->crc)
        return error_set(err, ERROR_INVALID, "it is damaged: gzip's checksum is wrong");
    return 0;
}

static int check_whole(Reader *reader, Error *err)
{
    la_ssize_t size;

    while ((size = read_plain(NULL, reader, &(const void *){NULL})) > 0)
        continue;
    if (size < 0)
        return reader_failed(reader, reader->plain, err);
    if (!reader->layer->diff_id)
        return check_gzip(reader, err);
    return hasher_check(reader->hasher, reader->layer->diff_id, err) < 0 ? error_wrap(err, "unpacked") : 0;
}

int layer_apply(Tree *tree, Spool *spool, const Layer *layer, const Progress *progress, Error *err)
{
    AUTO(free) Reader *reader = allocate(sizeof *reader);
    AUTO(hasher_free) Hasher *hasher = reader->hasher = hasher_new();
    AUTO(archive_free) struct archive *plain = reader->plain = archive_read_new();
    AUTO(archive_free) struct archive *tar = reader->tar = archive_read_new();
    struct archive_entry *stream;

    reader->tree = tree;
    reader->spool = spool;
    reader->layer = layer;
    reader->progress = progress;
    tree->layer++;
    if (layer->content->size == 0)
        return error_set(err, ERROR_INVALID, "it is empty");
    archive_read_support_filter_gzip(plain);
    archive_read_support_filter_zstd(plain);
    archive_read_support_filter_xz(plain);
    archive_read_support_filter_bzip2(plain);
    archive_read_support_format_raw(plain);
    archive_read_support_format_tar(tar);
    if (archive_read_open(plain, reader, NULL, read_packed, NULL) != ARCHIVE_OK ||
        archive_read_next_header(plain, &stream) != ARCHIVE_OK)
        return reader_failed(reader, plain, err);
    if (archive_read_open(tar, reader, NULL, read_plain, NULL) != ARCHIVE_OK)
        return reader_failed(reader, tar, err);
    return apply_entries(reader, err) < 0 ? -1 : check_whole(reader, err);
}
