#include "runtime/part.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/wait.h"

#define FILE_DIGEST "digest"
#define FILE_ORIGIN "origin"

int part_begin(Error *err)
{
    AUTO_STRINGS Strings names = {0};

    if (directory_list(AT_FDCWD, DIR_SCRATCH, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        if (tree_remove(AT_FDCWD, layout_path(DIR_SCRATCH, names.items[i], NULL).text, err) < 0)
            return -1;
    }
    return directory_make(AT_FDCWD, SCRATCH_PART, 0755, err);
}

int directory_digest(const char *directory, DigestText *digest, Error *err)
{
    AUTO_FD int dir = directory_open(AT_FDCWD, directory, err);
    AUTO_STRINGS Strings names = {0};
    AUTO_BUFFER Buffer summary = {0};

    if (dir < 0 || directory_list(dir, ".", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++) {
        Digest file;

        if (digest_of_file(dir, names.items[i], &file, err) < 0)
            return -1;
        buffer_printf(&summary, "%s %s\n", digest_text(file).text, names.items[i]);
    }
    *digest = digest_text(digest_of(buffer_bytes(&summary)));
    return 0;
}

int part_commit(const char *name, Error *err)
{
    Path path = layout_path(DIR_PARTS, name, NULL);
    AUTO_FD int dir = directory_open(AT_FDCWD, SCRATCH_PART, err);
    DigestText digest;

    if (dir < 0 || directory_digest(SCRATCH_PART, &digest, err) < 0 ||
        file_create(dir, FILE_DIGEST, bytes_of_text(digest.text), 0644, err) < 0)
        return -1;
    if (syncfs(dir) < 0 ||
        renameat2(AT_FDCWD, SCRATCH_PART, AT_FDCWD, path.text, part_exists(name) ? RENAME_EXCHANGE : 0) < 0)
        return error_system(err, "install %s", path.text);
    return part_begin(err);
}

bool part_exists(const char *name)
{
    return file_exists(AT_FDCWD, layout_path(DIR_PARTS, name, NULL).text);
}

int part_digest(const char *name, DigestText *digest, Error *err)
{
    if (!part_exists(name))
        return error_set(err, ERROR_PRECONDITION, "%s is not installed (berth setup)", name);
    return file_read_text(AT_FDCWD, layout_path(DIR_PARTS, name, FILE_DIGEST).text, digest->text, sizeof digest->text,
                          err);
}

int part_note_origin(const char *name, const char *origin, Error *err)
{
    AUTO_FD int dir = directory_open(AT_FDCWD, layout_path(DIR_PARTS, name, NULL).text, err);

    return dir < 0 ? -1 : file_replace(dir, FILE_ORIGIN, bytes_of_text(origin), 0644, err);
}

char *part_origin(const char *name)
{
    AUTO_BUFFER Buffer origin = {0};
    Error absent;

    if (file_read(AT_FDCWD, layout_path(DIR_PARTS, name, FILE_ORIGIN).text, MIB, &origin, &absent) < 0)
        return NULL;
    return text_duplicate(buffer_text(&origin));
}

int part_add_file(const char *tree, const char *path, const char *name, Error *err)
{
    struct open_how how = {.flags = O_RDONLY | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    AUTO_FD int root = directory_open(AT_FDCWD, tree, err), from = -1, to = -1;
    AUTO(free) void *block = allocate(MIB);
    ssize_t length;

    if (root < 0)
        return -1;
    if ((from = (int)syscall(SYS_openat2, root, path, &how, sizeof how)) < 0)
        return error_system(err, "open %s", path);
    if ((to = file_open(AT_FDCWD, layout_path(SCRATCH_PART, name, NULL).text, O_WRONLY | O_CREAT | O_TRUNC, 0755,
                        err)) < 0)
        return -1;
    while ((length = io_read(from, block, MIB, WAIT_FOREVER, err)) > 0) {
        if (io_write(to, (Bytes){block, (size_t)length}, WAIT_FOREVER, err) < 0)
            return error_wrap(err, "copy %s", path);
    }
    return length < 0 ? error_wrap(err, "copy %s", path) : 0;
}

/* A line is "name => /path (address)", or for the loader "/path (address)". */
int part_add_libraries(const char *tree, char *listing, Error *err)
{
    char *position;

    for (char *line = strtok_r(listing, "\n", &position); line; line = strtok_r(NULL, "\n", &position)) {
        char *path = strchr(line, '/');

        if (strstr(line, "not found"))
            return error_set(err, ERROR_PRECONDITION, "a library is missing: %s", text_trim(line));
        if (!path)
            continue;
        path[strcspn(path, " ")] = '\0';
        if (part_add_file(tree, path, basename(path), err) < 0)
            return -1;
    }
    return 0;
}
