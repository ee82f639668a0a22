#include "base/file.h"

#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/text.h"
#include "base/wait.h"

enum {
    READ_SIZE = 64 * 1024,
    TREE_DEPTH_MAX = 1024,
};

int file_open(int dir, const char *path, int flags, mode_t mode, Error *err)
{
    int fd = openat(dir, path, flags | O_CLOEXEC | O_NOCTTY, mode);

    return fd < 0 ? error_system(err, "open %s", path) : fd;
}

int directory_open(int dir, const char *path, Error *err)
{
    return file_open(dir, path, O_RDONLY | O_DIRECTORY, 0, err);
}

int file_open_beneath(int dir, const char *path, int flags, Error *err)
{
    struct open_how how = {.flags = (uint64_t)(flags | O_CLOEXEC), .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    int fd = (int)syscall(SYS_openat2, dir, path, &how, sizeof how);

    return fd < 0 ? error_system(err, "open %s", path) : fd;
}

bool file_exists(int dir, const char *path)
{
    struct stat status;

    return fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

int file_read(int dir, const char *path, size_t limit, Buffer *contents, Error *err)
{
    AUTO_FD int fd = file_open(dir, path, O_RDONLY, 0, err);

    if (fd < 0)
        return -1;
    for (size_t total = 0; total <= limit;) {
        ssize_t length = io_read(fd, buffer_reserve(contents, READ_SIZE), READ_SIZE, WAIT_FOREVER, err);

        if (length <= 0)
            return length < 0 ? error_wrap(err, "%s", path) : 0;
        contents->size += (size_t)length;
        total += (size_t)length;
    }
    return error_set(err, ERROR_TOO_LARGE, "%s is larger than %zu bytes", path, limit);
}

int file_read_text(int dir, const char *path, char *text, size_t size, Error *err)
{
    AUTO_FD int fd = file_open(dir, path, O_RDONLY, 0, err);

    if (fd < 0)
        return -1;

    ssize_t length = read(fd, text, size - 1);

    if (length < 0)
        return error_system(err, "read %s", path);
    text[length - (length > 0 && text[length - 1] == '\n')] = '\0';
    return 0;
}

int file_write_text(int dir, const char *path, Error *err, const char *format, ...)
{
    AUTO_FD int fd = file_open(dir, path, O_WRONLY, 0, err);
    char text[256];
    va_list arguments;

    if (fd < 0)
        return -1;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return write(fd, text, strlen(text)) < 0 ? error_system(err, "write \"%s\" to %s", text, path) : 0;
}

/* Gives the descriptor of the new file. */
static int create_with(int dir, const char *path, Bytes contents, mode_t mode, Error *err)
{
    AUTO_FD int fd = file_open(dir, path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, mode, err);

    if (fd < 0)
        return -1;
    if (file_write_at(fd, contents, 0, err) < 0)
        return error_wrap(err, "%s", path);
    return fd_take(&fd);
}

int file_create(int dir, const char *path, Bytes contents, mode_t mode, Error *err)
{
    AUTO_FD int fd = create_with(dir, path, contents, mode, err);

    return fd < 0 ? -1 : 0;
}

int file_replace(int dir, const char *path, Bytes contents, mode_t mode, Error *err)
{
    AUTO(free) char *draft = text_printf("%s.%ld.new", path, syscall(SYS_gettid));
    AUTO_FD int fd = create_with(dir, draft, contents, mode, err);

    if (fd >= 0) {
        if (fsync(fd) == 0 && renameat(dir, draft, dir, path) == 0)
            return 0;
        error_system(err, "write %s", path);
    }
    unlinkat(dir, draft, 0);
    return -1;
}

int file_read_at(int fd, void *data, size_t size, uint64_t offset, Error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t length = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));

        if (length <= 0)
            return error_errnum(err, length < 0 ? errno : ENODATA, "read");
        done += (size_t)length;
    }
    return 0;
}

int file_write_at(int fd, Bytes bytes, uint64_t offset, Error *err)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t length = pwrite(fd, (const char *)bytes.data + done, bytes.size - done, (off_t)(offset + done));

        if (length < 0)
            return error_system(err, "write");
        done += (size_t)length;
    }
    return 0;
}

int directory_make(int dir, const char *path, mode_t mode, Error *err)
{
    struct stat status;

    if (mkdirat(dir, path, mode) == 0)
        return 0;

    int failure = errno;

    if (fstatat(dir, path, &status, 0) == 0 && S_ISDIR(status.st_mode))
        return 0;
    return error_errnum(err, failure, "make directory %s", path);
}

int directory_make_parents(int dir, const char *path, mode_t mode, Error *err)
{
    AUTO(free) char *copy = text_duplicate(path);

    for (char *slash = strchr(copy + (*copy == '/'), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (directory_make(dir, copy, mode, err) < 0)
            return -1;
        *slash = '/';
    }
    return 0;
}

int directory_make_all(int dir, const char *path, mode_t mode, Error *err)
{
    return directory_make_parents(dir, path, mode, err) < 0 ? -1 : directory_make(dir, path, mode, err);
}

int directory_list(int dir, const char *path, Strings *names, Error *err)
{
    AUTO_FD int fd = directory_open(dir, path, err);

    if (fd < 0)
        return -1;

    AUTO(closedir) DIR *stream = fdopendir(fd);

    if (!stream)
        return error_system(err, "list %s", path);
    fd_take(&fd);
    for (;;) {
        errno = 0;

        const struct dirent *entry = readdir(stream);

        if (!entry)
            break;
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            strings_add(names, entry->d_name);
    }
    if (errno)
        return error_system(err, "list %s", path);
    strings_sort(names);
    return 0;
}

static int remove_below(int dir, const char *path, int depth, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (unlinkat(dir, path, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return error_system(err, "remove %s", path);
    /* This also fails for a mount point and for a directory that is not ours to remove, before anything is lost. */
    if (unlinkat(dir, path, AT_REMOVEDIR) == 0)
        return 0;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return error_system(err, "remove %s", path);
    if (depth == TREE_DEPTH_MAX)
        return error_errnum(err, ELOOP, "remove %s", path);

    AUTO_FD int inner = file_open(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, err);

    if (inner < 0 || directory_list(inner, ".", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        if (remove_below(inner, names.items[i], depth + 1, err) < 0)
            return -1;
    }
    return unlinkat(dir, path, AT_REMOVEDIR) < 0 && errno != ENOENT ? error_system(err, "remove %s", path) : 0;
}

int tree_remove(int dir, const char *path, Error *err)
{
    AUTO(free) char *copy = text_duplicate(path);

    /* A trailing slash would make the kernel follow a link, and ".." names a directory that cannot then be removed. */
    for (size_t length = strlen(copy); length > 1 && copy[length - 1] == '/'; length--)
        copy[length - 1] = '\0';

    const char *slash = strrchr(copy, '/');

    if (text_equal(slash ? slash + 1 : copy, ".."))
        return error_errnum(err, EINVAL, "remove %s", path);
    return remove_below(dir, copy, 0, err);
}
