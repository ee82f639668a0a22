/*
 * From a sandbox onto this machine. The guest chooses every name, link and mode, and may lie. So each name is checked
 * to be a single step, each step is taken from a directory's descriptor and follows no link, and no mode has more than
 * permissions. A file is written under another name and renamed once it is whole.
 */
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/client/copy.h"
#include "cli/client/interrupt.h"
#include "cli/listing.h"

#define DRAFT_PREFIX ".berth-"

enum {
    PIECE_TIMEOUT = 2 * 60 * 1000,
};

/* Where something goes: one name in a directory. */
typedef struct {
    int dir;
    const char *name;
} Place;

static int receive_contents(Client *client, int fd, Error *err)
{
    Bytes piece;
    int more;

    while ((more = http_read_body(&client->connection->reader, &piece, interruptible(PIECE_TIMEOUT), err)) > 0) {
        if (interruptible_write(fd, piece, err) < 0)
            return -1;
    }
    return more < 0 ? client_lost(client, err) : 0;
}

/* Only the start is retried: by the time of a second try, the rest might be that of another file. */
static int download_contents(const Remote *remote, const char *source, int fd, Error *err)
{
    AUTO(free) char *target = remote_file_target(remote, source);
    Retry retry = {0};

    while (client_send(remote->client, (HttpRequest){.method = "GET", .target = target}, err) < 0 ||
           client_receive_head(remote->client, err) < 0) {
        if (!client_retry(remote->client, &retry, err))
            return -1;
    }
    return receive_contents(remote->client, fd, err);
}

static int publish(const Id *draft, Place place, Error *err)
{
    if (renameat(place.dir, draft->text, place.dir, place.name) == 0)
        return 0;
    error_system(err, "put it in place");
    unlinkat(place.dir, draft->text, 0);
    return -1;
}

/* As with cp, a file that is replaced keeps its permissions. */
static int download_file(const Remote *remote, const char *source, mode_t mode, Place place, Error *err)
{
    Id draft = id_generate(DRAFT_PREFIX);
    struct stat old;
    bool replaces = fstatat(place.dir, place.name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
    AUTO_FD int fd = openat(place.dir, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : mode);

    if (fd < 0)
        return error_system(err, "create a file in the destination");
    if (download_contents(remote, source, fd, err) == 0) {
        if ((!replaces || (fchmod(fd, old.st_mode & ACCESSPERMS) == 0 && fsync(fd) == 0)) && close(fd_take(&fd)) == 0)
            return publish(&draft, place, err);
        error_system(err, "write");
    }
    unlinkat(place.dir, draft.text, 0);
    return -1;
}

static int download_link(const char *target, Place place, Error *err)
{
    Id draft = id_generate(DRAFT_PREFIX);

    if (symlinkat(target ? target : "", place.dir, draft.text) < 0)
        return error_system(err, "make the link");
    return publish(&draft, place, err);
}

static int enter_directory(Place place, mode_t mode, Error *err)
{
    if (mkdirat(place.dir, place.name, mode | S_IRWXU) < 0 && errno != EEXIST)
        return error_system(err, "make the directory");

    int fd = openat(place.dir, place.name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? error_system(err, "something else is in the way of the directory") : fd;
}

static bool is_one_step(const char *name)
{
    return name && *name && !strchr(name, '/') && !text_equal(name, ".") && !text_equal(name, "..");
}

static int failed_on(const char *source, Error *err)
{
    AUTO(free) char *shown = text_for_terminal(source);

    return error_wrap(err, "cannot download %.300s", shown);
}

static int download_entry(const Remote *remote, const char *source, const json_t *entry, Place place, int depth,
                          Error *err);

static int download_directory(const Remote *remote, const char *source, mode_t mode, Place place, int depth, Error *err)
{
    if (depth > TREE_DEPTH_MAX)
        return error_set(err, ERROR_TOO_LARGE, "directories are nested more than %d deep", TREE_DEPTH_MAX);

    AUTO(json_decref) json_t *listing = remote_call(remote, "list", source, err);
    AUTO_FD int dir = listing ? enter_directory(place, mode, err) : -1;
    const json_t *entry;
    size_t i;

    if (dir < 0)
        return failed_on(source, err);
    json_array_foreach (json_object_get(listing, "entries"), i, entry) {
        const char *name = json_get_text(entry, "name");

        if (!is_one_step(name)) {
            error_set(err, ERROR_PROTOCOL, "the sandbox lists a name that no file can have");
            return failed_on(source, err);
        }

        AUTO(free) char *path = text_printf("%s/%s", source, name);

        if (download_entry(remote, path, entry, (Place){dir, name}, depth + 1, err) < 0)
            return -1;
    }
    return 0;
}

static int download_entry(const Remote *remote, const char *source, const json_t *entry, Place place, int depth,
                          Error *err)
{
    mode_t mode = (mode_t)json_get_number(entry, "mode") & ACCESSPERMS;

    if (entry_is(entry, "directory"))
        return download_directory(remote, source, mode, place, depth, err);
    if (entry_is(entry, "symlink"))
        return download_link(json_get_text(entry, "symlink_target"), place, err) < 0 ? failed_on(source, err) : 0;
    if (entry_is(entry, "file") || depth == 0)
        return download_file(remote, source, mode, place, err) < 0 ? failed_on(source, err) : 0;

    AUTO(free) char *shown = text_for_terminal(source);

    log_warning("skipped %s, which is not a file, a directory or a link", shown);
    return 0;
}

static int download_into(const Remote *remote, const char *source, const json_t *entry, const char *directory,
                         const char *name, Error *err)
{
    AUTO_FD int dir = file_open(AT_FDCWD, directory, O_PATH | O_DIRECTORY, 0, err);

    return dir < 0 ? -1 : download_entry(remote, source, entry, (Place){dir, name}, 0, err);
}

/* A device or a pipe is written as it is. A link is not, since an earlier download may have put it there. */
static int download_to_special(const Remote *remote, const char *source, const char *destination, mode_t type,
                               Error *err)
{
    if (S_ISLNK(type))
        return error_set(err, ERROR_INVALID, "%s is a symbolic link: name what it points to", destination);

    AUTO_FD int fd = file_open(AT_FDCWD, destination, O_WRONLY | O_NOFOLLOW, 0, err);

    return fd < 0 ? -1 : download_contents(remote, source, fd, err);
}

/* 0 if nothing is there. A slash at the end would make lstat follow a link. */
static mode_t type_at(const char *path)
{
    AUTO(free) char *bare = text_duplicate(path);
    struct stat status;

    while (path_ends_in_slash(bare) && bare[1])
        bare[strlen(bare) - 1] = '\0';
    return lstat(bare, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

int download(const Remote *remote, const char *source, const char *destination, Error *err)
{
    if (text_equal(destination, "-"))
        return download_contents(remote, source, STDOUT_FILENO, err);

    AUTO(json_decref) json_t *entry = remote_stat(remote, source, err);
    mode_t type = type_at(destination);

    if (!entry)
        return -1;
    if (S_ISDIR(type)) {
        AUTO(free) char *name = copy_name(source);

        return download_into(remote, source, entry, destination, name, err);
    }
    if (type && !S_ISREG(type))
        return download_to_special(remote, source, destination, type, err);
    if (path_ends_in_slash(destination) && !entry_is(entry, "directory"))
        return error_set(err, ERROR_INVALID, "there is no directory %s", destination);

    AUTO(free) char *name = copy_name(destination), *parent = text_duplicate(destination);

    return download_into(remote, source, entry, dirname(parent), name, err);
}
