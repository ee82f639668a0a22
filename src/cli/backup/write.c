#include <sys/stat.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/sparse.h"
#include "base/text.h"
#include "cli/backup/format.h"
#include "cli/client/interrupt.h"

enum {
    PIECE_SIZE = 1024 * 1024,
};

typedef struct {
    struct archive *tar;
    struct archive_entry_linkresolver *links;
    Checksum *checksum;
    void *piece;
} Writer;

DEFINE_AUTO(struct archive_entry_linkresolver, archive_entry_linkresolver_free)

static int tar_failed(struct archive *tar, Error *err)
{
    return error_errnum(err, archive_errno(tar) > 0 ? archive_errno(tar) : EIO, "write the backup");
}

static int write_note(const Writer *writer, const char *name, const char *text, Error *err)
{
    AUTO(archive_entry_free) struct archive_entry *member = archive_entry_new();

    archive_entry_set_pathname(member, name);
    archive_entry_set_mode(member, S_IFREG | 0644);
    archive_entry_set_size(member, (int64_t)strlen(text));
    if (archive_write_header(writer->tar, member) != ARCHIVE_OK ||
        archive_write_data(writer->tar, text, strlen(text)) < 0)
        return tar_failed(writer->tar, err);
    return 0;
}

/* The empty run keeps a file that is all holes from being taken for one with none. */
static int map_data(int fd, struct archive_entry *member, Error *err)
{
    Extent extent = {0};
    int found;

    while ((found = sparse_next(fd, (uint64_t)archive_entry_size(member), &extent, err)) > 0)
        archive_entry_sparse_add_entry(member, (int64_t)extent.start, (int64_t)(extent.end - extent.start));
    if (extent.end == 0 && archive_entry_size(member) > 0)
        archive_entry_sparse_add_entry(member, 0, 0);
    return found;
}

/* With no file it is a hole, for which libarchive wants as many bytes, and looks at none. */
static int write_run(const Writer *writer, int fd, Extent run, Error *err)
{
    for (uint64_t offset = run.start; offset < run.end; offset += PIECE_SIZE) {
        size_t size = MIN(run.end - offset, (uint64_t)PIECE_SIZE);

        if (fd >= 0) {
            if (interrupt_check(err) < 0 || file_read_at(fd, writer->piece, size, offset, err) < 0)
                return -1;
            checksum_add_data(writer->checksum, offset, (Bytes){writer->piece, size});
        }
        if (archive_write_data(writer->tar, writer->piece, size) < 0)
            return tar_failed(writer->tar, err);
    }
    return 0;
}

/* By the map in the header, since a second look at the file need not find the same holes. */
static int write_data(const Writer *writer, int fd, struct archive_entry *member, Error *err)
{
    uint64_t size = (uint64_t)archive_entry_size(member), done = 0;
    la_int64_t start, length;

    if (archive_entry_sparse_reset(member) == 0)
        return write_run(writer, fd, (Extent){0, size}, err);
    while (archive_entry_sparse_next(member, &start, &length) == ARCHIVE_OK) {
        Extent data = {(uint64_t)start, (uint64_t)(start + length)};

        if (write_run(writer, -1, (Extent){done, data.start}, err) < 0 || write_run(writer, fd, data, err) < 0)
            return -1;
        done = data.end;
    }
    return write_run(writer, -1, (Extent){done, size}, err);
}

static int write_member(const Writer *writer, const char *path, int fd, const struct stat *status, Error *err)
{
    AUTO(archive_entry_free) struct archive_entry *member = archive_entry_new();
    struct archive_entry *unused;

    archive_entry_copy_stat(member, status);
    archive_entry_set_pathname(member, path);
    archive_entry_set_perm(member, status->st_mode & ACCESSPERMS);
    archive_entry_set_uid(member, 0);
    archive_entry_set_gid(member, 0);
    /* Runtimes share their files with each other, and with the parts. */
    if (!text_after(path, DIR_STATE))
        archive_entry_linkify(writer->links, &member, &unused);

    bool has_data = S_ISREG(status->st_mode) && !archive_entry_hardlink(member);

    archive_entry_set_size(member, has_data ? status->st_size : 0);
    if (has_data && map_data(fd, member, err) < 0)
        return -1;
    checksum_add_member(writer->checksum, member);
    if (archive_write_header(writer->tar, member) < ARCHIVE_WARN)
        return tar_failed(writer->tar, err);
    return has_data ? write_data(writer, fd, member, err) : 0;
}

/* Adds a directory's entries to `paths`. Sockets are left out, and so are links, which Berth never makes. */
static int write_path(const Writer *writer, const char *path, Strings *paths, Error *err)
{
    AUTO_STRINGS Strings names = {0};
    AUTO_FD int fd = -1;
    struct stat status;

    if (lstat(path, &status) < 0)
        return errno == ENOENT ? 0 : error_system(err, "look at %s", path);
    if (S_ISLNK(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is a link, which a backup does not follow", path);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return 0;
    if ((fd = file_open_beneath(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, err)) < 0 ||
        write_member(writer, path, fd, &status, err) < 0 ||
        (S_ISDIR(status.st_mode) && directory_list(fd, ".", &names, err) < 0))
        return error_wrap(err, "%s", path);
    for (size_t i = 0; i < names.count; i++)
        strings_printf(paths, "%s/%s", path, names.items[i]);
    return 0;
}

int backup_write(int fd, const Strings *left_out, Error *err)
{
    AUTO(archive_free) struct archive *tar = archive_write_new();
    AUTO(archive_entry_linkresolver_free) struct archive_entry_linkresolver *links = archive_entry_linkresolver_new();
    AUTO(checksum_free) Checksum *checksum = checksum_new();
    AUTO(free) void *piece = allocate(PIECE_SIZE);
    AUTO_STRINGS Strings paths = {0};
    Writer writer = {tar, links, checksum, piece};

    archive_entry_linkresolver_set_strategy(links, ARCHIVE_FORMAT_TAR_PAX_RESTRICTED);
    if (archive_write_set_format_pax_restricted(tar) != ARCHIVE_OK ||
        archive_write_add_filter_zstd(tar) != ARCHIVE_OK ||
        archive_write_set_filter_option(tar, "zstd", "compression-level", "1") != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(tar, 1) != ARCHIVE_OK || archive_write_open_fd(tar, fd) != ARCHIVE_OK)
        return tar_failed(tar, err);
    if (write_note(&writer, MEMBER_VERSION, BACKUP_VERSION, err) < 0)
        return -1;
    strings_add_all(&paths, BACKUP_ROOTS);
    for (size_t i = 0; i < paths.count; i++) {
        if (!strings_contain(left_out, paths.items[i]) && write_path(&writer, paths.items[i], &paths, err) < 0)
            return -1;
    }
    if (write_note(&writer, MEMBER_CHECKSUM, checksum_finish(checksum).text, err) < 0)
        return -1;
    return archive_write_close(tar) == ARCHIVE_OK ? 0 : tar_failed(tar, err);
}
