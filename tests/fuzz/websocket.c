/* Frames, to a server and to a client. Whatever either sends back, such as a pong, the other end can read. */
#include "http/websocket.h"

#include <sys/socket.h>

#include "fuzz.h"

/* Gives the kind of the error that ends it. */
static ErrorKind receive_all(int fd, bool is_client, size_t size)
{
    Stream stream = {.fd = fd};
    HttpReader reader;
    AUTO_WEBSOCKET WebSocket socket = {
        .reader = &reader, .is_client = is_client, .send_lock = PTHREAD_MUTEX_INITIALIZER};
    Error err;

    http_reader_init(&reader, &stream, is_client ? HTTP_RESPONSE : HTTP_REQUEST);
    for (int kind; (kind = websocket_receive(&socket, HTTP_NO_WAIT, &err)) >= 0;) {
        REQUIRE(kind == 0 || kind == WEBSOCKET_TEXT || kind == WEBSOCKET_BINARY);
        REQUIRE(socket.message.size <= MIN(size, WEBSOCKET_MESSAGE_MAX));
    }
    http_reader_free(&reader);
    return err.kind;
}

void fuzz(Bytes input)
{
    for (int is_client = 0; is_client <= 1; is_client++) {
        AUTO_FD int peer = -1, fd = socket_of(input, &peer);

        receive_all(fd, is_client, input.size);
        REQUIRE(shutdown(fd, SHUT_WR) == 0);
        REQUIRE(receive_all(peer, !is_client, 0) == ERROR_CLOSED);
    }
}
