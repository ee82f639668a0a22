/* Calls of the Connect protocol, in its JSON form. A unary call is answered with e2b_reply. */
#pragma once

#include "api/e2b/envelope.h"
#include "api/e2b/request.h"

enum {
    CONNECT_MESSAGE_MAX = 24 * 1024 * 1024,
};

/* Checks the format, and sets the body unless the client streams. */
int connect_read_request(E2bRequest *request, Error *err);
/* Gives 1 and the client's next message, which the caller owns, or 0 after the last. */
int connect_receive(E2bRequest *request, EnvelopeReader *reader, json_t **message, Error *err);
/* For the end of any request. */
void connect_release(E2bRequest *request);

/* The clock of a response that streams. */
typedef struct {
    E2bRequest *request;
    int64_t timeout; /* that the client asked for, or 0 */
    int64_t deadline, ping_interval, sent_at;
    Buffer out; /* whole envelopes, until connect_flush */
} ConnectStream;

#define AUTO_CONNECT_STREAM __attribute__((cleanup(connect_stream_free)))

/* Sends nothing yet. */
int connect_stream_init(ConnectStream *stream, E2bRequest *request, Error *err);
/* The same for a call that another worker began, with the time that its mark has left. */
int connect_stream_resume(ConnectStream *stream, E2bRequest *request, const json_t *mark, Error *err);
void connect_stream_free(ConnectStream *stream);

/* Like forward_mark, and adds the time that is left. */
void connect_mark(const ConnectStream *stream, json_t *mark);

/* Takes the message. */
void connect_queue(ConnectStream *stream, json_t *message);
int connect_flush(ConnectStream *stream, Error *err);
/* Until the deadline, or until a ping is due. */
Wait connect_wait(const ConnectStream *stream);
/* Fails after the deadline. Else it flushes, and before that queues the ping if one is due. */
int connect_keep_up(ConnectStream *stream, const char *ping, Error *err);
int connect_end(ConnectStream *stream, Error *err);

/* Ends the call, whether or not its response has begun. */
void connect_fail(E2bRequest *request, const char *code, const char *message);
