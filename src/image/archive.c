#include "image/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/text.h"

DEFINE_AUTO(struct archive, archive_free)
DEFINE_AUTO(struct archive_entry, archive_entry_free)

static int archive_failed(struct archive *archive, Error *err)
{
    const char *reason = archive_error_string(archive);

    return error_set(err, ERROR_INVALID, "archive: %s", reason ? reason : "it ends too soon");
}

/* A null name reads a bare stream. */
static int read_member(Bytes bytes, const char *name, size_t limit, Buffer *contents, Error *err)
{
    AUTO(archive_free) struct archive *archive = archive_read_new();
    struct archive_entry *entry;

    archive_read_support_filter_all(archive);
    (name ? archive_read_support_format_tar : archive_read_support_format_raw)(archive);
    if (archive_read_open_memory(archive, bytes.data, bytes.size) != ARCHIVE_OK)
        return archive_failed(archive, err);
    do {
        int result = archive_read_next_header(archive, &entry);

        if (result == ARCHIVE_EOF)
            return error_set(err, ERROR_NOT_FOUND, "the archive has no %s", name ? name : "data");
        if (result != ARCHIVE_OK)
            return archive_failed(archive, err);
    } while (name && !text_equal(basename(archive_entry_pathname(entry)), name));

    while (contents->size <= limit) {
        la_ssize_t length = archive_read_data(archive, buffer_reserve(contents, MIB), MIB);

        if (length <= 0)
            return length < 0 ? archive_failed(archive, err) : 0;
        contents->size += (size_t)length;
    }
    return error_set(err, ERROR_TOO_LARGE, "the archive unpacks to more than %zu bytes", limit);
}

int archive_decompress(Bytes compressed, size_t limit, Buffer *plain, Error *err)
{
    return read_member(compressed, NULL, limit, plain, err);
}

int archive_extract(Bytes archive, const char *name, size_t limit, Buffer *contents, Error *err)
{
    return read_member(archive, name, limit, contents, err);
}

int archive_write_initramfs(const char *path, const ArchiveMember *members, size_t count, Error *err)
{
    AUTO(archive_free) struct archive *archive = archive_write_new();

    if (archive_write_set_format_cpio_newc(archive) != ARCHIVE_OK ||
        archive_write_open_filename(archive, path) != ARCHIVE_OK)
        return archive_failed(archive, err);
    for (size_t i = 0; i < count; i++) {
        AUTO(archive_entry_free) struct archive_entry *entry = archive_entry_new();
        Bytes contents = members[i].contents;

        archive_entry_set_pathname(entry, members[i].path);
        archive_entry_set_mode(entry, members[i].mode);
        archive_entry_set_size(entry, (la_int64_t)contents.size);
        archive_entry_set_nlink(entry, 1);
        if (archive_write_header(archive, entry) != ARCHIVE_OK ||
            (contents.size > 0 && archive_write_data(archive, contents.data, contents.size) < 0))
            return archive_failed(archive, err);
    }
    return archive_write_close(archive) == ARCHIVE_OK ? 0 : archive_failed(archive, err);
}

static int copy_data(struct archive *from, struct archive *to, Error *err)
{
    AUTO(free) void *piece = allocate(MIB);
    la_ssize_t length;

    while ((length = archive_read_data(from, piece, MIB)) > 0) {
        if (archive_write_data(to, piece, (size_t)length) < 0)
            return archive_failed(to, err);
    }
    return length < 0 ? archive_failed(from, err) : 0;
}

int archive_write_tar(const char *directory, int fd, Error *err)
{
    AUTO(archive_free) struct archive *disk = archive_read_disk_new(), *tar = archive_write_new();
    /* libarchive would cut a slash from the end, and its paths would no longer start with this. */
    AUTO(free) char *root = text_printf("%s/.", directory);
    struct archive_entry *entry;
    int result;

    archive_read_disk_set_symlink_logical(disk);
    archive_read_disk_set_behavior(disk,
                                   ARCHIVE_READDISK_NO_XATTR | ARCHIVE_READDISK_NO_ACL | ARCHIVE_READDISK_NO_SPARSE);
    if (archive_read_disk_open(disk, root) != ARCHIVE_OK)
        return archive_failed(disk, err);
    if (archive_write_set_format_gnutar(tar) != ARCHIVE_OK || archive_write_open_fd(tar, fd) != ARCHIVE_OK)
        return archive_failed(tar, err);
    while ((result = archive_read_next_header(disk, &entry)) == ARCHIVE_OK) {
        AUTO(free) char *name = text_duplicate(text_after(archive_entry_pathname(entry), root));

        archive_read_disk_descend(disk);
        if (!name || archive_entry_filetype(entry) != AE_IFREG)
            continue;
        archive_entry_set_pathname(entry, name + strspn(name, "/"));
        if (archive_write_header(tar, entry) < ARCHIVE_WARN)
            return archive_failed(tar, err);
        if (copy_data(disk, tar, err) < 0)
            return -1;
    }
    if (result != ARCHIVE_EOF)
        return archive_failed(disk, err);
    return archive_write_close(tar) == ARCHIVE_OK ? 0 : archive_failed(tar, err);
}
