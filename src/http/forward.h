/*
 * What an API pod and a worker tell each other beside the request that one passes to the other. It is all in headers
 * whose names have one prefix. An API pod takes none of those from a client and gives none to one, a proxy passes none
 * to or from a guest, and a worker reads them only on connections with an API pod's certificate. So none can be forged.
 *
 * A worker that has found out who asks says so at once, by the interim status 102, so that the client's connection is
 * trusted when the worker's is. On a WebSocket that is open already, it says so by taking bytes.
 *
 * A stream that another worker could carry on, be it a body or a WebSocket, is sent as records: a line of
 * "<size> <taken> <last> <mark>", and then that many bytes for the client. A mark is a JSON object in which the handler
 * says where the stream stands after those bytes, or is empty if it cannot go on from there. `taken` counts the bytes
 * from the client, on this connection's WebSocket, that the handler is done with. `last` is 1 if the handler will touch
 * none of the others, and else 0. If the stream breaks off, the API pod sends the same request again with the mark of
 * the last whole record, and then the bytes that were not taken. So it needs to know nothing of what the stream
 * carries.
 */
#pragma once

#include "base/json.h"
#include "http/exchange.h"

#define FORWARD_PREFIX "Berth-Cluster-"
#define FORWARD_REQUEST FORWARD_PREFIX "Request" /* the id that the API pod has given it */
#define FORWARD_RESUME FORWARD_PREFIX "Resume"   /* of a request: a mark */
#define FORWARD_RECORDS FORWARD_PREFIX "Records" /* of a response that is made of them */
#define FORWARD_REFUSAL FORWARD_PREFIX "Refusal" /* of a response to a request that had no effect: one of these */
#define REFUSAL_ELSEWHERE "elsewhere"
#define REFUSAL_FULL "full"

enum {
    FORWARD_TRUSTED = 102,
    FORWARD_RECORD_MAX = 4 * 1024 * 1024,
};

bool forward_is_private(const char *header_name);

/* For an API pod. Appends the header lines that say how the client has reached it. */
void forward_describe(const HttpExchange *exchange, const char *domain, Buffer *lines);

/* Starts zeroed. */
typedef struct {
    Buffer input;
    uint64_t taken; /* these three are of the last whole record */
    bool was_last;
    char mark[HTTP_MARK_MAX];
} RecordReader;

/* For the next connection. The mark stays. */
void forward_restart_records(RecordReader *reader);
/* Appends what the records that this piece completes have for the client. */
int forward_read_records(RecordReader *reader, Bytes piece, Buffer *out, Error *err);

/* For a worker, before any handler. From then on the exchange describes the client, and not the API pod. */
void forward_receive(HttpExchange *exchange);
/* For an exchange that has records. */
void forward_append_record(const HttpExchange *exchange, Bytes piece, Buffer *out);

/* The rest is for handlers, and does nothing for a request that came straight from its client. */

/* The domain of ports as the client knows it, or else `own`. */
const char *forward_domain(const HttpExchange *exchange, const char *own);
/* True if the API pod will ask again after a response with this error, so that the client never sees it. */
bool forward_is_for_another(const HttpExchange *exchange, const Error *why);
/* Before an error's response: tells the API pod if another worker is worth asking. */
void forward_refuse(HttpExchange *exchange, const Error *why);
/* Takes the mark of the writes that follow, which may be null. The first call must precede the response. */
void forward_mark(HttpExchange *exchange, json_t *mark);
/* On a WebSocket. The writes that follow also say that the API pod need not keep the client's first `count` bytes. */
void forward_take(HttpExchange *exchange, uint64_t count);
/* On a WebSocket. A write with nothing for the client. */
int forward_flush(HttpExchange *exchange, Error *err);
/* The same, in place of the WebSocket's end: another worker is to get the bytes that were not taken. */
void forward_hand_over(HttpExchange *exchange);
/* The mark to go on from, which the caller frees, or null. The client has then had the start of the response. */
json_t *forward_resumed(const HttpExchange *exchange);
/* True if the stream should just break off after this error, to go on from another worker. */
bool forward_will_resume(const HttpExchange *exchange, const Error *why);
