#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "unit.h"
#include "wire/frame.h"

static int receive(Bytes bytes, Frame *frame, Error *err)
{
    AUTO_FD int fd = input_of(bytes);

    return frame_receive(fd, frame, WAIT_FOREVER, err);
}

/* Agents in old snapshots speak exactly this. */
static const char ENCODED[] = "B\0\x02\0\x15\0\0\0"
                              "\x01\x08\0\0\0\x08\x07\x06\x05\x04\x03\x02\x01"
                              "\x02\x03\0\0\0no";

TEST(the_encoding_never_changes)
{
    AUTO_FRAME Frame frame = {.type = FRAME_ERROR};
    AUTO_BUFFER Buffer encoded = {0};

    frame_put_number(&frame, FIELD_ERRNO, 0x0102030405060708);
    frame_put_text(&frame, FIELD_MESSAGE, "no");
    frame_put_text(&frame, FIELD_PATH, NULL);
    frame_encode(&frame, &encoded);
    assert_int_equal(encoded.size, sizeof ENCODED);
    assert_memory_equal(encoded.data, ENCODED, sizeof ENCODED);
}

TEST(a_value_from_a_file_is_encoded_like_any_other)
{
    AUTO_FD int file = memfd_create("value", MFD_CLOEXEC);
    AUTO_FRAME Frame frame = {.type = FRAME_ERROR};
    AUTO_BUFFER Buffer encoded = {0};

    assert_int_equal(write(file, "a no", sizeof "a no"), sizeof "a no");
    frame_put_number(&frame, FIELD_ERRNO, 0x0102030405060708);
    assert_int_equal(frame_put_file(&frame, FIELD_MESSAGE, file, 100, 2), sizeof "no");
    assert_int_equal(frame_put_file(&frame, FIELD_DATA, file, 100, sizeof "a no"), 0);
    assert_int_equal(frame_put_file(&frame, FIELD_DATA, -1, 100, 0), -1);
    frame_encode(&frame, &encoded);
    assert_int_equal(encoded.size, sizeof ENCODED);
    assert_memory_equal(encoded.data, ENCODED, sizeof ENCODED);
}

TEST(a_frame_is_read_to_its_end_and_no_further)
{
    AUTO_BUFFER Buffer two = {0};
    AUTO_FRAME Frame frame = {0};
    Error err;

    buffer_append(&two, ENCODED, sizeof ENCODED);
    frame_encode(&(Frame){.type = FRAME_END}, &two);

    AUTO_FD int fd = input_of(buffer_bytes(&two));

    assert_succeeds(frame_receive(fd, &frame, WAIT_FOREVER, &err));
    assert_int_equal(frame_number(&frame, FIELD_ERRNO), 0x0102030405060708);
    assert_string_equal(frame_text(&frame, FIELD_MESSAGE), "no");
    assert_succeeds(frame_receive(fd, &frame, WAIT_FOREVER, &err));
    assert_int_equal(frame.type, FRAME_END);
    assert_false(frame_has(&frame, FIELD_MESSAGE));
}

TEST(a_frame_cut_anywhere_is_a_closed_connection)
{
    AUTO_FRAME Frame frame = {0};
    Error err;

    for (size_t size = 0; size < sizeof ENCODED; size++)
        assert_fails(receive((Bytes){ENCODED, size}, &frame, &err), ERROR_CLOSED);
}

TEST(garbage_and_fields_that_overrun_are_refused)
{
    const Bytes wrong[] = {
        LITERAL("HTTP/1.1 200 OK\r\n"),
        LITERAL("B\1\1\0\0\0\0\0"),
        LITERAL("B\0\1\0\4\0\0\0\3\0\0\0"),
        LITERAL("B\0\1\0\6\0\0\0\3\2\0\0\0xx"),
        LITERAL("B\0\1\0\6\0\0\0\3\xff\xff\xff\xffx"),
        LITERAL("B\0\1\0\6\0\0\0\3\0\0\0\0x"),
    };
    AUTO_FRAME Frame frame = {0};
    Error err;

    FOR_EACH (bytes, wrong)
        assert_fails(receive(*bytes, &frame, &err), ERROR_PROTOCOL);
}

TEST(an_oversized_frame_is_refused_before_memory_is_taken)
{
    AUTO_FRAME Frame frame = {0};
    Error err;

    assert_fails(receive(LITERAL("B\0\1\0\x01\0\x10\0"), &frame, &err), ERROR_PROTOCOL);
    assert_fails(receive(LITERAL("B\0\1\0\xff\xff\xff\xff"), &frame, &err), ERROR_PROTOCOL);
    assert_int_equal(frame.fields.capacity, 0);
}

TEST(the_largest_frame_passes_and_a_larger_one_is_not_sent)
{
    size_t largest = WIRE_PAYLOAD_MAX - sizeof(uint8_t) - sizeof(uint32_t);
    AUTO(free) void *data = allocate(largest + 1);
    AUTO_FRAME Frame frame = {.type = FRAME_DATA}, received = {0};
    AUTO_BUFFER Buffer encoded = {0};
    Error err;

    frame_put_bytes(&frame, FIELD_DATA, (Bytes){data, largest});
    frame_encode(&frame, &encoded);
    assert_succeeds(receive(buffer_bytes(&encoded), &received, &err));
    assert_int_equal(frame_bytes(&received, FIELD_DATA).size, largest);

    frame_reset(&frame, FRAME_DATA);
    frame_put_bytes(&frame, FIELD_DATA, (Bytes){data, largest + 1});
    assert_fails(frame_send(-1, &frame, WAIT_FOREVER, &err), ERROR_TOO_LARGE);
}

TEST(a_field_of_the_wrong_shape_reads_as_absent)
{
    AUTO_FRAME Frame frame = {0};

    frame_put_bytes(&frame, FIELD_PATH, LITERAL("unterminated"));
    frame_put_bytes(&frame, FIELD_USER, LITERAL("root\0user\0"));
    frame_put_bytes(&frame, FIELD_CWD, LITERAL(""));
    frame_put_bytes(&frame, FIELD_SIZE, LITERAL("\1\0\0\0"));
    assert_null(frame_text(&frame, FIELD_PATH));
    assert_null(frame_text(&frame, FIELD_USER));
    assert_null(frame_text(&frame, FIELD_CWD));
    assert_true(frame_has(&frame, FIELD_CWD));
    assert_int_equal(frame_number(&frame, FIELD_SIZE), 0);
}

TEST(a_repeated_field_is_read_in_order_past_unknown_ones)
{
    AUTO_FRAME Frame frame = {0};
    size_t position = 0;

    frame_put_text(&frame, FIELD_ARGUMENT, "echo");
    frame_put_text(&frame, (Field)255, "from a newer agent");
    frame_put_text(&frame, FIELD_ARGUMENT, "");
    assert_string_equal(frame_next_text(&frame, FIELD_ARGUMENT, &position), "echo");
    assert_string_equal(frame_next_text(&frame, FIELD_ARGUMENT, &position), "");
    assert_null(frame_next_text(&frame, FIELD_ARGUMENT, &position));
}

TEST(a_peer_that_stops_in_the_middle_meets_the_deadline)
{
    AUTO_FRAME Frame frame = {0};
    int pair[2];
    Error err;

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);

    AUTO_FD int near = pair[0], far = pair[1];

    assert_succeeds(io_write(far, (Bytes){ENCODED, sizeof ENCODED - 1}, WAIT_FOREVER, &err));
    assert_fails(frame_receive(near, &frame, wait_for(10), &err), ERROR_TIMEOUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_encoding_never_changes),
        cmocka_unit_test(a_value_from_a_file_is_encoded_like_any_other),
        cmocka_unit_test(a_frame_is_read_to_its_end_and_no_further),
        cmocka_unit_test(a_frame_cut_anywhere_is_a_closed_connection),
        cmocka_unit_test(garbage_and_fields_that_overrun_are_refused),
        cmocka_unit_test(an_oversized_frame_is_refused_before_memory_is_taken),
        cmocka_unit_test(the_largest_frame_passes_and_a_larger_one_is_not_sent),
        cmocka_unit_test(a_field_of_the_wrong_shape_reads_as_absent),
        cmocka_unit_test(a_repeated_field_is_read_in_order_past_unknown_ones),
        cmocka_unit_test(a_peer_that_stops_in_the_middle_meets_the_deadline),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
