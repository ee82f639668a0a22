#include <sys/socket.h>
#include <unistd.h>

#include "http/bridge.h"
#include "unit.h"

#define AUTO_BRIDGE __attribute__((cleanup(bridge_free)))

/* Gives the handler's end. */
static int start(Bridge *bridge, const char *method, bool has_body)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    bridge_add_header(bridge, ":method", method);
    bridge_add_header(bridge, ":path", "/a");
    bridge_add_header(bridge, ":authority", "one");
    bridge_start(bridge, ends[0], has_body);
    return ends[1];
}

static void assert_received(int handler, const char *expected)
{
    char text[256] = {0};

    assert_true(read(handler, text, sizeof text - 1) > 0);
    assert_string_equal(text, expected);
}

static void say(int handler, const char *text)
{
    assert_int_equal(write(handler, text, strlen(text)), strlen(text));
}

TEST(a_request_has_one_host_one_cookie_line_and_chunks_of_ours)
{
    AUTO_BRIDGE Bridge bridge = BRIDGE_NONE;

    bridge_add_header(&bridge, ":authority", "first");
    bridge_add_header(&bridge, "host", "second");
    bridge_add_header(&bridge, "cookie", "a=1");
    bridge_add_header(&bridge, "te", "trailers");
    bridge_add_header(&bridge, "cookie", "b=2");

    AUTO_FD int handler = start(&bridge, "POST", true);

    bridge_add_body(&bridge, bytes_of_text(""));
    assert_int_equal(bridge_flush(&bridge), 0);
    assert_received(handler,
                    "POST /a HTTP/1.1\r\nHost: first\r\ncookie: a=1; b=2\r\nTransfer-Encoding: chunked\r\n\r\n");
    bridge_add_body(&bridge, bytes_of_text("0\r\n\r\n"));
    bridge_end_body(&bridge);
    assert_int_equal(bridge_flush(&bridge), 5);
    assert_received(handler, "5\r\n0\r\n\r\n\r\n0\r\n\r\n");
}

TEST(a_body_counts_as_passed_only_once_its_handler_has_taken_it_or_gone)
{
    static const char piece[16 * 1024];
    AUTO_BRIDGE Bridge bridge = BRIDGE_NONE;
    AUTO_FD int handler = start(&bridge, "PUT", true);
    size_t added = 0, passed = 0;

    for (; added < 16 * MIB; added += sizeof piece) {
        bridge_add_body(&bridge, (Bytes){piece, sizeof piece});
        passed += bridge_flush(&bridge);
    }
    assert_in_range(passed, sizeof piece, added / 2);
    fd_close(&handler);
    assert_int_equal(passed + bridge_flush(&bridge), added);
}

TEST(a_response_is_read_as_it_comes_and_one_that_is_cut_fails)
{
    AUTO_BRIDGE Bridge bridge = BRIDGE_NONE;
    AUTO_FD int handler = start(&bridge, "GET", false);
    char data[2];
    Error err;

    assert_int_equal(bridge_read_head(&bridge, &err), 0);
    say(handler, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r");
    assert_int_equal(bridge_read_head(&bridge, &err), 1);
    assert_int_equal(bridge_read_body(&bridge, data, sizeof data, &err), 0);
    say(handler, "\nabc\r\n");
    assert_int_equal(bridge_read_body(&bridge, data, sizeof data, &err), 2);
    assert_int_equal(bridge_read_body(&bridge, data, sizeof data, &err), 1);
    assert_int_equal(data[0], 'c');
    fd_close(&handler);
    assert_int_equal(bridge_read_body(&bridge, data, sizeof data, &err), -1);
    assert_false(bridge_response_has_ended(&bridge));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_has_one_host_one_cookie_line_and_chunks_of_ours),
        cmocka_unit_test(a_body_counts_as_passed_only_once_its_handler_has_taken_it_or_gone),
        cmocka_unit_test(a_response_is_read_as_it_comes_and_one_that_is_cut_fails),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
