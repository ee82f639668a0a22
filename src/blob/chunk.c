#include "blob/chunk.h"

#include "base/text.h"
#include "blob/cipher.h"

enum {
    COMPRESSION_LEVEL = 1,
};

void chunks_free(Chunks *chunks)
{
    ZSTD_freeCCtx(chunks->compressor);
    ZSTD_freeDCtx(chunks->decompressor);
    buffer_free(&chunks->at_rest);
    buffer_free(&chunks->compressed);
    buffer_free(&chunks->plain);
}

static Digest derive(const Chunks *chunks, const char *purpose)
{
    return digest_keyed((Bytes){&chunks->key, DIGEST_SIZE}, bytes_of_text(purpose));
}

Id chunk_digest(const Chunks *chunks, Bytes bytes)
{
    if (!chunks->has_key)
        return id_of(digest_text(digest_of(bytes)).text);

    Digest naming_key = derive(chunks, "the names");
    Id digest = id_of(digest_text(digest_keyed((Bytes){&naming_key, DIGEST_SIZE}, bytes)).text);

    digest.text[KEYED_DIGEST_LENGTH] = '\0';
    return digest;
}

static int damaged(const char *name, const char *how, Error *err)
{
    return error_set(err, ERROR_PRECONDITION, "chunk %s is %s", name, how);
}

static bool decompress(Chunks *chunks, Bytes frame, size_t limit)
{
    unsigned long long size = ZSTD_getFrameContentSize(frame.data, frame.size);

    if (!chunks->decompressor && !(chunks->decompressor = ZSTD_createDCtx()))
        abort();
    if (size > limit || ZSTD_decompressDCtx(chunks->decompressor, buffer_reserve(&chunks->plain, size), size,
                                            frame.data, frame.size) != size)
        return false;
    chunks->plain.size = size;
    return true;
}

static bool decode(Chunks *chunks, const char *name, size_t limit)
{
    if (!chunks->has_key)
        return decompress(chunks, buffer_bytes(&chunks->at_rest), limit);

    Digest key = derive(chunks, name);

    return cipher_open(&key, name, buffer_bytes(&chunks->at_rest), &chunks->compressed) &&
           decompress(chunks, buffer_bytes(&chunks->compressed), limit);
}

static int unpack(Chunks *chunks, const char *name, size_t limit, Error *err)
{
    size_t bound = ZSTD_compressBound(limit) + CIPHER_OVERHEAD;

    chunks->at_rest.size = chunks->compressed.size = chunks->plain.size = 0;
    if (blob_get(chunks->blobs, chunks->folder, name, bound, &chunks->at_rest, err) < 0)
        return err->kind == ERROR_NOT_FOUND   ? damaged(name, "missing", err)
               : err->kind == ERROR_TOO_LARGE ? damaged(name, "damaged", err)
                                              : -1;
    return decode(chunks, name, limit) ? 0 : damaged(name, "damaged", err);
}

/* What decrypts was stored under that name, so its digest need not be worked out again. */
int chunk_read(Chunks *chunks, const char *name, size_t limit, Error *err)
{
    if (unpack(chunks, name, limit, err) < 0)
        return -1;
    return chunks->has_key || text_equal(chunk_digest(chunks, buffer_bytes(&chunks->plain)).text, name)
               ? 0
               : damaged(name, "damaged", err);
}

bool chunk_is_stored(Chunks *chunks, const char *name, Bytes bytes)
{
    Error is_not;

    return unpack(chunks, name, bytes.size, &is_not) == 0 && chunks->plain.size == bytes.size &&
           memcmp(chunks->plain.data, bytes.data, bytes.size) == 0;
}

int chunk_pack(Chunks *chunks, const char *name, Bytes bytes, Error *err)
{
    Buffer *frame = chunks->has_key ? &chunks->compressed : &chunks->at_rest;
    size_t bound = ZSTD_compressBound(bytes.size);

    if (!chunks->compressor && !(chunks->compressor = ZSTD_createCCtx()))
        abort();
    chunks->at_rest.size = chunks->compressed.size = 0;

    size_t size = ZSTD_compressCCtx(chunks->compressor, buffer_reserve(frame, bound), bound, bytes.data, bytes.size,
                                    COMPRESSION_LEVEL);

    if (ZSTD_isError(size))
        return error_set(err, ERROR_INTERNAL, "compress: %s", ZSTD_getErrorName(size));
    frame->size = size;
    if (!chunks->has_key)
        return 0;

    Digest key = derive(chunks, name);

    return cipher_seal(&key, name, buffer_bytes(frame), &chunks->at_rest, err);
}
