/*
 * Redaction for streams of messages. A message's end must not be held back, since its reader may have to answer before
 * more comes; and a secret may lie across two fragments of one message.
 */
#pragma once

#include "gateway/redactor.h"

typedef struct {
    uint64_t left; /* of the frame's payload */
    bool is_in_frame, is_last;
    uint8_t opcode; /* of the next WebSocket frame to be written */
    Buffer message;
} Framing;

/* These take from `input` what they can, and give false for a stream that they cannot see into. */
typedef bool Framer(Framing *framing, Redactor *redactor, Buffer *input, Buffer *output);
Framer redact_plain, redact_grpc, redact_websocket;
