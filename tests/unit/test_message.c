#include <sys/socket.h>

#include "http/message.h"
#include "unit.h"

#define POST "POST / HTTP/1.1\r\n"
#define CHUNKED POST "Transfer-Encoding: chunked\r\n\r\n"

typedef struct {
    Stream stream;
    HttpReader reader;
    Buffer body;
} Peer;

static void peer_free(Peer *peer)
{
    fd_close(&peer->stream.fd);
    http_reader_free(&peer->reader);
    buffer_free(&peer->body);
    free(peer);
}

DEFINE_AUTO(Peer, peer_free)

static Peer *peer_on(int fd, llhttp_type_t type)
{
    Peer *peer = allocate(sizeof *peer);

    peer->stream.fd = fd;
    http_reader_init(&peer->reader, &peer->stream, type);
    return peer;
}

static Peer *client_sending(const char *text)
{
    return peer_on(input_of(bytes_of_text(text)), HTTP_REQUEST);
}

/* On a socket that keeps boundaries, so the reader gets exactly two reads. */
static Peer *client_splitting(Bytes bytes, size_t at)
{
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair), 0);
    assert_int_equal(send(pair[1], bytes.data, at, 0), at);
    assert_int_equal(send(pair[1], (const char *)bytes.data + at, bytes.size - at, 0), bytes.size - at);
    fd_close(&pair[1]);
    return peer_on(pair[0], HTTP_REQUEST);
}

static int read_message(Peer *peer, Error *err)
{
    peer->body.size = 0;
    if (http_read_head(&peer->reader, WAIT_FOREVER, err) < 0)
        return -1;
    return http_read_whole_body(&peer->reader, MIB, &peer->body, WAIT_FOREVER, err);
}

static int read_request(const char *text, Error *err)
{
    AUTO(peer_free) Peer *peer = client_sending(text);

    return read_message(peer, err);
}

TEST(pipelined_requests_read_the_same_wherever_they_are_split)
{
    Bytes bytes = LITERAL("PUT /a?b=c HTTP/1.1\r\nEmpty:\r\nName: \t some value \t\r\nContent-Length: 5\r\n\r\nfirst"
                          "GET /none HTTP/1.1\r\n\r\n" CHUNKED "3;note=1\r\nthi\r\n02\r\nrd\r\n0\r\n\r\n");

    for (size_t at = 1; at < bytes.size; at++) {
        AUTO(peer_free) Peer *peer = client_splitting(bytes, at);
        const HttpHead *head = &peer->reader.head;
        Error err;

        assert_succeeds(read_message(peer, &err));
        assert_string_equal(head->method, "PUT");
        assert_string_equal(head->target, "/a?b=c");
        assert_string_equal(http_header(head, "empty"), "");
        assert_string_equal(http_header(head, "NAME"), "some value");
        assert_int_equal(head->content_length, 5);
        assert_string_equal(buffer_text(&peer->body), "first");

        assert_succeeds(read_message(peer, &err));
        assert_string_equal(head->target, "/none");
        assert_null(http_header(head, "Name"));
        assert_int_equal(peer->body.size, 0);

        assert_succeeds(read_message(peer, &err));
        assert_int_equal(head->content_length, -1);
        assert_string_equal(buffer_text(&peer->body), "third");
        assert_fails(read_message(peer, &err), ERROR_CLOSED);
    }
}

TEST(an_ambiguous_request_is_refused_wherever_it_is_split)
{
    const Bytes wrong[] = {
        LITERAL(POST "Name: a\r\n Content-Length: 1\r\n\r\n"),
        LITERAL(POST "Transfer-Encoding:\r\n\tchunked\r\n\r\n0\r\n\r\n"),
        LITERAL(POST "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
        LITERAL(POST "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n"),
        LITERAL(POST "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
        LITERAL(POST "Content-Length: 1, 1\r\n\r\na"),
        LITERAL(POST "Content-Length: +1\r\n\r\na"),
        LITERAL(POST "Content-Length: -1\r\n\r\n"),
        LITERAL(POST "Content-Length:\r\n\r\n"),
        LITERAL(POST "Content-Length: 18446744073709551617\r\n\r\na"),
        LITERAL(POST "Content-Length : 1\r\n\r\na"),
        LITERAL(POST "Transfer-Encoding: xchunked\r\n\r\n0\r\n\r\n"),
        LITERAL(POST "Transfer-Encoding: chunked, identity\r\n\r\n0\r\n\r\n"),
        LITERAL(POST "Name: a\nContent-Length: 1\r\n\r\na"),
        LITERAL(POST "Name: a\rContent-Length: 1\r\n\r\na"),
        LITERAL(POST "Name: a\0b\r\n\r\n"),
        LITERAL(CHUNKED "0x1\r\na\r\n0\r\n\r\n"),
        LITERAL(CHUNKED "10000000000000001\r\na\r\n0\r\n\r\n"),
        LITERAL(CHUNKED "1\r\nabc0\r\n\r\n"),
        LITERAL(CHUNKED "1\na\r\n0\r\n\r\n"),
        LITERAL("GET /a b HTTP/1.1\r\n\r\n"),
        LITERAL("GET /\r\n\r\n"),
        LITERAL("GET / HTTP/2.0\r\n\r\n"),
        LITERAL("\x16\x03\x01\x02\x00\x01"),
    };

    FOR_EACH (bytes, wrong) {
        for (size_t at = 1; at < bytes->size; at++) {
            AUTO(peer_free) Peer *peer = client_splitting(*bytes, at);
            Error err;

            if (read_message(peer, &err) == 0 || err.kind != ERROR_PROTOCOL)
                fail_msg("split at %zu, this was not refused: %s", at, (const char *)bytes->data);
        }
    }
}

TEST(a_header_needs_a_name)
{
    Error err;

    assert_fails(read_request(POST ": a\r\n\r\n", &err), ERROR_PROTOCOL);
}

TEST(a_trailer_is_not_a_header)
{
    AUTO(peer_free) Peer *peer = client_sending(CHUNKED "0\r\nAuthorization: late\r\n\r\n");
    Error err;

    assert_succeeds(read_message(peer, &err));
    assert_null(http_header(&peer->reader.head, "Authorization"));
}

TEST(a_body_that_ends_early_is_an_error)
{
    Error err;

    assert_fails(read_request(POST "Content-Length: 2\r\n\r\na", &err), ERROR_CLOSED);
    assert_fails(read_request(CHUNKED "1\r\na\r\n", &err), ERROR_CLOSED);
    assert_fails(read_request(CHUNKED "1\r\na\r\n0\r\n", &err), ERROR_CLOSED);
}

TEST(a_head_is_taken_up_to_its_size_limit)
{
    int room = HTTP_HEAD_MAX - (int)strlen(POST "A: \r\n\r\n");
    AUTO_BUFFER Buffer largest = {0}, larger = {0};
    Error err;

    buffer_printf(&largest, POST "A: %0*d\r\n\r\n", room, 0);
    buffer_printf(&larger, POST "A: %0*d\r\n\r\n", room + 1, 0);
    assert_succeeds(read_request(buffer_text(&largest), &err));
    assert_fails(read_request(buffer_text(&larger), &err), ERROR_TOO_LARGE);
}

static int read_request_with_headers(int count, Error *err)
{
    AUTO_BUFFER Buffer text = {0};

    buffer_append_text(&text, POST);
    for (int i = 0; i <= count; i++)
        buffer_append_text(&text, i < count ? "A: b\r\n" : "\r\n");
    return read_request(buffer_text(&text), err);
}

TEST(headers_are_taken_up_to_their_number)
{
    Error err;

    assert_succeeds(read_request_with_headers(HTTP_HEADERS_MAX, &err));
    assert_fails(read_request_with_headers(HTTP_HEADERS_MAX + 1, &err), ERROR_TOO_LARGE);
}

TEST(a_chunked_body_is_held_to_the_limit_too)
{
    AUTO_BUFFER Buffer largest = {0}, larger = {0};
    Error err;

    buffer_printf(&largest, CHUNKED "100000\r\n%0*d\r\n0\r\n\r\n", (int)MIB, 0);
    buffer_printf(&larger, CHUNKED "100000\r\n%0*d\r\n1\r\na\r\n0\r\n\r\n", (int)MIB, 0);
    assert_succeeds(read_request(buffer_text(&largest), &err));
    assert_fails(read_request(buffer_text(&larger), &err), ERROR_TOO_LARGE);
}

TEST(input_that_is_always_ready_still_meets_the_deadline)
{
    AUTO(peer_free) Peer *peer = client_sending(POST "\r\n");
    Error err;

    assert_fails(http_read_head(&peer->reader, wait_for(0), &err), ERROR_TIMEOUT);
}

TEST(a_connection_is_kept_as_the_version_and_the_header_say)
{
    static const struct {
        const char *text;
        bool keep_alive;
    } cases[] = {
        {"GET / HTTP/1.1\r\n\r\n", true},
        {"GET / HTTP/1.1\r\nConnection: Close\r\n\r\n", false},
        {"GET / HTTP/1.0\r\n\r\n", false},
        {"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", true},
    };

    FOR_EACH (request, cases) {
        AUTO(peer_free) Peer *peer = client_sending(request->text);
        Error err;

        assert_succeeds(read_message(peer, &err));
        assert_int_equal(peer->reader.head.keep_alive, request->keep_alive);
    }
}

TEST(a_token_is_found_in_any_line_of_a_list_but_not_inside_another)
{
    AUTO(peer_free)
    Peer *peer = client_sending(POST "Accept: a/bc,,x/y\r\nX: Accept\r\nAccept: c/d , E/F;q=1,\r\n\r\n");
    const HttpHead *head = &peer->reader.head;
    Error err;

    assert_succeeds(read_message(peer, &err));
    assert_true(http_header_lists(head, "Accept", "x/y"));
    assert_true(http_header_lists(head, "accept", "e/f"));
    assert_false(http_header_lists(head, "Accept", "a/b"));
    assert_false(http_header_lists(head, "Accept", "q=1"));
}

TEST(what_follows_an_upgrade_is_not_lost)
{
    AUTO(peer_free) Peer *peer = client_sending("GET / HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\nnext");
    char raw[5] = "";
    Error err;

    assert_succeeds(read_message(peer, &err));
    assert_succeeds(http_read_raw(&peer->reader, raw, 4, WAIT_FOREVER, &err));
    assert_string_equal(raw, "next");
}

TEST(a_response_without_a_length_ends_with_its_connection)
{
    Bytes bytes = LITERAL("HTTP/1.1 204 No Content\r\n\r\nHTTP/1.1 200 OK\r\nName: value\r\n\r\nall of it");
    AUTO(peer_free) Peer *peer = peer_on(input_of(bytes), HTTP_RESPONSE);
    Error err;

    assert_succeeds(read_message(peer, &err));
    assert_int_equal(peer->reader.head.status, 204);
    assert_succeeds(read_message(peer, &err));
    assert_string_equal(http_header(&peer->reader.head, "Name"), "value");
    assert_string_equal(buffer_text(&peer->body), "all of it");
    assert_false(peer->reader.head.keep_alive);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pipelined_requests_read_the_same_wherever_they_are_split),
        cmocka_unit_test(an_ambiguous_request_is_refused_wherever_it_is_split),
        cmocka_unit_test(a_header_needs_a_name),
        cmocka_unit_test(a_trailer_is_not_a_header),
        cmocka_unit_test(a_body_that_ends_early_is_an_error),
        cmocka_unit_test(a_head_is_taken_up_to_its_size_limit),
        cmocka_unit_test(headers_are_taken_up_to_their_number),
        cmocka_unit_test(a_chunked_body_is_held_to_the_limit_too),
        cmocka_unit_test(input_that_is_always_ready_still_meets_the_deadline),
        cmocka_unit_test(a_connection_is_kept_as_the_version_and_the_header_say),
        cmocka_unit_test(a_token_is_found_in_any_line_of_a_list_but_not_inside_another),
        cmocka_unit_test(what_follows_an_upgrade_is_not_lost),
        cmocka_unit_test(a_response_without_a_length_ends_with_its_connection),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
