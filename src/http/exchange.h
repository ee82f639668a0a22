/* One request and its response, as a handler sees them. It belongs to the connection's thread. */
#pragma once

#include <stdatomic.h>

#include "http/message.h"

enum {
    HTTP_BODY_TIMEOUT = 30 * 1000,       /* for a whole body, or for each piece of a streamed one */
    HTTP_WRITE_TIMEOUT = 10 * 60 * 1000, /* for each write, to a client that has stopped reading */
    HTTP_MARK_MAX = 512,
};

typedef enum {
    RESPONSE_NONE,
    RESPONSE_STREAMING, /* if the handler returns now, the connection is cut, and the client knows that it failed */
    RESPONSE_COMPLETE,
    RESPONSE_UPGRADED,
} ResponseState;

typedef enum {
    FRAMING_PLAIN, /* the body ends after its length, or with the connection */
    FRAMING_CHUNKED,
    FRAMING_NO_BODY,
} Framing;

typedef struct {
    HttpReader *reader;
    const HttpHead *head;
    ResponseState state;
    int status; /* 0 until the response has begun */
    int64_t answered_at_ns;
    Framing framing;
    bool keep_alive, continued;
    bool is_tls;    /* as the client sees it */
    uint64_t peer;  /* the client's IPv4 address, or its IPv6 network */
    Buffer headers; /* for the response */
    Buffer out;

    /* The server's. False if the party, which may be null, has its share of the connections already. */
    bool (*keep_place)(void *connection, const char *party);
    void *connection;

    /* See forward.h. */
    bool is_forwarded, has_records, is_handed_over;
    uint64_t taken;
    char mark[HTTP_MARK_MAX];
} HttpExchange;

/* Says that the client has proved who it is. Until then, a full server may cut the connection to make room. */
void http_trust(HttpExchange *exchange);
/* The same, for a client that is one of several parties. ERROR_BUSY if that party would leave the others no room. */
int http_trust_as(HttpExchange *exchange, const char *party, Error *err);

/* Tells a client that asks before it sends its body to go on. */
int http_allow_body(HttpExchange *exchange, Error *err);
/* That, and then as http_read_body. */
int http_receive(HttpExchange *exchange, Bytes *piece, Error *err);
int http_receive_all(HttpExchange *exchange, size_t limit, Buffer *body, Error *err);

/* Control characters in the value become spaces. */
PRINTF(3) void http_add_header(HttpExchange *exchange, const char *name, const char *format, ...);

int http_respond(HttpExchange *exchange, int status, const char *content_type, Bytes body, Error *err);

int http_stream_begin(HttpExchange *exchange, int status, const char *content_type, Error *err);
/* Exactly `size` bytes must follow, unless it is -1. */
int http_stream_begin_sized(HttpExchange *exchange, int status, const char *content_type, int64_t size, Error *err);
int http_stream_write(HttpExchange *exchange, Bytes piece, Error *err);
int http_stream_end(HttpExchange *exchange, Error *err);

int http_switch_protocols(HttpExchange *exchange, Error *err);

/* Ready when the client has hung up. */
struct pollfd http_hangup(const HttpExchange *exchange);
