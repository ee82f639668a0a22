#include "blob/manifest.h"

#include <inttypes.h>

#include "base/digest.h"
#include "base/id.h"
#include "base/text.h"

#define MAGIC "berth-snapshot "

void manifest_begin(Buffer *manifest)
{
    buffer_printf(manifest, MAGIC "%d\n", MANIFEST_VERSION);
}

void manifest_add_file(Buffer *manifest, const char *name, uint64_t size)
{
    buffer_printf(manifest, "file %s %" PRIu64 "\n", name, size);
}

void manifest_add_chunk(Buffer *manifest, uint64_t offset, const char *digest)
{
    buffer_printf(manifest, "%" PRIu64 " %s\n", offset, digest);
}

static int malformed(Error *err)
{
    return error_set(err, ERROR_PRECONDITION, "its manifest is malformed");
}

static int read_version(ManifestCursor *cursor, Error *err)
{
    const char *number = text_after(strsep(&cursor->rest, "\n"), MAGIC);
    uint64_t version;

    cursor->has_begun = true;
    if (!number || !text_to_number(number, UINT32_MAX, &version))
        return malformed(err);
    if (version != MANIFEST_VERSION)
        return error_set(err, ERROR_PRECONDITION,
                         "it has format %" PRIu64 ", and this Berth reads format %d: upgrade it", version,
                         MANIFEST_VERSION);
    return 0;
}

int manifest_next(ManifestCursor *cursor, Error *err)
{
    if (!cursor->has_begun && read_version(cursor, err) < 0)
        return -1;
    if (!cursor->rest || !*cursor->rest)
        return cursor->rest ? 0 : malformed(err);

    char *line = strsep(&cursor->rest, "\n");
    const char *first = strsep(&line, " ");

    if (!cursor->rest || !line)
        return malformed(err);
    if (text_equal(first, "file")) {
        cursor->file = strsep(&line, " ");
        cursor->digest = NULL;
        return line && id_is_valid(cursor->file, "") && text_to_number(line, INT64_MAX, &cursor->file_size)
                   ? 1
                   : malformed(err);
    }
    cursor->digest = line;
    if (!cursor->file || !text_to_number(first, INT64_MAX, &cursor->offset) || cursor->offset >= cursor->file_size ||
        strlen(line) != 2 * (size_t)DIGEST_SIZE || !text_consists_of(line, TEXT_HEX))
        return malformed(err);
    return 1;
}
