/* WebSocket (RFC 6455) for either end, without extensions. One thread receives; any may send. */
#pragma once

#include "http/client.h"
#include "http/exchange.h"

enum {
    WEBSOCKET_MESSAGE_MAX = 1024 * 1024,
};

typedef enum {
    WEBSOCKET_TEXT = 1,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING = 9,
    WEBSOCKET_PONG = 10,
} WebSocketOpcode;

typedef struct {
    HttpReader *reader;
    HttpExchange *exchange; /* at the server's end */
    bool is_client;
    pthread_mutex_t send_lock; /* keeps frames whole, so it has to be held while one is written */
    bool sent_close, got_close;
    uint64_t received; /* in bytes */
    Buffer message;
    WebSocketOpcode partial; /* the kind of a message that has come in part, or 0 */
} WebSocket;

#define AUTO_WEBSOCKET __attribute__((cleanup(websocket_free)))

/* Fails, without responding, unless the request is a handshake. */
int websocket_check(const HttpExchange *exchange, Error *err);
/* `protocol` is the subprotocol to confirm, or null. */
int websocket_accept(WebSocket *socket, HttpExchange *exchange, const char *protocol, Error *err);
/* Gives the response's status. If that is not 101, its body is still to be read. */
int websocket_connect(WebSocket *socket, HttpClient *client, const char *target, const char *headers, Wait wait,
                      Error *err);
void websocket_free(WebSocket *socket);

/*
 * Reads one frame, and answers it if it is a ping. Gives WEBSOCKET_TEXT or WEBSOCKET_BINARY if it completed a message,
 * which stays in socket->message until the next call, and otherwise 0. The peer's goodbye is ERROR_CLOSED.
 */
int websocket_receive(WebSocket *socket, Wait wait, Error *err);
int websocket_send(WebSocket *socket, WebSocketOpcode opcode, Bytes payload, Wait wait, Error *err);
/* Says goodbye, once. */
void websocket_close(WebSocket *socket);
