/* A Content-Type on the first line, and then a body. However that is cut into pieces, it gives the same parts. */
#include "http/multipart.h"

#include "fuzz.h"

/* Appends an account of the parts. True if the body came to its end. */
static bool read_parts(const char *type, Bytes input, size_t piece, Buffer *account)
{
    AUTO_MULTIPART Multipart reader = {0};
    bool is_in_part = false;
    Bytes data;
    Error err;

    if (multipart_open(&reader, type, &err) < 0)
        return false;
    for (int event; (event = multipart_next(&reader, &data, &err)) >= 0;) {
        if (event == MULTIPART_NEEDS_INPUT) {
            if (input.size == 0)
                break;
            multipart_feed(&reader, take(&input, piece));
            continue;
        }
        REQUIRE(is_in_part == (event == MULTIPART_DATA || event == MULTIPART_END));
        is_in_part = event == MULTIPART_BEGIN || event == MULTIPART_DATA;
        if (event == MULTIPART_DONE)
            return true;
        if (event == MULTIPART_DATA)
            buffer_append(account, data.data, data.size);
        else
            buffer_printf(account, "<%d %s %s>", event, reader.name ?: "-", reader.file_name ?: "-");
    }
    return false;
}

void fuzz(Bytes input)
{
    AUTO(free) char *type = text_of(take_until(&input, "\n"));
    AUTO_BUFFER Buffer whole = {0}, cut = {0};
    bool is_complete = read_parts(type, input, SIZE_MAX, &whole);

    REQUIRE(read_parts(type, input, 1 + input.size % 7, &cut) == is_complete);
    REQUIRE(!is_complete || bytes_equal(buffer_bytes(&whole), buffer_bytes(&cut)));
}
