/* Root unpacks this, so it makes only plain files and directories, below the names that a backup has. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"
#include "cli/backup/format.h"

enum {
    BLOCK_SIZE = 1024 * 1024,
};

typedef struct {
    struct archive *tar;
    Checksum *checksum;
    int directory;
} Reader;

static int damaged(const char *how, Error *err)
{
    return error_set(err, ERROR_INVALID, "the backup is damaged or cut short: %s", how ? how : "it cannot be read");
}

static DigestText read_note(const Reader *reader)
{
    DigestText note = {0};

    archive_read_data(reader->tar, note.text, sizeof note.text - 1);
    return note;
}

static bool belongs(const char *path)
{
    AUTO(free) char *root = text_printf("%.*s", (int)strcspn(path, "/"), path), *whole = text_printf("%s/", path);

    return text_index(BACKUP_ROOTS, root) >= 0 && !strstr(whole, "/../");
}

static int read_data(const Reader *reader, int fd, int64_t size, Error *err)
{
    Bytes piece;
    la_int64_t offset;
    int result;

    while ((result = archive_read_data_block(reader->tar, &piece.data, &piece.size, &offset)) == ARCHIVE_OK) {
        checksum_add_data(reader->checksum, (uint64_t)offset, piece);
        if (file_write_at(fd, piece, (uint64_t)offset, err) < 0)
            return -1;
    }
    if (result != ARCHIVE_EOF)
        return damaged(archive_error_string(reader->tar), err);
    return ftruncate(fd, size) < 0 ? error_system(err, "set a file's size") : 0;
}

/* Gives a descriptor of it. */
static int create_member(const Reader *reader, struct archive_entry *member, Error *err)
{
    const char *path = archive_entry_pathname(member);

    if (archive_entry_filetype(member) == AE_IFDIR)
        return directory_make(reader->directory, path, 0700, err) < 0 ? -1
                                                                      : directory_open(reader->directory, path, err);

    AUTO_FD int fd = file_open(reader->directory, path, O_WRONLY | O_CREAT | O_EXCL, 0600, err);

    return fd < 0 || read_data(reader, fd, archive_entry_size(member), err) < 0 ? -1 : fd_take(&fd);
}

static int read_member(const Reader *reader, struct archive_entry *member, Error *err)
{
    const char *path = archive_entry_pathname(member), *twin = archive_entry_hardlink(member);
    mode_t type = archive_entry_filetype(member);

    if (!path || !belongs(path) ||
        (twin ? !belongs(twin) || text_after(twin, DIR_STATE) || text_after(path, DIR_STATE)
              : type != AE_IFREG && type != AE_IFDIR))
        return error_set(err, ERROR_INVALID, "the backup has \"%.200s\", which Berth does not put in one",
                         path ? path : "");
    checksum_add_member(reader->checksum, member);
    if (twin)
        return linkat(reader->directory, twin, reader->directory, path, 0) < 0 ? error_system(err, "link %s", path) : 0;

    AUTO_FD int fd = create_member(reader, member, err);
    uid_t owner = text_after(path, DIR_STATE) ? UID_SERVER : 0;

    if (fd < 0)
        return -1;
    if (fchown(fd, owner, owner) < 0 || fchmod(fd, archive_entry_perm(member) & ACCESSPERMS) < 0)
        return error_system(err, "set the owner and mode of %s", path);
    return 0;
}

static int read_version(const Reader *reader, int fd, Error *err)
{
    struct archive_entry *member;

    archive_read_support_filter_zstd(reader->tar);
    archive_read_support_format_tar(reader->tar);
    if (archive_read_open_fd(reader->tar, fd, BLOCK_SIZE) != ARCHIVE_OK ||
        archive_read_next_header(reader->tar, &member) != ARCHIVE_OK ||
        !text_equal(archive_entry_pathname(member), MEMBER_VERSION))
        return error_set(err, ERROR_INVALID, "this is not a file that \"berth backup\" made");
    if (!text_equal(read_note(reader).text, BACKUP_VERSION))
        return error_set(err, ERROR_INVALID, "the backup is of a later version of Berth");
    return 0;
}

int backup_read(int fd, int directory, Error *err)
{
    AUTO(archive_free) struct archive *tar = archive_read_new();
    AUTO(checksum_free) Checksum *checksum = checksum_new();
    Reader reader = {tar, checksum, directory};
    struct archive_entry *member;

    if (read_version(&reader, fd, err) < 0)
        return -1;
    while (archive_read_next_header(tar, &member) == ARCHIVE_OK) {
        if (text_equal(archive_entry_pathname(member), MEMBER_CHECKSUM))
            return text_equal(read_note(&reader).text, checksum_finish(checksum).text)
                       ? 0
                       : damaged("its checksum is wrong", err);
        if (read_member(&reader, member, err) < 0)
            return -1;
    }
    return damaged(archive_error_string(tar), err);
}
