/* What a guest's agent sends. A frame that is accepted encodes to the same bytes, and no value lies outside it. */
#include "wire/frame.h"

#include "fuzz.h"

static void read_fields(const Frame *frame, Field field)
{
    const char *start = frame->fields.data, *end = start + frame->fields.size;
    Bytes value = frame_bytes(frame, field);
    size_t position = 0;
    uint64_t number;

    REQUIRE(frame_has(frame, field) == (value.data != NULL));
    REQUIRE(!value.data || ((const char *)value.data > start && (const char *)value.data + value.size <= end));
    REQUIRE(value.size == sizeof number || frame_number(frame, field) == 0);
    for (const char *text; (text = frame_next_text(frame, field, &position));)
        REQUIRE(text > start && text + strlen(text) + 1 == start + position && position <= frame->fields.size);
    for (position = 0; frame_next_number(frame, field, &position, &number);)
        REQUIRE(position <= frame->fields.size);
}

void fuzz(Bytes input)
{
    AUTO_FD int peer = -1, fd = socket_of(input, &peer);
    AUTO_FRAME Frame frame = {0};
    Error err;

    while (frame_receive(fd, &frame, WAIT_FOREVER, &err) == 0) {
        AUTO_BUFFER Buffer encoded = {0};

        frame_encode(&frame, &encoded);
        REQUIRE(bytes_equal(buffer_bytes(&encoded), take(&input, encoded.size)));
        for (unsigned field = 0; frame.fields.size > 0 && field <= UINT8_MAX; field++)
            read_fields(&frame, (Field)field);
    }
    REQUIRE(err.kind == ERROR_PROTOCOL || err.kind == ERROR_CLOSED);
}
