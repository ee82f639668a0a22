#include "api/e2b/envelope.h"
#include "unit.h"

enum {
    LIMIT = 300,
};

/* Appends each message and a "|". */
static int read_in_pieces(Bytes input, size_t piece_size, Buffer *messages, Error *err)
{
    AUTO_ENVELOPE_READER EnvelopeReader reader = {.limit = LIMIT};
    Bytes message;
    int found;

    for (size_t done = 0; done < input.size; done += piece_size) {
        envelope_feed(&reader, (Bytes){(const char *)input.data + done, MIN(piece_size, input.size - done)});
        while ((found = envelope_next(&reader, &message, err)) > 0)
            buffer_printf(messages, "%.*s|", (int)message.size, (const char *)message.data);
        if (found < 0)
            return -1;
        assert_true(reader.input.size <= 5 + LIMIT + piece_size);
    }
    return envelope_finish(&reader, err);
}

TEST(messages_are_the_same_however_the_input_is_cut)
{
    Bytes input = LITERAL("\0\0\0\0\2{}\0\0\0\0\0\0\0\0\0\7{\"a\":1}");
    Error err;

    for (size_t size = 1; size <= input.size; size++) {
        AUTO_BUFFER Buffer messages = {0};

        assert_succeeds(read_in_pieces(input, size, &messages, &err));
        assert_string_equal(buffer_text(&messages), "{}||{\"a\":1}|");
    }
}

TEST(a_size_is_written_big_endian_and_read_back)
{
    AUTO_BUFFER Buffer out = {0}, messages = {0};
    Error err;

    for (int i = 0; i < 10; i++) {
        size_t start = envelope_open(&out, ENVELOPE_MESSAGE);

        buffer_printf(&out, "%*d", LIMIT, i);
        envelope_close(&out, start);
    }
    assert_memory_equal(out.data, "\0\0\0\1\x2c", 5);
    assert_succeeds(read_in_pieces(buffer_bytes(&out), 7, &messages, &err));
    assert_int_equal(messages.size, 10 * (LIMIT + 1));
}

TEST(what_is_too_large_compressed_unframed_or_cut_short_is_refused)
{
    AUTO_BUFFER Buffer messages = {0};
    Error err;

    assert_fails(read_in_pieces(LITERAL("\0\0\0\1\x2d"), 5, &messages, &err), ERROR_TOO_LARGE);
    assert_fails(read_in_pieces(LITERAL("\0\xff\xff\xff\xff"), 1, &messages, &err), ERROR_TOO_LARGE);
    assert_fails(read_in_pieces(LITERAL("\1\0\0\0\2{}"), 7, &messages, &err), ERROR_INVALID);
    assert_fails(read_in_pieces(LITERAL("{\"process\":{}}"), 7, &messages, &err), ERROR_INVALID);
    assert_fails(read_in_pieces(LITERAL("\0\0\0"), 1, &messages, &err), ERROR_INVALID);
    assert_fails(read_in_pieces(LITERAL("\0\0\0\0\2{"), 1, &messages, &err), ERROR_INVALID);
    assert_int_equal(messages.size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_are_the_same_however_the_input_is_cut),
        cmocka_unit_test(a_size_is_written_big_endian_and_read_back),
        cmocka_unit_test(what_is_too_large_compressed_unframed_or_cut_short_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
