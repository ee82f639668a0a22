/*
 * The framing of the Connect protocol's streams: one byte of flags, a size of four bytes, big-endian, and the message.
 * This does no I/O.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum {
    ENVELOPE_MESSAGE = 0,
    ENVELOPE_END = 2, /* of a response: it says how the call went */
};

/* Starts zeroed, but for the limit. */
typedef struct {
    size_t limit; /* on a message's size */
    Buffer input;
    size_t taken;
} EnvelopeReader;

#define AUTO_ENVELOPE_READER __attribute__((cleanup(envelope_reader_free)))

void envelope_reader_free(EnvelopeReader *reader);
/* Gives back the memory of the messages that were taken. */
void envelope_reader_shrink(EnvelopeReader *reader);
/* Feed it only when envelope_next has given 0: then it never holds more than the limit and one piece. */
void envelope_feed(EnvelopeReader *reader, Bytes piece);
/* Gives 1 and a message that is valid until the next feed, or 0 if it needs more input. */
int envelope_next(EnvelopeReader *reader, Bytes *message, Error *err);
/* Fails if the input has stopped within a message. */
int envelope_finish(const EnvelopeReader *reader, Error *err);

/* Append the message between these two. The first gives what the second takes. */
size_t envelope_open(Buffer *out, uint8_t flags);
void envelope_close(Buffer *out, size_t start);
