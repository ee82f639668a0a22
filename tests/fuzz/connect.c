/* A stream of the Connect protocol, and the JSON in it. However it is cut into pieces, it gives the same messages. */
#include "api/e2b/envelope.h"
#include "base/json.h"
#include "fuzz.h"

enum {
    MESSAGE_MAX = 1024,
};

static void read_json(Bytes message)
{
    Error err;
    AUTO(json_decref) json_t *json = json_parse_request(message, &err);
    AUTO_BUFFER Buffer text = {0};

    if (!json)
        return;
    json_append(&text, json);

    AUTO(json_decref) json_t *again = json_parse_request(buffer_bytes(&text), &err);

    REQUIRE(json_equal(json, again));
}

/* Appends each message, framed again. True if the stream was sound. */
static bool read_stream(Bytes input, size_t piece, Buffer *framed)
{
    AUTO_ENVELOPE_READER EnvelopeReader reader = {.limit = MESSAGE_MAX};
    Bytes message;
    Error err;

    for (int found; (found = envelope_next(&reader, &message, &err)) != 0 || input.size > 0;) {
        if (found < 0)
            return false;
        if (found == 0) {
            envelope_feed(&reader, take(&input, piece));
            continue;
        }

        size_t start = envelope_open(framed, ENVELOPE_MESSAGE);

        REQUIRE(message.size <= MESSAGE_MAX);
        buffer_append(framed, message.data, message.size);
        envelope_close(framed, start);
        read_json(message);
        if (message.size % 2)
            envelope_reader_shrink(&reader);
    }
    return envelope_finish(&reader, &err) == 0;
}

void fuzz(Bytes input)
{
    AUTO_BUFFER Buffer whole = {0}, cut = {0};
    bool is_sound = read_stream(input, SIZE_MAX, &whole);

    REQUIRE(read_stream(input, 1 + input.size % 7, &cut) == is_sound);
    REQUIRE(bytes_equal(buffer_bytes(&whole), buffer_bytes(&cut)));
    REQUIRE(bytes_equal(buffer_bytes(&whole), is_sound ? input : take(&input, whole.size)));
}
