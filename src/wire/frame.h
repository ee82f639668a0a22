/*
 * Frames between the host and the agent, and the only code that touches their bytes.
 *
 *     frame:  'B'  0  type:u16  size:u32  field*
 *     field:  tag:u8  size:u32  value
 *
 * Integers are little-endian. A number's value is eight bytes; a text's ends in its only NUL. A received frame is
 * checked once as a whole, and a field of the wrong shape reads as absent.
 */
#pragma once

#include "base/wait.h"
#include "wire/protocol.h"

/* Starts zeroed. Values that are read from it stay valid until it changes. */
typedef struct {
    FrameType type;
    Buffer fields;
} Frame;

#define AUTO_FRAME __attribute__((cleanup(frame_free)))

void frame_free(Frame *frame);
/* Empties it for reuse. */
void frame_reset(Frame *frame, FrameType type);

void frame_put_bytes(Frame *frame, Field field, Bytes value);
void frame_put_number(Frame *frame, Field field, uint64_t value);
/* Reads the value from a file, and gives what pread does. With no bytes, it adds nothing. */
ssize_t frame_put_file(Frame *frame, Field field, int fd, size_t most, off_t offset);
/* A null text adds nothing. */
void frame_put_text(Frame *frame, Field field, const char *value);

/* These read the first such field, and give 0 or null if there is none. */
Bytes frame_bytes(const Frame *frame, Field field);
uint64_t frame_number(const Frame *frame, Field field);
const char *frame_text(const Frame *frame, Field field);
bool frame_has(const Frame *frame, Field field);

/* For a field that repeats: start `position` at 0, and call until the result is null or false. */
const char *frame_next_text(const Frame *frame, Field field, size_t *position);
bool frame_next_number(const Frame *frame, Field field, size_t *position, uint64_t *value);

/* Appends the frame as it travels, for a sender that writes several at once. */
void frame_encode(const Frame *frame, Buffer *out);
/* The same with one more field, whose value is copied only once. */
void frame_encode_with(const Frame *frame, Field field, Bytes value, Buffer *out);
int frame_send(int fd, const Frame *frame, Wait wait, Error *err);
/* Sends a frame of one field, without copying its value, which is the `size` bytes that wait in the pipe. */
int frame_send_piped(int fd, FrameType type, Field field, int pipe, size_t size, Wait wait, Error *err);
/* Reads no further than the frame's end. Anything malformed is ERROR_PROTOCOL. */
int frame_receive(int fd, Frame *frame, Wait wait, Error *err);
