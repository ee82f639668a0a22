/*
 * Requests to a guest's agent (wire/protocol.h). Guest root can make it say anything, or nothing: every frame is
 * bounded, every wait has a deadline, and callers bound the number of frames and check each field that they use.
 *
 * Silence is ERROR_UNAVAILABLE, nonsense ERROR_PROTOCOL, and a lost connection or VM ERROR_CLOSED. An error that the
 * agent reports has its errno, and the kind that fits it.
 */
#pragma once

#include "node/node.h"
#include "wire/frame.h"

enum {
    AGENT_TIMEOUT = 60 * 1000,
};

/* One request's connection. It belongs to one thread. */
typedef struct {
    int fd;
    Machine *machine;
} Call;

#define CALL_NONE ((Call){-1, NULL})
#define AUTO_CALL __attribute__((cleanup(call_close)))

int call_dial(Call *call, Machine *machine, int64_t timeout, Error *err);
/* Dials, and sends the request. */
int call_open(Call *call, Machine *machine, const Frame *request, Error *err);
void call_close(Call *call);

int call_send(Call *call, const Frame *frame, int64_t timeout, Error *err);
int call_receive(Call *call, Frame *frame, int64_t timeout, Error *err);
int call_expect(Call *call, FrameType type, Frame *frame, int64_t timeout, Error *err);

/* What is left for the rest of a list. */
typedef struct {
    Wait wait;
    size_t items, bytes;
} ListBounds;

/* Gives 1 for a FRAME_ITEM, and 0 for the FRAME_OK that ends the list. */
int call_next_item(Call *call, Frame *frame, ListBounds *bounds, Error *err);

/* Readable once the VM has ended, which its connections do not show. */
int call_lifeline(const Call *call);

/* For a request with one reply, which takes its place in `frame`. */
int agent_ask(Machine *machine, Frame *frame, int64_t timeout, Error *err);

/* A number field, cut down to what every JSON reader can hold. */
static inline int64_t agent_number(const Frame *frame, Field field)
{
    uint64_t number = frame_number(frame, field);

    return (int64_t)MIN(number, (1ULL << 53) - 1);
}

/* Sets the error for a frame that makes no sense. */
int agent_garbage(const char *what, Error *err);
