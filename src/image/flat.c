#include "image/flat.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include "base/file.h"
#include "image/progress.h"

enum {
    BLOCK_SIZE = 256 * 1024,
};

typedef struct {
    struct archive *tar;
    int archive, contents;
    uint64_t offset, end, written, room;
    Buffer index;
    char packed[BLOCK_SIZE], plain[BLOCK_SIZE];
} Flattening;

static int tar_failed(const Flattening *flat, Error *err)
{
    const char *reason = archive_error_string(flat->tar);

    return error_set(err, ERROR_INVALID, "the archive is damaged: %s", reason ? reason : "it ends too soon");
}

static la_ssize_t read_packed(struct archive *tar, void *context, const void **piece)
{
    Flattening *flat = context;
    size_t size = MIN(flat->end - flat->offset, sizeof flat->packed);
    Error err;

    if (file_read_at(flat->archive, flat->packed, size, flat->offset, &err) < 0) {
        archive_set_error(tar, EIO, "%s", err.message);
        return -1;
    }
    flat->offset += size;
    *piece = flat->packed;
    return (la_ssize_t)size;
}

static int add_item(Flattening *flat, FlatItem item, const char *name, Bytes value, Error *err)
{
    if (strlen(name) > FLAT_TEXT_MAX || value.size > (item.type == FLAT_ATTRIBUTE ? FLAT_VALUE_MAX : FLAT_TEXT_MAX))
        return error_set(err, ERROR_INVALID, "a name, a link or an attribute in the archive is too long");
    item.name_size = (uint32_t)strlen(name);
    item.value_size = (uint32_t)value.size;
    buffer_append(&flat->index, &item, sizeof item);
    buffer_append(&flat->index, name, item.name_size);
    buffer_append(&flat->index, value.size ? value.data : "", value.size);
    return flat->index.size <= FLAT_INDEX_MAX ? 0 : error_set(err, ERROR_TOO_LARGE, "the archive has too many files");
}

static int add_contents(Flattening *flat, Error *err)
{
    for (la_ssize_t length; (length = archive_read_data(flat->tar, flat->plain, sizeof flat->plain)) != 0;) {
        if (length < 0)
            return tar_failed(flat, err);
        if ((uint64_t)length > flat->room - flat->written)
            return error_set(err, ERROR_TOO_LARGE, "the archive unpacks to more than the %s that there is room for",
                             size_text(flat->room).text);
        if (file_write_at(flat->contents, (Bytes){flat->plain, (size_t)length}, flat->written, err) < 0)
            return -1;
        flat->written += (uint64_t)length;
    }
    return 0;
}

static int add_entry(Flattening *flat, struct archive_entry *entry, Error *err)
{
    const char *name = archive_entry_pathname(entry), *original = archive_entry_hardlink(entry);
    const char *target = original ? original : archive_entry_symlink(entry);
    uint64_t start = flat->written;
    const void *value;
    size_t size;

    if (!original && S_ISREG(archive_entry_mode(entry)) && add_contents(flat, err) < 0)
        return -1;

    FlatItem item = {
        .type = original ? FLAT_HARD_LINK : FLAT_ENTRY,
        .mode = archive_entry_mode(entry),
        .uid = (uint32_t)archive_entry_uid(entry),
        .gid = (uint32_t)archive_entry_gid(entry),
        .time = (uint64_t)MAX(archive_entry_mtime(entry), 0),
        .device = archive_entry_rdev(entry),
        .size = flat->written - start,
    };

    if (add_item(flat, item, name ? name : "", bytes_of_text(target ? target : ""), err) < 0)
        return -1;
    for (archive_entry_xattr_reset(entry); archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK;) {
        if (add_item(flat, (FlatItem){.type = FLAT_ATTRIBUTE}, name, (Bytes){value, size}, err) < 0)
            return -1;
    }
    return 0;
}

static int add_entries(Flattening *flat, bool may_be_other, Error *err)
{
    struct archive_entry *entry;
    int result = archive_read_open(flat->tar, flat, NULL, read_packed, NULL);

    /* A warning is about a name that is not in the locale's encoding, and the name is there all the same. */
    while (result == ARCHIVE_OK || result == ARCHIVE_WARN) {
        result = archive_read_next_header(flat->tar, &entry);
        if ((result == ARCHIVE_OK || result == ARCHIVE_WARN) && add_entry(flat, entry, err) < 0)
            return -1;
    }
    return result == ARCHIVE_EOF || (may_be_other && flat->index.size == 0) ? 0 : tar_failed(flat, err);
}

int flat_write(int archive, const FlatRequest *request, int index, int contents, Error *err)
{
    AUTO(free) Flattening *flat = allocate(sizeof *flat);

    flat->tar = archive_read_new();
    flat->archive = archive;
    flat->contents = contents;
    flat->offset = request->offset;
    flat->end = request->offset + request->size;
    flat->room = request->room;
    archive_read_support_format_tar(flat->tar);
    archive_read_support_filter_gzip(flat->tar);
    archive_read_support_filter_bzip2(flat->tar);
    archive_read_support_filter_xz(flat->tar);
    archive_read_support_filter_zstd(flat->tar);

    int result = add_entries(flat, request->may_be_other, err) < 0
                     ? -1
                     : file_write_at(index, buffer_bytes(&flat->index), 0, err);

    archive_read_free(flat->tar);
    buffer_free(&flat->index);
    return result;
}
