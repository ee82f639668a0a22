/* Undoes a Content-Encoding, a bounded piece at a time, so that a small body cannot grow into a large buffer. */
#pragma once

#include "base/buffer.h"

typedef struct Decoder Decoder;

/* Null for an encoding that it does not know. */
Decoder *decoder_open(const char *encoding);
void decoder_close(Decoder *decoder);

/* Takes from `input`, and appends at most `most` bytes. False if the input is damaged. */
bool decoder_run(Decoder *decoder, Buffer *input, size_t most, Buffer *output);
/* False in the middle of a compressed stream. */
bool decoder_is_complete(const Decoder *decoder);
