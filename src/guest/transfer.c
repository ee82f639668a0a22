#include "guest/transfer.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/socket.h"
#include "base/text.h"
#include "guest/account.h"
#include "guest/details.h"
#include "guest/files.h"
#include "guest/once.h"

/* Opens without waiting, and only a regular file: a FIFO or a device could hold the request for ever. */
static int open_regular(const char *path, int flags, struct stat *status, Error *err)
{
    AUTO_FD int fd = file_open(AT_FDCWD, path, flags | O_NONBLOCK, 0644, err);

    if (fd < 0)
        return -1;
    if (fstat(fd, status) < 0)
        return error_system(err, "stat %s", path);
    if (!S_ISREG(status->st_mode))
        return error_set(err, ERROR_INVALID, "%s is %s", path,
                         S_ISDIR(status->st_mode) ? "a directory" : "not a regular file");
    return fd_take(&fd);
}

/* Through the pipe the file's pages reach the socket uncopied. Not every file allows that. Gives the size, or -1. */
static ssize_t send_piece(const Request *request, int fd, off_t offset, size_t most, const Descriptors *pipe,
                          Error *err)
{
    ssize_t size = pipe->count ? splice(fd, &(off_t){offset}, pipe->fds[1], NULL, most, SPLICE_F_NONBLOCK) : -1;
    AUTO_FRAME Frame frame = {.type = FRAME_DATA};

    if (size > 0)
        return frame_send_piped(request->fd, FRAME_DATA, FIELD_DATA, pipe->fds[0], (size_t)size, WAIT_FOREVER, err) < 0
                   ? -1
                   : size;
    if ((size = frame_put_file(&frame, FIELD_DATA, fd, most, offset)) < 0)
        return error_system(err, "read");
    return size > 0 && request_send(request, &frame, err) < 0 ? -1 : size;
}

/* To the end of the file, not to its size: files in /proc have none. */
static int send_contents(const Request *request, int fd, off_t offset, uint64_t left, bool is_large, Error *err)
{
    AUTO_DESCRIPTORS Descriptors pipe = {0};
    ssize_t size = 0;

    if (is_large && pipe2(pipe.fds, O_CLOEXEC) == 0) {
        pipe.count = 2;
        fcntl(pipe.fds[1], F_SETPIPE_SZ, WIRE_DATA_MAX);
    }
    while (left > 0 && (size = send_piece(request, fd, offset, MIN(left, WIRE_DATA_MAX), &pipe, err)) > 0) {
        offset += size;
        left -= (uint64_t)size;
    }
    return size < 0 ? -1 : 0;
}

int handle_read(Request *request, Error *err)
{
    const Frame *frame = &request->frame;
    uint64_t left = frame_has(frame, FIELD_SIZE) ? frame_number(frame, FIELD_SIZE) : UINT64_MAX;
    off_t offset = (off_t)frame_number(frame, FIELD_OFFSET);
    Account account;
    struct stat status;
    AUTO(free) char *path = account_enter(request, &account, err);
    AUTO_FD int fd = path ? open_regular(path, O_RDONLY, &status, err) : -1;
    AUTO_FRAME Frame out = {.type = FRAME_OK};

    if (fd < 0)
        return -1;
    entry_describe(path, &status, &out);
    if (request_send(request, &out, err) < 0)
        return -1;
    if (send_contents(request, fd, offset, left, status.st_size > WIRE_DATA_MAX, err) < 0)
        return error_wrap(err, "%s", path);
    request->reply.type = FRAME_END;
    return 0;
}

/* What the agent writes to a file in memory is not counted against the workload, and must not use up its own reserve.
 */
static int check_room(int fd, Error *err)
{
    enum {
        AVAILABLE_KIB_MIN = 24 * 1024
    };
    struct statfs system;
    uint64_t available;
    char text[256];

    if (fstatfs(fd, &system) < 0 || (system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC) ||
        file_read_text(AT_FDCWD, "/proc/meminfo", text, sizeof text, err) < 0 ||
        !text_find_number(text, "MemAvailable:", &available))
        return 0;
    return available < AVAILABLE_KIB_MIN ? error_errnum(err, ENOSPC, "write to memory") : 0;
}

/* Tells the host to send, and writes what it sends. With no file the data is dropped. */
static int receive_contents(const Request *request, int fd, uint64_t *size, Error *err)
{
    AUTO_FRAME Frame frame = {.type = FRAME_OK};

    if (request_send(request, &frame, err) < 0)
        return -1;
    while (frame_receive(request->fd, &frame, WAIT_FOREVER, err) == 0) {
        Bytes data = frame_bytes(&frame, FIELD_DATA);

        if (frame.type == FRAME_END)
            return 0;
        if (fd >= 0 && (check_room(fd, err) < 0 || io_write(fd, data, request_wait(request), err) < 0))
            return -1;
        *size += data.size;
    }
    return -1;
}

static int drop_contents(Request *request, Error *err)
{
    return receive_contents(request, -1, &(uint64_t){0}, err);
}

/* The name of the file that a symbolic link leads to. A link in /proc can lead to a file that has none here. */
static char *follow_link(const char *path)
{
    AUTO(free) char *target = realpath(path, NULL);
    struct stat reached, named;
    bool is_same = target && stat(path, &reached) == 0 && lstat(target, &named) == 0 &&
                   reached.st_dev == named.st_dev && reached.st_ino == named.st_ino;

    return text_duplicate(is_same ? target : path);
}

/*
 * An unnamed file that can take the path's place once it is whole, so that a failed upload loses nothing. There is none
 * where the swap would lose something itself: another name for the file, its owner or its extended attributes.
 */
static int open_draft(const char *path)
{
    AUTO(free) char *parent = path_parent(path);
    struct stat old;
    bool exists = lstat(path, &old) == 0;

    if (exists ? !path_is_plain_file(path) || old.st_nlink != 1 || faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0 ||
                     llistxattr(path, NULL, 0) > 0
               : errno != ENOENT)
        return -1;

    AUTO_FD int fd = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0644);

    if (fd >= 0 && exists && (fchown(fd, old.st_uid, old.st_gid) < 0 || fchmod(fd, old.st_mode & 0777) < 0))
        return -1;
    return fd_take(&fd);
}

static int publish_draft(int fd, const char *path, Error *err)
{
    if (linkat(fd, "", AT_FDCWD, path, AT_EMPTY_PATH) == 0)
        return 0;
    if (errno != EEXIST)
        return error_system(err, "create %s", path);

    AUTO(free) char *parent = path_parent(path);
    AUTO(free) char *draft = path_join(parent, id_generate(DRAFT_PREFIX).text);

    if (linkat(fd, "", AT_FDCWD, draft, AT_EMPTY_PATH) == 0 && rename(draft, path) == 0)
        return 0;
    error_system(err, "replace %s", path);
    unlink(draft);
    return -1;
}

/* The files of /proc and /sys take writes, but no other owner. */
static int take_over(int fd, const Account *account, Error *err)
{
    return fchown(fd, account->uid, account->gid) < 0 && errno != EPERM ? error_system(err, "change the owner") : 0;
}

static int write_file(Request *request, Error *err)
{
    const Frame *frame = &request->frame;
    bool append = frame_number(frame, FIELD_APPEND), is_privileged = frame_number(frame, FIELD_PRIVILEGED);
    uint64_t size = 0;
    Account account;
    struct stat before;
    AUTO(free) char *path = account_enter(request, &account, err);

    if (!path || (frame_number(frame, FIELD_PARENTS) && directory_make_parents(AT_FDCWD, path, 0755, err) < 0))
        return -1;

    AUTO(free) char *target = follow_link(path);
    /* Those who write this way expect a watch to show a new file being written. It has nothing to lose. */
    bool shows_new = is_privileged && lstat(target, &before) < 0;
    AUTO_FD int fd = append || shows_new ? -1 : open_draft(target);
    bool is_draft = fd >= 0;

    if (!is_draft && (fd = open_regular(path, O_WRONLY | O_CREAT | (append ? O_APPEND : O_TRUNC), &before, err)) < 0)
        return -1;
    if ((is_privileged && (take_over(fd, &account, err) < 0 || details_replace_metadata(fd, frame, err) < 0)) ||
        receive_contents(request, fd, &size, err) < 0) {
        if (shows_new)
            unlink(target);
        /* Half an append would be there twice after a retry. */
        if (append && ftruncate(fd, before.st_size) < 0)
            error_system(err, "undo half an append");
        return error_wrap(err, "%s", path);
    }
    if (frame_has(frame, FIELD_MODE) && fchmod(fd, (mode_t)frame_number(frame, FIELD_MODE)) < 0)
        return error_system(err, "set the mode of %s", path);
    frame_put_number(&request->reply, FIELD_SIZE, size);
    frame_put_text(&request->reply, FIELD_PATH, path);
    return is_draft ? publish_draft(fd, target, err) : 0;
}

int handle_write(Request *request, Error *err)
{
    return handle_once(request, write_file, drop_contents, err);
}
