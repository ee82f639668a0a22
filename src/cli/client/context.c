#include "cli/client/context.h"

#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/client/interrupt.h"

enum {
    DEPTH_MAX = 256,
    BLOCK_SIZE = 64 * 1024,
};

typedef struct {
    int root;
    const Ignore *ignore;
    struct archive *tar;
} Packing;

DEFINE_AUTO(struct archive, archive_free)
DEFINE_AUTO(struct archive_entry, archive_entry_free)

static int tar_failed(struct archive *tar, Error *err)
{
    return error_errnum(err, archive_errno(tar), "write the context to a temporary file (TMPDIR)");
}

static int pack_contents(const Packing *packing, const char *path, uint64_t size, Error *err)
{
    AUTO_FD int fd = file_open(packing->root, path, O_RDONLY | O_NOFOLLOW, 0, err);
    AUTO(free) void *block = reallocate(NULL, BLOCK_SIZE, 1);

    for (uint64_t done = 0; fd >= 0 && done < size; done += BLOCK_SIZE) {
        size_t length = MIN(size - done, BLOCK_SIZE);

        if (interrupt_check(err) < 0 || file_read_at(fd, block, length, done, err) < 0)
            return error_wrap(err, "%s", path);
        if (archive_write_data(packing->tar, block, length) < 0)
            return tar_failed(packing->tar, err);
    }
    return MIN(fd, 0);
}

static int pack_entry(const Packing *packing, const char *path, const struct stat *status, Error *err)
{
    AUTO(archive_entry_free) struct archive_entry *entry = archive_entry_new();
    char target[PATH_MAX] = {0};

    /* Sockets, pipes and devices are not files of a project. */
    if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode) && !S_ISLNK(status->st_mode))
        return 0;
    if (S_ISLNK(status->st_mode) && readlinkat(packing->root, path, target, sizeof target - 1) < 0)
        return error_system(err, "read the link %s", path);
    archive_entry_set_pathname(entry, path);
    archive_entry_set_mode(entry, status->st_mode);
    archive_entry_set_mtime(entry, status->st_mtim.tv_sec, 0);
    archive_entry_set_size(entry, S_ISREG(status->st_mode) ? status->st_size : 0);
    if (*target)
        archive_entry_set_symlink(entry, target);
    if (archive_write_header(packing->tar, entry) < ARCHIVE_WARN)
        return tar_failed(packing->tar, err);
    return S_ISREG(status->st_mode) ? pack_contents(packing, path, (uint64_t)status->st_size, err) : 0;
}

static int pack_below(const Packing *packing, const char *directory, int depth, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (depth > DEPTH_MAX)
        return error_set(err, ERROR_TOO_LARGE, "directories are nested more than %d deep", DEPTH_MAX);
    if (interrupt_check(err) < 0 || directory_list(packing->root, depth ? directory : ".", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *path = text_printf("%s%s%s", directory, depth ? "/" : "", names.items[i]);
        bool is_ignored = ignore_matches(packing->ignore, path);
        struct stat status;

        if (is_ignored && !ignore_may_keep_below(packing->ignore, path))
            continue;
        if (fstatat(packing->root, path, &status, AT_SYMLINK_NOFOLLOW) < 0)
            return error_system(err, "stat %s", path);
        if ((!is_ignored && pack_entry(packing, path, &status, err) < 0) ||
            (S_ISDIR(status.st_mode) && pack_below(packing, path, depth + 1, err) < 0))
            return -1;
    }
    return 0;
}

int context_pack(const char *directory, const Ignore *ignore, Error *err)
{
    const char *temporary = getenv("TMPDIR");
    AUTO_FD int root = directory_open(AT_FDCWD, directory, err);
    AUTO_FD int fd =
        root < 0 ? -1
                 : file_open(AT_FDCWD, temporary && *temporary ? temporary : "/var/tmp", O_TMPFILE | O_RDWR, 0600, err);
    AUTO(archive_free) struct archive *tar = archive_write_new();

    if (fd < 0)
        return -1;
    /* Names are bytes, whatever the locale. */
    archive_write_set_format_pax_restricted(tar);
    archive_write_set_options(tar, "hdrcharset=BINARY");
    if (archive_write_open_fd(tar, fd) != ARCHIVE_OK)
        return tar_failed(tar, err);
    if (pack_below(&(Packing){root, ignore, tar}, "", 0, err) < 0)
        return error_wrap(err, "cannot pack %s", directory);
    if (archive_write_close(tar) != ARCHIVE_OK)
        return tar_failed(tar, err);
    return lseek(fd, 0, SEEK_SET) < 0 ? error_system(err, "rewind the context") : fd_take(&fd);
}
