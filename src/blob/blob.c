#include "blob/driver.h"

void blob_close(BlobStore *store)
{
    store->driver->close(store);
}

int blob_put(BlobStore *store, const char *folder, const char *name, Bytes bytes, Error *err)
{
    return store->driver->put(store, folder, name, bytes, err);
}

int blob_make_durable(BlobStore *store, const char *folder, const Strings *names, Error *err)
{
    return store->driver->make_durable ? store->driver->make_durable(store, folder, names, err) : 0;
}

int blob_get(BlobStore *store, const char *folder, const char *name, size_t limit, Buffer *bytes, Error *err)
{
    return store->driver->get(store, folder, name, limit, bytes, err);
}

int blob_list(BlobStore *store, const char *folder, EachBlob *each, void *context, Error *err)
{
    return store->driver->list(store, folder, each, context, err);
}

int blob_delete(BlobStore *store, const char *folder, const char *name, Error *err)
{
    return store->driver->remove(store, folder, name, err);
}
