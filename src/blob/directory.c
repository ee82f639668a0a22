/* A blob is the file FOLDER/<its first two characters>/NAME, which keeps directories small. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/layout.h"
#include "base/text.h"
#include "blob/driver.h"

typedef struct {
    BlobStore base;
    int root;
} DirectoryStore;

static int root_of(const BlobStore *store)
{
    return ((const DirectoryStore *)store)->root;
}

static Path shard_of(const char *folder, const char *name)
{
    return layout_path(folder, (char[]){name[0], name[1], '\0'}, NULL);
}

static Path path_of(const char *folder, const char *name)
{
    return layout_path(shard_of(folder, name).text, name, NULL);
}

static int sync_path(const BlobStore *store, const char *path, Error *err)
{
    AUTO_FD int fd = file_open(root_of(store), path, O_RDONLY, 0, err);

    if (fd < 0)
        return -1;
    return fsync(fd) < 0 ? error_system(err, "write %s to disk", path) : 0;
}

/* A draft that a crash leaves is listed like a blob that nothing refers to, and is collected as one. */
static int put(BlobStore *store, const char *folder, const char *name, Bytes bytes, Error *err)
{
    AUTO(free) char *draft_name = text_printf("%.2s%s", name, id_generate("-draft-").text);
    Path path = path_of(folder, name), draft = path_of(folder, draft_name);

    if (directory_make_parents(root_of(store), path.text, 0700, err) < 0)
        return -1;

    AUTO_FD int fd = file_open(root_of(store), draft.text, O_WRONLY | O_CREAT | O_EXCL, 0600, err);

    if (fd < 0)
        return -1;
    if (file_write_at(fd, bytes, 0, err) == 0) {
        /* Writing starts now, so that there is little left to wait for. */
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
        if (renameat(root_of(store), draft.text, root_of(store), path.text) == 0)
            return 0;
        error_system(err, "install %s", path.text);
    }
    unlinkat(root_of(store), draft.text, 0);
    return -1;
}

static int make_durable(BlobStore *store, const char *folder, const Strings *names, Error *err)
{
    AUTO_STRINGS Strings directories = {0};

    STRINGS_ADD(&directories, folder, ".", "..");
    for (size_t i = 0; i < names->count; i++) {
        Path shard = shard_of(folder, names->items[i]);

        if (sync_path(store, path_of(folder, names->items[i]).text, err) < 0)
            return -1;
        if (!strings_contain(&directories, shard.text))
            strings_add(&directories, shard.text);
    }
    for (size_t i = 0; i < directories.count; i++) {
        if (sync_path(store, directories.items[i], err) < 0)
            return -1;
    }
    return 0;
}

static int get(BlobStore *store, const char *folder, const char *name, size_t limit, Buffer *bytes, Error *err)
{
    if (file_read(root_of(store), path_of(folder, name).text, limit, bytes, err) == 0)
        return 0;
    return err->errnum == ENOENT ? error_as(err, ERROR_NOT_FOUND) : -1;
}

static int list(BlobStore *store, const char *folder, EachBlob *each, void *context, Error *err)
{
    AUTO_STRINGS Strings shards = {0};

    if (directory_list(root_of(store), folder, &shards, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;
    for (size_t i = 0; i < shards.count; i++) {
        AUTO_STRINGS Strings names = {0};
        struct stat status;

        if (strlen(shards.items[i]) != 2)
            continue;
        if (directory_list(root_of(store), layout_path(folder, shards.items[i], NULL).text, &names, err) < 0)
            return -1;
        for (size_t j = 0; j < names.count; j++) {
            if (strlen(names.items[j]) >= 2 && id_is_valid(names.items[j], "") &&
                fstatat(root_of(store), path_of(folder, names.items[j]).text, &status, 0) == 0)
                each(context, names.items[j], (uint64_t)status.st_size);
        }
    }
    return 0;
}

static int remove_path(BlobStore *store, const char *folder, const char *name, Error *err)
{
    return tree_remove(root_of(store), name ? path_of(folder, name).text : folder, err);
}

static void close_store(BlobStore *store)
{
    fd_close(&((DirectoryStore *)store)->root);
    free(store);
}

BlobStore *blob_open_directory(const char *path, Error *err)
{
    static const BlobDriver driver = {close_store, put, get, list, remove_path, make_durable};
    int root = directory_make(AT_FDCWD, path, 0700, err) < 0 ? -1 : directory_open(AT_FDCWD, path, err);

    if (root < 0)
        return NULL;

    DirectoryStore *store = allocate(sizeof *store);

    *store = (DirectoryStore){{&driver}, root};
    return &store->base;
}
