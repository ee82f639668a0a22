#include "blob/manifest.h"

#include <inttypes.h>

#include "base/digest.h"
#include "base/id.h"
#include "base/text.h"

#define MAGIC "berth-snapshot "

void manifest_begin(Buffer *manifest, int version)
{
    buffer_printf(manifest, MAGIC "%d\n", version);
}

void manifest_add_file(Buffer *manifest, const char *name, uint64_t size)
{
    buffer_printf(manifest, "file %s %" PRIu64 "\n", name, size);
}

void manifest_add_chunk(Buffer *manifest, int version, uint64_t offset, const char *name, uint64_t size)
{
    if (version == MANIFEST_LOCAL)
        buffer_printf(manifest, "%" PRIu64 " %s\n", offset, name);
    else
        buffer_printf(manifest, "%" PRIu64 " %s %" PRIu64 "\n", offset, name, size);
}

static int malformed(Error *err)
{
    return error_set(err, ERROR_PRECONDITION, "its manifest is malformed");
}

static int read_version(ManifestCursor *cursor, Error *err)
{
    const char *number = text_after(strsep(&cursor->rest, "\n"), MAGIC);

    if (!number || !text_to_number(number, UINT32_MAX, &cursor->version))
        return malformed(err);
    if (cursor->version != MANIFEST_LOCAL && cursor->version != MANIFEST_SHARED)
        return error_set(err, ERROR_PRECONDITION,
                         "it has format %" PRIu64 ", and this Berth reads up to format %d: upgrade it", cursor->version,
                         MANIFEST_SHARED);
    return 0;
}

static bool read_file(ManifestCursor *cursor, char *line)
{
    const char *name = cursor->file = strsep(&line, " ");

    cursor->chunk = NULL;
    if (!line || !text_to_number(line, INT64_MAX, &cursor->file_size))
        return false;
    if (cursor->version == MANIFEST_LOCAL)
        return id_is_valid(name, "");
    return text_consists_of(name, TEXT_ALNUM "._+-/") && *name != '/' && !strstr(name, "..") && strlen(name) < ID_MAX;
}

static bool read_chunk(ManifestCursor *cursor, const char *offset, char *line)
{
    const char *name = cursor->chunk = strsep(&line, " ");

    if (!cursor->file || !text_to_number(offset, INT64_MAX, &cursor->offset) || cursor->offset >= cursor->file_size)
        return false;
    if (cursor->version == MANIFEST_LOCAL)
        return !line && strlen(name) == 2 * (size_t)DIGEST_SIZE && text_consists_of(name, TEXT_HEX);
    return line && id_is_valid(name, "") && text_to_number(line, INT64_MAX, &cursor->chunk_size);
}

int manifest_next(ManifestCursor *cursor, Error *err)
{
    if (!cursor->version && read_version(cursor, err) < 0)
        return -1;
    if (!cursor->rest || !*cursor->rest)
        return cursor->rest ? 0 : malformed(err);

    char *line = strsep(&cursor->rest, "\n");
    const char *first = strsep(&line, " ");

    if (!cursor->rest || !line)
        return malformed(err);
    return (text_equal(first, "file") ? read_file(cursor, line) : read_chunk(cursor, first, line)) ? 1 : malformed(err);
}

bool manifest_is_at_chunk(const ManifestCursor *cursor)
{
    return cursor->rest && *cursor->rest && !text_after(cursor->rest, "file ");
}
