/* A snapshot's manifest. What it names is safe in a path, each chunk lies in its file, and it can be written again. */
#include "blob/manifest.h"

#include "base/text.h"
#include "fuzz.h"

/* Takes the text apart. True if it was sound, and named a file. */
static bool rewrite(char *text, Buffer *out)
{
    ManifestCursor cursor = {.rest = text};
    bool was_at_chunk = false;
    Error err;
    int more;

    while ((more = manifest_next(&cursor, &err)) > 0) {
        if (out->size == 0)
            manifest_begin(out, (int)cursor.version);
        REQUIRE(text_consists_of(cursor.file, TEXT_ALNUM "._+-/") && cursor.file[0] != '/' &&
                !strstr(cursor.file, ".."));
        REQUIRE(cursor.file_size <= INT64_MAX && (cursor.chunk || !was_at_chunk));
        was_at_chunk = manifest_is_at_chunk(&cursor);
        if (!cursor.chunk) {
            manifest_add_file(out, cursor.file, cursor.file_size);
            continue;
        }
        REQUIRE(text_consists_of(cursor.chunk, TEXT_ALNUM "_-") && cursor.offset < cursor.file_size);
        manifest_add_chunk(out, (int)cursor.version, cursor.offset, cursor.chunk, cursor.chunk_size);
    }
    return more == 0 && out->size > 0;
}

void fuzz(Bytes input)
{
    AUTO(free) char *text = text_of(input);
    AUTO_BUFFER Buffer first = {0}, second = {0};

    if (!rewrite(text, &first))
        return;

    AUTO(free) char *copy = text_duplicate(buffer_text(&first));

    REQUIRE(rewrite(copy, &second) && bytes_equal(buffer_bytes(&first), buffer_bytes(&second)));
}
