/* A blob is the file FOLDER/<its first two characters>/NAME, which keeps directories small. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/id.h"
#include "base/layout.h"
#include "base/text.h"
#include "blob/blob.h"

struct BlobStore {
    int root;
};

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
    AUTO_FD int fd = file_open(store->root, path, O_RDONLY, 0, err);

    if (fd < 0)
        return -1;
    return fsync(fd) < 0 ? error_system(err, "write %s to disk", path) : 0;
}

BlobStore *blob_open_directory(const char *path, Error *err)
{
    int root = directory_make(AT_FDCWD, path, 0700, err) < 0 ? -1 : directory_open(AT_FDCWD, path, err);

    if (root < 0)
        return NULL;

    BlobStore *store = allocate(sizeof *store);

    store->root = root;
    return store;
}

void blob_close(BlobStore *store)
{
    fd_close(&store->root);
    free(store);
}

/* A draft that a crash leaves is listed like a blob that nothing refers to, and is collected as one. */
int blob_put(BlobStore *store, const char *folder, const char *name, Bytes bytes, Error *err)
{
    AUTO(free) char *draft_name = text_printf("%.2s%s", name, id_generate("-draft-").text);
    Path path = path_of(folder, name), draft = path_of(folder, draft_name);

    if (directory_make_parents(store->root, path.text, 0700, err) < 0)
        return -1;

    AUTO_FD int fd = file_open(store->root, draft.text, O_WRONLY | O_CREAT | O_EXCL, 0600, err);

    if (fd < 0)
        return -1;
    if (file_write_at(fd, bytes, 0, err) == 0) {
        /* Writing starts now, so that there is little left to wait for. */
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
        if (renameat(store->root, draft.text, store->root, path.text) == 0)
            return 0;
        error_system(err, "install %s", path.text);
    }
    unlinkat(store->root, draft.text, 0);
    return -1;
}

int blob_make_durable(BlobStore *store, const char *folder, const Strings *names, Error *err)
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

int blob_get(BlobStore *store, const char *folder, const char *name, size_t limit, Buffer *bytes, Error *err)
{
    if (file_read(store->root, path_of(folder, name).text, limit, bytes, err) == 0)
        return 0;
    return err->errnum == ENOENT ? error_as(err, ERROR_NOT_FOUND) : -1;
}

int blob_list(BlobStore *store, const char *folder, void (*each)(void *context, const char *name, uint64_t size),
              void *context, Error *err)
{
    AUTO_STRINGS Strings shards = {0};

    if (directory_list(store->root, folder, &shards, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;
    for (size_t i = 0; i < shards.count; i++) {
        AUTO_STRINGS Strings names = {0};
        struct stat status;

        if (strlen(shards.items[i]) != 2)
            continue;
        if (directory_list(store->root, layout_path(folder, shards.items[i], NULL).text, &names, err) < 0)
            return -1;
        for (size_t j = 0; j < names.count; j++) {
            if (strlen(names.items[j]) >= 2 && id_is_valid(names.items[j], "") &&
                fstatat(store->root, path_of(folder, names.items[j]).text, &status, 0) == 0)
                each(context, names.items[j], (uint64_t)status.st_size);
        }
    }
    return 0;
}

int blob_delete(BlobStore *store, const char *folder, const char *name, Error *err)
{
    return tree_remove(store->root, name ? path_of(folder, name).text : folder, err);
}
