#include <sys/socket.h>

#include "http/websocket.h"
#include "unit.h"

/* A mask that changes nothing, so that frames can be read here. */
#define MASK "\0\0\0\0"
#define CLOSED_WITH(code) LITERAL("\x88\x02\x03" code)
#define NORMAL "\xe8"
#define PROTOCOL_ERROR "\xea"
#define TOO_LARGE "\xf1"

typedef struct {
    Stream stream;
    HttpReader reader;
    WebSocket socket;
} End;

typedef struct {
    End server, client;
} Connection;

static void end_init(End *end, int fd, bool is_client)
{
    end->stream.fd = fd;
    http_reader_init(&end->reader, &end->stream, is_client ? HTTP_RESPONSE : HTTP_REQUEST);
    end->socket = (WebSocket){.reader = &end->reader, .is_client = is_client, .send_lock = PTHREAD_MUTEX_INITIALIZER};
}

static void end_free(End *end)
{
    websocket_free(&end->socket);
    http_reader_free(&end->reader);
    fd_close(&end->stream.fd);
}

static Connection *connection_open(void)
{
    Connection *connection = allocate(sizeof *connection);
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    end_init(&connection->server, pair[0], false);
    end_init(&connection->client, pair[1], true);
    return connection;
}

static void connection_close(Connection *connection)
{
    end_free(&connection->server);
    end_free(&connection->client);
    free(connection);
}

DEFINE_AUTO(Connection, connection_close)

/* The client has sent these bytes, and will send no more. */
static Connection *connection_after(Bytes bytes)
{
    Connection *connection = connection_open();

    assert_int_equal(send(connection->client.stream.fd, bytes.data, bytes.size, 0), bytes.size);
    assert_int_equal(shutdown(connection->client.stream.fd, SHUT_WR), 0);
    return connection;
}

static int receive_message(End *end, Error *err)
{
    int kind;

    while ((kind = websocket_receive(&end->socket, wait_for(SECONDS(10)), err)) == 0)
        continue;
    return kind;
}

static void assert_client_got(Connection *connection, Bytes expected)
{
    char got[64];

    assert_int_equal(recv(connection->client.stream.fd, got, sizeof got, 0), expected.size);
    assert_memory_equal(got, expected.data, expected.size);
}

static void assert_passes(End *from, End *to, Bytes payload)
{
    Error err;

    assert_succeeds(websocket_send(&from->socket, WEBSOCKET_BINARY, payload, wait_for(SECONDS(10)), &err));
    assert_int_equal(receive_message(to, &err), WEBSOCKET_BINARY);
    assert_int_equal(to->socket.message.size, payload.size);
    assert_memory_equal(to->socket.message.data, payload.data, payload.size);
}

TEST(the_standard_s_masked_example_is_read)
{
    AUTO(connection_close)
    Connection *connection = connection_after(LITERAL("\x81\x85\x37\xfa\x21\x3d\x7f\x9f\x4d\x51\x58"));
    Error err;

    assert_int_equal(receive_message(&connection->server, &err), WEBSOCKET_TEXT);
    assert_string_equal(buffer_text(&connection->server.socket.message), "Hello");
}

TEST(messages_pass_both_ways_on_each_side_of_each_length_form)
{
    static const size_t sizes[] = {0, 1, 125, 126, 127, 65535, 65536};
    static uint8_t payload[65536];
    AUTO(connection_close) Connection *connection = connection_open();

    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (uint8_t)(i % 251);
    FOR_EACH (size, sizes) {
        assert_passes(&connection->client, &connection->server, (Bytes){payload, *size});
        assert_passes(&connection->server, &connection->client, (Bytes){payload, *size});
    }
}

TEST(a_ping_between_fragments_is_answered_and_the_message_joined)
{
    Bytes bytes = LITERAL("\x01\x82" MASK "on\x89\x82" MASK "hi\x00\x80" MASK "\x80\x81" MASK "e");
    AUTO(connection_close) Connection *connection = connection_after(bytes);
    Error err;

    assert_int_equal(receive_message(&connection->server, &err), WEBSOCKET_TEXT);
    assert_string_equal(buffer_text(&connection->server.socket.message), "one");
    assert_client_got(connection, LITERAL("\x8a\x02hi"));
}

TEST(an_illegal_frame_closes_with_a_protocol_error)
{
    const Bytes wrong[] = {
        LITERAL("\x81\x01x"),                     /* not masked */
        LITERAL("\xc1\x80" MASK),                 /* an extension's bit */
        LITERAL("\x83\x80" MASK),                 /* an unknown kind of message */
        LITERAL("\x8b\x80" MASK),                 /* an unknown control frame */
        LITERAL("\x09\x80" MASK),                 /* a ping in fragments */
        LITERAL("\x89\xfe\x00\x7e" MASK),         /* a long ping */
        LITERAL("\x80\x80" MASK),                 /* continues nothing */
        LITERAL("\x01\x80" MASK "\x81\x80" MASK), /* a message inside another */
    };

    FOR_EACH (bytes, wrong) {
        AUTO(connection_close) Connection *connection = connection_after(*bytes);
        Error err;

        assert_fails(receive_message(&connection->server, &err), ERROR_PROTOCOL);
        assert_client_got(connection, CLOSED_WITH(PROTOCOL_ERROR));
    }
}

TEST(a_message_over_the_limit_is_refused_by_its_length_alone)
{
    const Bytes wrong[] = {
        LITERAL("\x82\xff\0\0\0\0\0\x10\0\x01"),
        LITERAL("\x02\x81" MASK "x\x80\xff\0\0\0\0\0\x10\0\0"),
        LITERAL("\x02\x81" MASK "x\x80\xff\xff\xff\xff\xff\xff\xff\xff\xff"),
    };

    FOR_EACH (bytes, wrong) {
        AUTO(connection_close) Connection *connection = connection_after(*bytes);
        Error err;

        assert_fails(receive_message(&connection->server, &err), ERROR_TOO_LARGE);
        assert_client_got(connection, CLOSED_WITH(TOO_LARGE));
    }
}

TEST(a_frame_cut_anywhere_gives_no_message)
{
    Bytes whole = LITERAL("\x81\xfe\x00\x02" MASK "hi");

    for (size_t size = 0; size < whole.size; size++) {
        AUTO(connection_close) Connection *connection = connection_after((Bytes){whole.data, size});
        Error err;

        assert_fails(receive_message(&connection->server, &err), ERROR_CLOSED);
    }
}

TEST(a_goodbye_is_answered_once_and_nothing_follows_it)
{
    AUTO(connection_close) Connection *connection = connection_after(LITERAL("\x88\x80" MASK));
    WebSocket *server = &connection->server.socket;
    Error err;

    assert_fails(receive_message(&connection->server, &err), ERROR_CLOSED);
    websocket_close(server);
    assert_fails(websocket_send(server, WEBSOCKET_TEXT, LITERAL("late"), WAIT_FOREVER, &err), ERROR_CLOSED);
    assert_client_got(connection, CLOSED_WITH(NORMAL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_standard_s_masked_example_is_read),
        cmocka_unit_test(messages_pass_both_ways_on_each_side_of_each_length_form),
        cmocka_unit_test(a_ping_between_fragments_is_answered_and_the_message_joined),
        cmocka_unit_test(an_illegal_frame_closes_with_a_protocol_error),
        cmocka_unit_test(a_message_over_the_limit_is_refused_by_its_length_alone),
        cmocka_unit_test(a_frame_cut_anywhere_gives_no_message),
        cmocka_unit_test(a_goodbye_is_answered_once_and_nothing_follows_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
