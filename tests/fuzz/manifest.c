/* A snapshot's manifest. What it names is safe in a path, each chunk lies in its file, and it can be written again. */
#include "blob/manifest.h"

#include "base/digest.h"
#include "base/text.h"
#include "fuzz.h"

/* Takes the text apart. True if it was sound. */
static bool rewrite(char *text, Buffer *out)
{
    ManifestCursor cursor = {.rest = text};
    Error err;
    int more;

    manifest_begin(out);
    while ((more = manifest_next(&cursor, &err)) > 0) {
        REQUIRE(text_consists_of(cursor.file, TEXT_ALNUM "_-") && cursor.file_size <= INT64_MAX);
        if (!cursor.digest) {
            manifest_add_file(out, cursor.file, cursor.file_size);
            continue;
        }
        REQUIRE(text_consists_of(cursor.digest, TEXT_HEX) && strlen(cursor.digest) == 2 * (size_t)DIGEST_SIZE);
        REQUIRE(cursor.offset < cursor.file_size);
        manifest_add_chunk(out, cursor.offset, cursor.digest);
    }
    return more == 0;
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
