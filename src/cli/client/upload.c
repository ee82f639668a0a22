/* From this machine into a sandbox. A file that is cut short is never finished, so the sandbox keeps its old one. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/client/arguments.h"
#include "cli/client/copy.h"
#include "cli/client/execution.h"
#include "cli/client/interrupt.h"

enum {
    PIECE_SIZE = 256 * 1024,
    SEND_TIMEOUT = 2 * 60 * 1000,
};

static int send_contents(Client *client, int fd, bool *has_read, Error *err)
{
    AUTO(free) void *piece = reallocate(NULL, PIECE_SIZE, 1);

    for (ssize_t length = 1; length > 0;) {
        if ((length = interruptible_read(fd, piece, PIECE_SIZE, err)) < 0)
            return -1;
        *has_read = true;
        /* A server that stops reading has said why, or reading its answer shows that it has gone. */
        if (http_client_send_chunk(client->connection, (Bytes){piece, (size_t)length}, interruptible(SEND_TIMEOUT),
                                   err) < 0)
            return err->kind == ERROR_CLOSED && client_receive_head(client, err) < 0 ? -1 : client_lost(client, err);
    }
    return client_discard(client_receive_json(client, err));
}

/* What is not a file, such as a pipe, has no mode worth keeping, and cannot be sent twice. */
static int upload_contents(const Remote *remote, int fd, const char *destination, Error *err)
{
    AUTO(free) char *file = remote_file_target(remote, destination);
    struct stat status;
    bool is_file = fd != STDIN_FILENO && fstat(fd, &status) == 0 && S_ISREG(status.st_mode), has_read = false;
    AUTO(free) char *target = is_file ? text_printf("%s&mode=%o", file, status.st_mode & ACCESSPERMS) : TAKE(file);
    Retry retry = {0};

    do {
        if (client_send(remote->client, (HttpRequest){"PUT", target, .is_chunked = true}, err) == 0 &&
            send_contents(remote->client, fd, &has_read, err) == 0)
            return 0;
    } while ((!has_read || (is_file && lseek(fd, 0, SEEK_SET) == 0)) && client_retry(remote->client, &retry, err));
    return error_wrap(err, "cannot upload to %s", destination);
}

/* The API has no verb for this, so the sandbox's own ln does it. */
static int upload_link(const Remote *remote, const char *source, const char *destination, Error *err)
{
    char target[PATH_MAX] = {0};

    if (readlink(source, target, sizeof target - 1) < 0)
        return error_system(err, "read the link %s", source);

    const char *below_home = text_after(destination, "~/");
    AUTO(json_decref)
    json_t *spec = json_pack("{s[sssss] ss*}", "command", "ln", "-sfT", "--", target,
                             below_home ? below_home : destination, "user", remote->user);

    if (!spec)
        return error_set(err, ERROR_INVALID, "the link %s is not UTF-8", source);

    int status = execute(remote->client, &remote->sandbox, spec, err);

    return status > 0 ? error_set(err, ERROR_INVALID, "cannot make the link %s", destination) : status;
}

static int upload_directory(const Remote *remote, const char *source, const char *destination, int depth, Error *err);

static int upload_entry(const Remote *remote, const char *source, const char *destination, int depth, Error *err)
{
    struct stat status;

    if (lstat(source, &status) < 0)
        return error_system(err, "stat %s", source);
    if (S_ISDIR(status.st_mode))
        return upload_directory(remote, source, destination, depth + 1, err);
    if (S_ISLNK(status.st_mode))
        return upload_link(remote, source, destination, err);
    if (!S_ISREG(status.st_mode)) {
        log_warning("skipped %s, which is not a file, a directory or a link", source);
        return 0;
    }

    AUTO_FD int fd = file_open(AT_FDCWD, source, O_RDONLY | O_NOFOLLOW, 0, err);

    return fd < 0 ? -1 : upload_contents(remote, fd, destination, err);
}

static int upload_directory(const Remote *remote, const char *source, const char *destination, int depth, Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (depth > TREE_DEPTH_MAX)
        return error_set(err, ERROR_TOO_LARGE, "directories are nested more than %d deep", TREE_DEPTH_MAX);
    if (directory_list(AT_FDCWD, source, &names, err) < 0 ||
        client_discard(remote_call(remote, "mkdir", destination, err)) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        AUTO(free) char *from = text_printf("%s/%s", source, names.items[i]);
        AUTO(free) char *to = text_printf("%s/%s", destination, names.items[i]);

        if (upload_entry(remote, from, to, depth, err) < 0)
            return -1;
    }
    return 0;
}

int upload(const Remote *remote, const char *source, const char *destination, Error *err)
{
    AUTO(json_decref) json_t *existing = remote_stat(remote, destination, err);
    bool goes_inside = entry_is(existing, "directory") || path_ends_in_slash(destination);

    if (!existing && err->kind != ERROR_NOT_FOUND)
        return -1;
    if (text_equal(source, "-"))
        return goes_inside ? error_set(err, ERROR_INVALID, "%s is a directory: name the file to write", destination)
                           : upload_contents(remote, STDIN_FILENO, destination, err);

    AUTO(free) char *name = copy_name(source);
    AUTO(free)
    char *path =
        goes_inside && !text_equal(name, ".") ? text_printf("%s/%s", destination, name) : text_duplicate(destination);
    AUTO_FD int fd = file_open(AT_FDCWD, source, O_RDONLY, 0, err);
    struct stat status;

    if (fd < 0)
        return -1;
    return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode) ? upload_directory(remote, source, path, 0, err)
                                                              : upload_contents(remote, fd, path, err);
}
