#include "blob/chunk.h"

#include "base/digest.h"
#include "base/text.h"

enum {
    COMPRESSION_LEVEL = 1,
};

void chunks_free(Chunks *chunks)
{
    ZSTD_freeCCtx(chunks->compressor);
    ZSTD_freeDCtx(chunks->decompressor);
    buffer_free(&chunks->packed);
    buffer_free(&chunks->plain);
}

static int damaged(const char *digest, const char *how, Error *err)
{
    return error_set(err, ERROR_PRECONDITION, "chunk %s is %s", digest, how);
}

static int unpack(Chunks *chunks, const char *digest, size_t limit, Error *err)
{
    chunks->packed.size = chunks->plain.size = 0;
    if (blob_get(chunks->blobs, chunks->tenant, digest, ZSTD_compressBound(limit), &chunks->packed, err) < 0)
        return err->kind == ERROR_NOT_FOUND   ? damaged(digest, "missing", err)
               : err->kind == ERROR_TOO_LARGE ? damaged(digest, "damaged", err)
                                              : -1;
    if (!chunks->decompressor && !(chunks->decompressor = ZSTD_createDCtx()))
        abort();

    unsigned long long size = ZSTD_getFrameContentSize(chunks->packed.data, chunks->packed.size);

    if (size > limit || ZSTD_decompressDCtx(chunks->decompressor, buffer_reserve(&chunks->plain, size), size,
                                            chunks->packed.data, chunks->packed.size) != size)
        return damaged(digest, "damaged", err);
    chunks->plain.size = size;
    return 0;
}

int chunk_read(Chunks *chunks, const char *digest, size_t limit, Error *err)
{
    if (unpack(chunks, digest, limit, err) < 0)
        return -1;
    return text_equal(digest_text(digest_of(buffer_bytes(&chunks->plain))).text, digest)
               ? 0
               : damaged(digest, "damaged", err);
}

int chunk_write(Chunks *chunks, const char *digest, Bytes bytes, Error *err)
{
    size_t bound = ZSTD_compressBound(bytes.size);

    if (unpack(chunks, digest, bytes.size, err) == 0 && chunks->plain.size == bytes.size &&
        memcmp(chunks->plain.data, bytes.data, bytes.size) == 0)
        return 0;
    if (!chunks->compressor && !(chunks->compressor = ZSTD_createCCtx()))
        abort();
    chunks->packed.size = 0;

    size_t size = ZSTD_compressCCtx(chunks->compressor, buffer_reserve(&chunks->packed, bound), bound, bytes.data,
                                    bytes.size, COMPRESSION_LEVEL);

    if (ZSTD_isError(size))
        return error_set(err, ERROR_INTERNAL, "compress: %s", ZSTD_getErrorName(size));
    chunks->packed.size = size;
    return blob_put(chunks->blobs, chunks->tenant, digest, buffer_bytes(&chunks->packed), err) < 0 ? -1 : 1;
}
