#include "http/websocket.h"

#include <endian.h>
#include <openssl/sha.h>

#include "base/digest.h"
#include "base/id.h"
#include "base/text.h"
#include "http/forward.h"

enum {
    FINAL = 0x80,
    RESERVED = 0x70,
    OPCODE = 0x0f,
    CONTINUATION = 0,
    CONTROL = 0x08,
    MASKED = 0x80,
    SIZE_FOLLOWS_16 = 126,
    SIZE_FOLLOWS_64 = 127,
    CONTROL_MAX = 125,
    KEY_SIZE = 16,
    CLOSE_TIMEOUT = 2 * 1000,
    CLOSE_NORMAL = 1000,
    CLOSE_PROTOCOL_ERROR = 1002,
    CLOSE_TOO_LARGE = 1009,
};

static char *accept_value(const char *key)
{
    AUTO(free) char *salted = text_printf("%s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key);
    unsigned char hash[SHA_DIGEST_LENGTH];
    Buffer text = {0};

    SHA1((const unsigned char *)salted, strlen(salted), hash);
    base64_encode((Bytes){hash, sizeof hash}, &text);
    return buffer_text(&text);
}

int websocket_check(const HttpExchange *exchange, Error *err)
{
    const HttpHead *head = exchange->head;

    if (!http_header_lists(head, "Upgrade", "websocket") || !http_header_lists(head, "Connection", "upgrade") ||
        !http_header(head, "Sec-WebSocket-Key") || !text_equal(http_header(head, "Sec-WebSocket-Version"), "13") ||
        !exchange->reader->done)
        return error_set(err, ERROR_INVALID, "this route needs a WebSocket handshake, version 13");
    return 0;
}

int websocket_accept(WebSocket *socket, HttpExchange *exchange, const char *protocol, Error *err)
{
    if (websocket_check(exchange, err) < 0)
        return -1;

    AUTO(free) char *accept = accept_value(http_header(exchange->head, "Sec-WebSocket-Key"));

    *socket = (WebSocket){.reader = exchange->reader, .exchange = exchange, .send_lock = PTHREAD_MUTEX_INITIALIZER};
    http_add_header(exchange, "Upgrade", "websocket");
    http_add_header(exchange, "Connection", "Upgrade");
    http_add_header(exchange, "Sec-WebSocket-Accept", "%s", accept);
    if (protocol)
        http_add_header(exchange, "Sec-WebSocket-Protocol", "%s", protocol);
    return http_switch_protocols(exchange, err);
}

int websocket_connect(WebSocket *socket, HttpClient *client, const char *target, const char *headers, Wait wait,
                      Error *err)
{
    AUTO_BUFFER Buffer key = {0};
    uint8_t nonce[KEY_SIZE];

    random_fill(nonce, sizeof nonce);
    base64_encode((Bytes){nonce, sizeof nonce}, &key);

    AUTO(free) char *accept = accept_value(buffer_text(&key));
    AUTO(free)
    char *all_headers = text_printf("Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                                    "Sec-WebSocket-Key: %s\r\n%s",
                                    key.data, headers);
    const HttpHead *head = &client->reader.head;

    *socket = (WebSocket){.reader = &client->reader, .is_client = true, .send_lock = PTHREAD_MUTEX_INITIALIZER};
    if (http_client_send(client, &(HttpRequest){.method = "GET", .target = target, .headers = all_headers}, wait, err) <
            0 ||
        http_read_head(&client->reader, wait, err) < 0)
        return -1;
    if (head->status == 101 && !text_equal(http_header(head, "Sec-WebSocket-Accept"), accept))
        return error_set(err, ERROR_PROTOCOL, "the server's WebSocket handshake is wrong");
    return head->status;
}

void websocket_free(WebSocket *socket)
{
    buffer_free(&socket->message);
}

static void apply_mask(char *data, size_t size, const uint8_t mask[4])
{
    for (size_t i = 0; i < size; i++)
        data[i] = (char)(data[i] ^ mask[i % 4]);
}

int websocket_send(WebSocket *socket, WebSocketOpcode opcode, Bytes payload, Wait wait, Error *err)
{
    uint8_t size = payload.size <= CONTROL_MAX  ? (uint8_t)payload.size
                   : payload.size <= UINT16_MAX ? SIZE_FOLLOWS_16
                                                : SIZE_FOLLOWS_64;
    uint8_t mask[4], start[] = {FINAL | (uint8_t)opcode, (uint8_t)((socket->is_client ? MASKED : 0) | size)};
    AUTO_BUFFER Buffer frame = {0}, record = {0};

    buffer_append(&frame, start, sizeof start);
    if (size == SIZE_FOLLOWS_16)
        buffer_append(&frame, &(uint16_t){htobe16((uint16_t)payload.size)}, sizeof(uint16_t));
    if (size == SIZE_FOLLOWS_64)
        buffer_append(&frame, &(uint64_t){htobe64(payload.size)}, sizeof(uint64_t));
    if (socket->is_client) {
        random_fill(mask, sizeof mask);
        buffer_append(&frame, mask, sizeof mask);
    }
    buffer_append(&frame, payload.data, payload.size);
    if (socket->is_client)
        apply_mask(frame.data + frame.size - payload.size, payload.size, mask);
    if (socket->exchange && socket->exchange->has_records) {
        if (opcode == WEBSOCKET_CLOSE)
            forward_mark(socket->exchange, NULL);
        forward_append_record(socket->exchange, buffer_bytes(&frame), &record);
    }

    LOCK(&socket->send_lock);

    if (socket->sent_close)
        return error_set(err, ERROR_CLOSED, "the WebSocket is closed");

    int result = stream_write(socket->reader->stream, buffer_bytes(record.size ? &record : &frame), wait, err);

    /* Nothing can follow half a frame. */
    socket->sent_close = opcode == WEBSOCKET_CLOSE || result < 0;
    return result;
}

static void close_with(WebSocket *socket, uint16_t code)
{
    Error ignored;

    websocket_send(socket, WEBSOCKET_CLOSE, (Bytes){&(uint16_t){htobe16(code)}, sizeof code}, wait_for(CLOSE_TIMEOUT),
                   &ignored);
}

void websocket_close(WebSocket *socket)
{
    close_with(socket, CLOSE_NORMAL);
}

static int read_size(WebSocket *socket, uint8_t first, uint64_t *size, Wait wait, Error *err)
{
    size_t count = first == SIZE_FOLLOWS_16 ? 2 : first == SIZE_FOLLOWS_64 ? 8 : 0;
    uint64_t encoded = 0;

    if (http_read_raw(socket->reader, (char *)&encoded + sizeof encoded - count, count, wait, err) < 0)
        return -1;
    *size = count ? be64toh(encoded) : first;
    socket->received += 2 + count;
    return 0;
}

static int read_payload(WebSocket *socket, char *payload, size_t size, Wait wait, Error *err)
{
    uint8_t mask[4] = {0};

    if ((!socket->is_client && http_read_raw(socket->reader, mask, sizeof mask, wait, err) < 0) ||
        http_read_raw(socket->reader, payload, size, wait, err) < 0)
        return -1;
    if (!socket->is_client)
        apply_mask(payload, size, mask);
    socket->received += (socket->is_client ? 0 : sizeof mask) + size;
    return 0;
}

static int receive_control(WebSocket *socket, int opcode, size_t size, Wait wait, Error *err)
{
    char payload[CONTROL_MAX];

    if (read_payload(socket, payload, size, wait, err) < 0)
        return -1;
    if (opcode == WEBSOCKET_PING)
        return websocket_send(socket, WEBSOCKET_PONG, (Bytes){payload, size}, wait, err);
    if (opcode == WEBSOCKET_PONG)
        return 0;
    socket->got_close = true;
    websocket_close(socket);
    return error_set(err, ERROR_CLOSED, "the WebSocket was closed");
}

static bool is_legal(const WebSocket *socket, const uint8_t start[2], uint64_t size)
{
    int opcode = start[0] & OPCODE;

    if (start[0] & RESERVED || (bool)(start[1] & MASKED) == socket->is_client)
        return false;
    if (opcode & CONTROL)
        return opcode <= WEBSOCKET_PONG && start[0] & FINAL && size <= CONTROL_MAX;
    return opcode <= WEBSOCKET_BINARY && (opcode == CONTINUATION) == (socket->partial != 0);
}

int websocket_receive(WebSocket *socket, Wait wait, Error *err)
{
    uint8_t start[2];
    uint64_t size;

    if (!socket->partial)
        socket->message.size = 0;
    if (http_read_raw(socket->reader, start, sizeof start, wait, err) < 0 ||
        read_size(socket, start[1] & (uint8_t)~MASKED, &size, wait, err) < 0)
        return -1;
    if (!is_legal(socket, start, size)) {
        close_with(socket, CLOSE_PROTOCOL_ERROR);
        return error_set(err, ERROR_PROTOCOL, "malformed WebSocket frame");
    }

    int opcode = start[0] & OPCODE;

    if (opcode & CONTROL)
        return receive_control(socket, opcode, size, wait, err);
    if (size > WEBSOCKET_MESSAGE_MAX - socket->message.size) {
        close_with(socket, CLOSE_TOO_LARGE);
        return error_set(err, ERROR_TOO_LARGE, "a WebSocket message is larger than %d bytes", WEBSOCKET_MESSAGE_MAX);
    }
    if (read_payload(socket, buffer_reserve(&socket->message, size), size, wait, err) < 0)
        return -1;
    socket->message.size += size;

    WebSocketOpcode kind = opcode == CONTINUATION ? socket->partial : (WebSocketOpcode)opcode;

    socket->partial = start[0] & FINAL ? 0 : kind;
    return socket->partial ? 0 : (int)kind;
}
